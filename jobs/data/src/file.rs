//! Splits a data file into records: a JSON array, JSON Lines, or one object of videos by their ids.

use std::collections::BTreeMap;

use reelproof_spec::{Reason, Result, excerpt};
use serde_json::value::RawValue;

use crate::fields::Record;
use crate::record::read_record;
use crate::{Position, Row, published};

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
    let (mut rows, mut position, mut counted) = (Vec::new(), Position { line: 1, row: 0 }, 0);
    for (id, record) in by_id(&records).unwrap_or_else(|| records.iter().map(|&record| (None, record)).collect()) {
        let start = record.get().as_ptr().addr() - text.as_ptr().addr();
        position = Position { line: position.line + newlines(&text.as_bytes()[counted..start]), row: position.row + 1 };
        counted = start;
        let read = Record::parse(record.get()).and_then(|record| match id {
            Some(id) => published::video(&id, record, position, name),
            None if published::is_haven(&record) => published::haven(record, position).map(|row| vec![row]),
            None => read_record(record, position),
        });
        rows.extend(read.map_err(|problem| Reason::InvalidData.because(format!("{name} {position}: {problem}")))?);
    }
    match rows.is_empty() {
        true => Err(at(1, "the file has no rows; add some, or name another file".into())),
        false => Ok(rows),
    }
}

/// The records of a file that is one object of objects, in the file's order.
fn by_id<'a>(records: &[&'a RawValue]) -> Option<Vec<(Option<String>, &'a RawValue)>> {
    let [whole] = records else { return None };
    let videos: BTreeMap<String, &RawValue> = serde_json::from_str(whole.get()).ok()?;
    let mut videos: Vec<_> = videos.into_iter().map(|(id, record)| (Some(id), record)).collect();
    videos.sort_by_key(|(_, record)| record.get().as_ptr());
    videos.first().is_some_and(|_| videos.iter().all(|(_, record)| record.get().starts_with('{'))).then_some(videos)
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}
