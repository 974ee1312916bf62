//! Seeks in a gzip file. It has no index, so the inflater's state is kept at intervals as reading passes them.

use std::collections::HashMap;
use std::io::{self, BufRead, ErrorKind, Read, Seek, SeekFrom};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};
use reelproof_spec::Result;

use crate::ranges::{Ranges, target};
use crate::{Place, Stamp};

/// A mark takes 43 KiB.
const BYTES_BETWEEN_MARKS: u64 = 16 << 20;
const TRAILER_BYTES: i64 = 8;

#[derive(Clone, Default)]
struct Mark {
    /// None before a header. A file may be several gzip streams, end to end.
    state: Option<Box<InflateState>>,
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
        self.at.state = Some(InflateState::new_boxed(DataFormat::Raw));
        if is_gzip { Ok(()) } else { Err(io::Error::other("it has no gzip header")) }
    }
}

impl Read for Gunzip {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let input = self.source.fill_buf()?;
            let state = match &mut self.at.state {
                _ if out.is_empty() => return Ok(0),
                None if input.is_empty() => return Ok(0),
                None => {
                    self.pass_header()?;
                    continue;
                }
                Some(state) => state,
            };
            let done = inflate(state, input, out, MZFlush::None);
            self.source.consume(done.bytes_consumed);
            match done.status {
                Ok(MZStatus::StreamEnd) => {
                    self.at.state = None;
                    self.source.seek_relative(TRAILER_BYTES)?;
                }
                _ if done.bytes_written > 0 => {}
                Ok(_) if done.bytes_consumed > 0 => {}
                _ => return Err(io::Error::new(ErrorKind::InvalidData, "its gzip stream is damaged or cut short")),
            }
            self.at.packed = self.source.stream_position()?;
            self.at.unpacked += done.bytes_written as u64;
            let mut marks = self.marks.lock().unwrap_or_else(PoisonError::into_inner);
            if marks.last().is_some_and(|last| self.at.unpacked >= last.unpacked + BYTES_BETWEEN_MARKS) {
                marks.push(self.at.clone());
            }
            if done.bytes_written > 0 {
                return Ok(done.bytes_written);
            }
        }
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
