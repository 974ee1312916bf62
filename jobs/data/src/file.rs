//! Splits a data file into records: a JSON array, or JSON Lines.

use reelproof_spec::{Reason, Result, excerpt};
use serde_json::value::RawValue;

use crate::record::read_record;
use crate::{Position, Row};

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

    let (mut position, mut counted) = (Position { line: 1, row: 0 }, 0);
    let read = |record: &RawValue| {
        let start = record.get().as_ptr().addr() - text.as_ptr().addr();
        position = Position { line: position.line + newlines(&text.as_bytes()[counted..start]), row: position.row + 1 };
        counted = start;
        read_record(record.get(), position)
            .map_err(|problem| Reason::InvalidData.because(format!("{name} {position}: {problem}")))
    };
    records.into_iter().map(read).collect()
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}
