//! Splits a data file into records: a JSON array, or JSON Lines.

use reelproof_spec::{Failure, Reason, Result, excerpt};
use serde_json::value::RawValue;

use crate::Row;
use crate::record::to_row;

const MOST_RECORD_BYTES: usize = 1 << 20;

/// `name` is what messages call the file.
pub fn read_rows(name: &str, bytes: &[u8]) -> Result<Vec<Row>> {
    let at = |line: usize, problem: String| Reason::InvalidData.because(format!("{name} line {line}: {problem}"));
    let not_utf8 =
        |end: usize| at(1 + newlines(&bytes[..end]), "this is not UTF-8 text; save the file as UTF-8".into());
    let text = str::from_utf8(bytes).map_err(|error| not_utf8(error.valid_up_to()))?.trim_start_matches('\u{feff}');
    let records: serde_json::Result<Vec<&RawValue>> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().collect(),
    };
    let records = records.map_err(|error| {
        let found = excerpt(text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default().trim());
        at(error.line(), format!("{error}, in {found}; the file must be only a JSON array or JSON Lines"))
    })?;
    if records.is_empty() {
        return Err(at(1, "the file has no rows; add some, or name another file".into()));
    }

    let (mut line, mut counted) = (1, 0);
    let read = |record: &RawValue| -> Result<Row, Failure> {
        let start = record.get().as_ptr().addr() - text.as_ptr().addr();
        line += newlines(&text.as_bytes()[counted..start]);
        counted = start;
        if record.get().len() > MOST_RECORD_BYTES {
            return Err(at(line, "the record is larger than 1 MiB; shorten it".into()));
        }
        let not_a_record = |_| at(line, "a record must be a JSON object, nested at most 128 deep".into());
        to_row(serde_json::from_str(record.get()).map_err(not_a_record)?, line).map_err(|problem| at(line, problem))
    };
    records.into_iter().map(read).collect()
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}
