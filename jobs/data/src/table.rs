//! The records of a CSV or Parquet file.

use std::cell::Cell;
use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::file::reader::{ChunkReader, FileReader, SerializedFileReader};
use parquet::record::Field;
use reelproof_spec::{Reason, Result, excerpt};
use serde_json::Value;

use crate::fields::{Checked, Record, check_size};
use crate::file::{MOST_BYTES_AT_ONCE, NOT_UTF8, Visit, at, newlines};

/// Follows a CSV file as one more row. A quote that is never closed swallows it.
const LAST_CELL: &str = "\0end";

pub fn parquet(name: &str, content: impl ChunkReader + 'static, visit: Visit) -> Result<()> {
    let unreadable = |error| {
        let remedy = "it must be a whole Parquet file, plain or with Snappy, gzip, LZ4 or Zstandard";
        Reason::InvalidData.because(format!("{name}: {error}; {remedy}"))
    };
    let reader = SerializedFileReader::new(content).map_err(unreadable)?;
    // Rows may hold whole videos.
    let mut rows = reader.get_row_iter(None).map_err(unreadable)?.with_batch_size(32).zip(1..);
    rows.try_for_each(|(row, line)| {
        let mut text_bytes = 0;
        let record = Record::of(json_of(&Field::Group(row.map_err(unreadable)?), &mut text_bytes));
        visit(line, &[], check_size(text_bytes, || false).and(record))
    })
}

/// The library's own conversion has no way to tell bytes from text.
fn json_of(field: &Field, text_bytes: &mut usize) -> Value {
    match field {
        Field::Group(row) => row.get_column_iter().map(|(name, field)| (name, json_of(field, text_bytes))).collect(),
        Field::ListInternal(list) => list.elements().iter().map(|field| json_of(field, text_bytes)).collect(),
        Field::Bytes(bytes) => match str::from_utf8(bytes.data()) {
            Ok(text) => json_of(&Field::Str(text.into()), text_bytes),
            Err(_) => format!("data:;base64,{}", BASE64_STANDARD.encode(bytes.data())).into(),
        },
        other => {
            *text_bytes += if let Field::Str(text) = other { text.len() } else { 1 };
            other.to_json_value()
        }
    }
}

/// Ends every line with LF, without which the library's line numbers lag, and keeps an endless row from filling
/// the memory.
struct Lines<'a, R> {
    file: R,
    after_return: bool,
    ration: &'a Cell<usize>,
}

impl<R: Read> Read for Lines<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (count, mut kept) = (self.file.read(out)?, 0);
        for index in 0..count {
            let byte = out[index];
            if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                out[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += 1;
            }
        }
        let too_long = || io::Error::other(format!("a row is over {} MiB; close its quote", MOST_BYTES_AT_ONCE >> 20));
        self.ration.set(self.ration.get().checked_sub(count).ok_or_else(too_long)?);
        if kept == 0 && count > 0 { self.read(out) } else { Ok(kept) }
    }
}

fn check_header(header: &csv::StringRecord) -> Checked<()> {
    let names: Vec<_> = header.iter().filter(|column| !column.trim().is_empty()).collect();
    let [only] = names[..] else { return Ok(()) };
    let remedy = match [(';', "semicolons", ";"), ('\t', "tabs", "\\t"), ('|', "bars", "|"), (',', "commas", ",")]
        .into_iter()
        .find(|(separator, ..)| only.contains(*separator))
    {
        Some((_, name, written)) => format!("if {name} separate the cells, set the entry's delimiter: \"{written}\""),
        None => "if it is a title, remove it, so that the file starts with the columns' names".into(),
    };
    Err(format!("the header {} has one column; {remedy}", excerpt(only)))
}

fn record_of(header: &csv::StringRecord, cells: &csv::StringRecord) -> Checked<Record> {
    if cells.len() != header.len() {
        let counts = format!("the row has {} cells, and the header {}", cells.len(), header.len());
        return Err(format!("{counts}; quote any cell that holds the delimiter, and remove any title or note"));
    }
    check_size(cells.as_slice().len(), || cells.as_slice().contains(";base64,"))?;
    let named = header.iter().zip(cells).filter(|(column, _)| !column.trim().is_empty());
    let value = |cell: &str| if cell.trim().is_empty() { Value::Null } else { cell.into() };
    Record::of_fields(named.map(|(column, cell)| (column.into(), value(cell))))
}

pub fn csv(name: &str, file: impl Read, delimiter: u8, visit: Visit) -> Result<()> {
    let (ration, end) = (Cell::new(MOST_BYTES_AT_ONCE), format!("\n{LAST_CELL}\n"));
    let file = Lines { file: file.chain(end.as_bytes()), after_return: false, ration: &ration };
    let mut reader = csv::ReaderBuilder::new().flexible(true).has_headers(false).delimiter(delimiter).from_reader(file);
    let (mut header, mut cells) = (None, csv::ByteRecord::new());
    while reader.read_byte_record(&mut cells).map_err(|error| at(name, reader.position().line() as usize, error))? {
        ration.set(MOST_BYTES_AT_ONCE);
        // The row's own position is before the blank lines above it, so its line is counted back from its end.
        let line = (reader.position().line() as usize).saturating_sub(1 + newlines(cells.as_slice())).max(1);
        match (csv::StringRecord::from_byte_record(cells.clone()), &header) {
            (Err(_), None) => return Err(at(name, line, NOT_UTF8)),
            (Err(_), Some(_)) => visit(line, &[], Err(NOT_UTF8.into()))?,
            (Ok(cells), _) if cells.as_slice() == LAST_CELL => break,
            (Ok(cells), _) if cells.as_slice().trim_end().ends_with(LAST_CELL) => {
                return Err(at(name, line + 1, "a quote opens here and is never closed; close it"));
            }
            (Ok(cells), _) if cells.as_slice().trim().is_empty() => {}
            (Ok(cells), None) => {
                header = Some(check_header(&cells).map(|()| cells).map_err(|problem| at(name, line, problem))?)
            }
            (Ok(cells), Some(header)) if cells == *header => {}
            (Ok(cells), Some(header)) => visit(line, &[], record_of(header, &cells))?,
        }
    }
    Ok(())
}
