//! Seeks in a gzip file. It has no index, so the inflater's state is kept at intervals as reading passes them.

use std::collections::HashMap;
use std::io::{self, BufRead, ErrorKind, Read, Seek, SeekFrom};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use crc_fast::{CrcAlgorithm, Digest};
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};
use reelproof_spec::Result;

use crate::ranges::{Ranges, target};
use crate::{Place, Stamp};

/// A mark takes 43 KiB.
const BYTES_BETWEEN_MARKS: u64 = 16 << 20;

/// One gzip stream, as far as it has been read.
#[derive(Clone)]
struct Stream {
    inflater: Box<InflateState>,
    checksum: Digest,
}

#[derive(Clone, Default)]
struct Mark {
    /// None before a header. A file may be several gzip streams, end to end.
    stream: Option<Stream>,
    packed: u64,
    unpacked: u64,
}

type Marks = Arc<Mutex<Vec<Mark>>>;

/// By each file's URI and version.
static MARKS: LazyLock<Mutex<HashMap<(String, String), Marks>>> = LazyLock::new(Mutex::default);

pub struct Gunzip {
    source: Ranges,
    at: Mark,
    marks: Marks,
}

impl Gunzip {
    pub fn new(place: Place, stamp: Stamp) -> Result<Self> {
        let file = (place.uri(), stamp.version.clone());
        let first = || Arc::new(Mutex::new(vec![Mark::default()]));
        let marks = MARKS.lock().unwrap_or_else(PoisonError::into_inner).entry(file).or_insert_with(first).clone();
        Ok(Self { source: Ranges::new(place, stamp)?, at: Mark::default(), marks })
    }

    fn pass_header(&mut self) -> io::Result<()> {
        let is_gzip = flate2::bufread::GzDecoder::new(&mut self.source).header().is_some();
        let (inflater, checksum) = (InflateState::new_boxed(DataFormat::Raw), Digest::new(CrcAlgorithm::Crc32IsoHdlc));
        self.at.stream = Some(Stream { inflater, checksum });
        if is_gzip { Ok(()) } else { Err(io::Error::other("it has no gzip header")) }
    }

    /// A trailer is the checksum, and then the length.
    fn pass_trailer(&mut self, checksum: u32) -> io::Result<()> {
        let mut trailer = [0; 8];
        match self.source.read_exact(&mut trailer) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
            Ok(()) if trailer[..4] == checksum.to_le_bytes() => Ok(()),
            _ => Err(damaged()),
        }
    }

    /// Reads on to the checksum that covers what has been read. Padding may follow it.
    pub fn verify(mut self) -> io::Result<()> {
        while self.at.stream.is_some() {
            self.inflate(&mut [0; 1 << 14])?;
        }
        Ok(())
    }

    /// One step within a stream, which may give no bytes.
    fn inflate(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(Stream { inflater, checksum }) = &mut self.at.stream else { return Ok(0) };
        let done = inflate(inflater, self.source.fill_buf()?, out, MZFlush::None);
        self.source.consume(done.bytes_consumed);
        checksum.update(&out[..done.bytes_written]);
        match done.status {
            Ok(MZStatus::StreamEnd) => {
                let checksum = checksum.finalize() as u32;
                self.pass_trailer(checksum)?;
                self.at.stream = None;
            }
            _ if done.bytes_written > 0 => {}
            Ok(_) if done.bytes_consumed > 0 => {}
            _ => return Err(damaged()),
        }
        self.at.packed = self.source.stream_position()?;
        self.at.unpacked += done.bytes_written as u64;
        let mut marks = self.marks.lock().unwrap_or_else(PoisonError::into_inner);
        if marks.last().is_some_and(|last| self.at.unpacked >= last.unpacked + BYTES_BETWEEN_MARKS) {
            marks.push(self.at.clone());
        }
        Ok(done.bytes_written)
    }
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its gzip stream is damaged or cut short")
}

impl Read for Gunzip {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while !out.is_empty() {
            if self.at.stream.is_none() {
                if self.source.fill_buf()?.is_empty() {
                    break;
                }
                self.pass_header()?;
            }
            if let count @ 1.. = self.inflate(out)? {
                return Ok(count);
            }
        }
        Ok(0)
    }
}

impl Seek for Gunzip {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let wanted = target(to, self.at.unpacked, None)?;
        let marks = self.marks.lock().unwrap_or_else(PoisonError::into_inner);
        let nearest = &marks[marks.partition_point(|mark| mark.unpacked <= wanted) - 1];
        if !(nearest.unpacked..=wanted).contains(&self.at.unpacked) {
            self.at = nearest.clone();
        }
        drop(marks);
        self.source.seek(SeekFrom::Start(self.at.packed))?;
        let gap = wanted - self.at.unpacked;
        io::copy(&mut self.take(gap), &mut io::sink()).map(|_| self.at.unpacked)
    }
}
