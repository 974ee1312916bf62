//! Reads parts of a stored file without fetching all of it.

use std::io::{self, BufRead, ErrorKind, Read, Seek, SeekFrom};

use reelproof_spec::{Failure, Reason, Result};

use crate::{Place, Stamp};

/// Requests start small after a jump, as to a header, and grow while reading goes straight on.
const FEWEST_BYTES: usize = 64 << 10;
const MOST_BYTES: usize = 8 << 20;

pub struct Ranges {
    place: Place,
    stamp: Stamp,
    length: u64,
    position: u64,
    /// Where `bytes` are from.
    start: u64,
    bytes: Vec<u8>,
}

impl Ranges {
    pub fn new(place: Place, stamp: Stamp) -> Result<Self> {
        let length = place.backend.length(&place.key, &stamp)?;
        Ok(Self { place, stamp, length, position: 0, start: 0, bytes: Vec::new() })
    }
}

/// The store's own failure if it was one, or else the archive's fault.
pub fn archive_failure(archive: &Place, error: io::Error) -> Failure {
    let remedy = "it must be a whole .zip, .tar or .tar.gz file, so download it again or unpack it";
    error
        .downcast()
        .unwrap_or_else(|error| Reason::InvalidData.because(format!("{}: {error}; {remedy}", archive.uri())))
}

/// Where a seek leads, in a stream whose length may be unknown.
pub fn target(to: SeekFrom, position: u64, length: Option<u64>) -> io::Result<u64> {
    let target = match to {
        SeekFrom::Start(offset) => Some(offset),
        SeekFrom::Current(offset) => position.checked_add_signed(offset),
        SeekFrom::End(offset) => length.and_then(|length| length.checked_add_signed(offset)),
    };
    target.ok_or(ErrorKind::InvalidInput.into())
}

impl BufRead for Ranges {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let end = self.start + self.bytes.len() as u64;
        if self.position >= self.length {
            return Ok(&[]);
        }
        if !(self.start..end).contains(&self.position) {
            let wanted = if self.position == end { 4 * self.bytes.len() } else { 0 }.clamp(FEWEST_BYTES, MOST_BYTES);
            let range = self.position..self.length.min(self.position + wanted as u64);
            self.bytes =
                self.place.backend.read_range(&self.place.key, &self.stamp, range).map_err(io::Error::other)?;
            self.start = self.position;
        }
        Ok(&self.bytes[(self.position - self.start) as usize..])
    }

    fn consume(&mut self, count: usize) {
        self.position += count as u64;
    }
}

impl Read for Ranges {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(out).inspect(|&count| self.consume(count))
    }
}

impl Seek for Ranges {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        target(to, self.position, Some(self.length)).inspect(|&position| self.position = position)
    }
}
