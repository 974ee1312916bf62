//! Splits a file into records as it is read: JSON, JSON Lines, CSV or Parquet.

use parquet::file::reader::ChunkReader;
use reelproof_spec::{Failure, Reason, Result};

use crate::fields::{Checked, Record};
use crate::{Position, json, table};

/// Of a record that holds its media, or of one object that holds all of a file's records.
pub const MOST_BYTES_AT_ONCE: usize = 256 << 20;
pub const NOT_UTF8: &str = "this is not UTF-8 text; save the file as UTF-8";

pub struct Found {
    pub position: Position,
    /// In a file that is one object of records, the keys and indices that lead to this one.
    pub keys: Vec<String>,
    pub record: Record,
}

/// Gets each record with its line and its keys, or what is wrong with it if the next can still be found.
pub type Visit<'a> = &'a mut dyn FnMut(usize, &[String], Checked<Record>) -> Result<()>;

pub fn at(name: &str, line: usize, problem: impl std::fmt::Display) -> Failure {
    Reason::InvalidData.because(format!("{name} line {line}: {problem}"))
}

pub fn newlines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

pub fn in_row(name: &str, position: Position, problem: String) -> Failure {
    Reason::InvalidData.because(format!("{name} {position}: {problem}"))
}

/// `name` is what messages call the file; its ending tells a table from JSON.
pub fn split(
    (name, content): (&str, impl ChunkReader + 'static),
    delimiter: Option<u8>,
    visit: &mut dyn FnMut(Position, Checked<Found>) -> Result<()>,
) -> Result<()> {
    let mut row = 0;
    let visit: Visit = &mut |line, keys, record| {
        row += 1;
        let position = Position { line, row };
        visit(position, record.map(|record| Found { position, keys: keys.to_vec(), record }))
    };
    let text = || content.get_read(0).map_err(|error| at(name, 1, error));
    match (name.to_lowercase().rsplit('.').next().unwrap_or_default(), delimiter) {
        ("parquet", _) => table::parquet(name, content, visit),
        (_, Some(delimiter)) => table::csv(name, text()?, delimiter, visit),
        ("csv", _) => table::csv(name, text()?, b',', visit),
        ("tsv", _) => table::csv(name, text()?, b'\t', visit),
        ("xlsx" | "xls" | "ods" | "numbers", _) => Err(at(name, 1, "this is a spreadsheet; save it as CSV UTF-8")),
        ("gz" | "zip" | "zst", _) => Err(at(name, 1, "this file is compressed; unpack it, and name the data file")),
        _ => json::records(name, text()?, visit),
    }?;
    if row == 0 { Err(at(name, 1, "the file has no rows; add some, or name another file")) } else { Ok(()) }
}

/// For a small file. Stops at the first problem.
pub fn for_each_record(name: &str, bytes: &[u8], mut visit: impl FnMut(Found) -> Checked<()>) -> Result<()> {
    split((name, bytes::Bytes::copy_from_slice(bytes)), None, &mut |position, found| {
        found.and_then(&mut visit).map_err(|problem| in_row(name, position, problem))
    })
}
