//! One file inside an archive, which is read from its own bytes alone.

use std::io::{self, Read, Seek, SeekFrom, Write};

use reelproof_spec::{Reason, Result};
use serde::{Deserialize, Serialize};

use crate::gunzip::Gunzip;
use crate::ranges::{Ranges, archive_failure};
use crate::{LocalFile, Place, Stamp};

const MOST_GIB: u64 = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: String,
    pub archive_size: u64,
    /// Of its header in a zip file, and of its content in a tar stream.
    pub offset: u64,
    pub packing: Packing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Packing {
    Zip {
        deflated: bool,
        crc: u32,
    },
    /// Encrypted, or compressed in another way.
    OtherZip,
    Tar,
    TarGzip,
}

fn from<R: Seek>(mut reader: R, offset: u64) -> io::Result<R> {
    reader.seek(SeekFrom::Start(offset)).map(|_| reader)
}

/// A local header ends with the lengths of the two fields that follow it.
fn past_zip_header(mut archive: Ranges) -> io::Result<Ranges> {
    let mut header = [0; 30];
    archive.read_exact(&mut header)?;
    let length = |at: usize| i64::from(u16::from_le_bytes([header[at], header[at + 1]]));
    archive.seek_relative(length(26) + length(28)).map(|()| archive)
}

impl Member {
    fn content(&self, archive: &Place, stamp: Stamp) -> io::Result<Box<dyn Read>> {
        let ranges = || from(Ranges::new(archive.clone(), stamp.clone()).map_err(io::Error::other)?, self.offset);
        Ok(match self.packing {
            Packing::Tar => Box::new(ranges()?),
            Packing::TarGzip => {
                Box::new(from(Gunzip::new(archive.clone(), stamp.clone()).map_err(io::Error::other)?, self.offset)?)
            }
            Packing::Zip { deflated: false, .. } => Box::new(past_zip_header(ranges()?)?),
            Packing::Zip { .. } => Box::new(flate2::bufread::DeflateDecoder::new(past_zip_header(ranges()?)?)),
            Packing::OtherZip => {
                return Err(io::Error::other(format!("{} is encrypted, or neither stored nor deflated", self.name)));
            }
        })
    }

    /// `place` is the archive's, followed by the member's name.
    pub fn unpack(&self, place: &Place, stamp: &Stamp) -> Result<LocalFile> {
        if stamp.size > MOST_GIB << 30 {
            return Err(Reason::InvalidData.because(format!("{} is over {MOST_GIB} GiB; unpack it", place.uri())));
        }
        let archive = place.at(place.key.strip_suffix(&self.name).unwrap_or_default().trim_end_matches('/').into());
        let unreadable = |error| archive_failure(&archive, error);
        let content = self.content(&archive, Stamp::new(self.archive_size, stamp.version.clone()));
        let mut content = flate2::CrcReader::new(content.map_err(unreadable)?.take(stamp.size));
        // Not `io::copy`, whose error doesn't tell a damaged archive from a full disk.
        let (mut file, mut piece) = (tempfile::NamedTempFile::new()?, vec![0; 1 << 18]);
        while let count @ 1.. = content.read(&mut piece).map_err(unreadable)? {
            file.write_all(&piece[..count])?;
        }
        if content.get_ref().limit() > 0
            || matches!(self.packing, Packing::Zip { crc, .. } if crc != content.crc().sum())
        {
            return Err(unreadable(io::Error::other(format!("{} is damaged or cut short", self.name))));
        }
        Ok(LocalFile::Temporary(file.into_temp_path()))
    }
}
