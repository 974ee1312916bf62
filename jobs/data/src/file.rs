//! Splits a file into records: JSON, JSON Lines, CSV or Parquet.

use std::collections::BTreeMap;

use parquet::file::reader::{FileReader, SerializedFileReader};
use reelproof_spec::{Failure, Reason, Result, excerpt};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Position;
use crate::fields::{Checked, Record};

const MOST_KEYS_ABOVE: usize = 6;

pub struct Found {
    pub position: Position,
    /// In a file that is one object of records, the keys and indices that lead to this one.
    pub keys: Vec<String>,
    pub record: Record,
}

type Visit<'a> = &'a mut dyn FnMut(usize, &[String], Checked<Record>) -> Result<()>;

fn at(name: &str, line: usize, problem: impl std::fmt::Display) -> Failure {
    Reason::InvalidData.because(format!("{name} line {line}: {problem}"))
}

/// `name` is what messages call the file; its ending tells a table from JSON.
pub fn for_each_record(name: &str, bytes: &[u8], mut visit: impl FnMut(Found) -> Checked<()>) -> Result<()> {
    let mut row = 0;
    let visit: Visit = &mut |line, keys, record| {
        row += 1;
        let position = Position { line, row };
        let visited = record.and_then(|record| visit(Found { position, keys: keys.to_vec(), record }));
        visited.map_err(|problem| Reason::InvalidData.because(format!("{name} {position}: {problem}")))
    };
    let text = || {
        let not_utf8 =
            |end: usize| at(name, 1 + newlines(&bytes[..end]), "this is not UTF-8 text; save the file as UTF-8");
        str::from_utf8(bytes)
            .map(|text| text.trim_start_matches('\u{feff}'))
            .map_err(|error| not_utf8(error.valid_up_to()))
    };
    match name.to_lowercase().rsplit('.').next() {
        Some("parquet") => parquet(name, bytes, visit),
        Some("csv") => csv(name, text()?, visit),
        _ => json(name, text()?, visit),
    }?;
    if row == 0 { Err(at(name, 1, "the file has no rows; add some, or name another file")) } else { Ok(()) }
}

fn parquet(name: &str, bytes: &[u8], visit: Visit) -> Result<()> {
    let unreadable = |error| {
        Reason::InvalidData.because(format!("{name}: {error}; it must be a whole Parquet file, plain or with Snappy"))
    };
    let reader = SerializedFileReader::new(bytes::Bytes::copy_from_slice(bytes)).map_err(unreadable)?;
    let mut rows = reader.get_row_iter(None).map_err(unreadable)?.zip(1..);
    rows.try_for_each(|(row, line)| visit(line, &[], Record::of(row.map_err(unreadable)?.to_json_value())))
}

fn csv(name: &str, text: &str, visit: Visit) -> Result<()> {
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(text.as_bytes());
    let header = reader.headers().map_err(|error| at(name, 1, error))?.clone();
    if header.iter().filter(|column| !column.trim().is_empty()).count() == 1 {
        let problem = format!(
            "the header {} has one column; start with the header, and separate with commas",
            excerpt(&header[0])
        );
        return Err(at(name, 1, problem));
    }
    for cells in reader.records() {
        let cells = cells.map_err(|error| at(name, error.position().map_or(1, |at| at.line() as usize), error))?;
        let line = cells.position().map_or(1, |at| at.line() as usize);
        if cells.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        if cells.len() != header.len() {
            let counts = format!("the row has {} cells, and the header {}", cells.len(), header.len());
            return Err(at(name, line, format!("{counts}; put quotes around a cell that has a comma")));
        }
        let named = header.iter().zip(&cells).filter(|(column, cell)| !column.is_empty() && !cell.is_empty());
        visit(line, &[], Record::of_fields(named.map(|(column, cell)| (column.into(), Value::from(cell)))))?;
    }
    Ok(())
}

fn json(name: &str, text: &str, visit: Visit) -> Result<()> {
    let is_array = text.trim_start().starts_with('[');
    let records: serde_json::Result<Vec<&RawValue>> = match is_array {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().collect(),
    };
    let records = records.map_err(|error| {
        let found = excerpt(text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default().trim());
        at(name, error.line(), format!("{error}, in {found}; the file must be only a JSON array or JSON Lines"))
    })?;
    let (mut line, mut counted) = (1, 0);
    let mut each = |keys: &[String], record: &RawValue| {
        let start = record.get().as_ptr().addr() - text.as_ptr().addr();
        line += newlines(&text.as_bytes()[counted..start]);
        counted = start;
        visit(line, keys, Record::parse(record.get()))
    };
    match records[..] {
        [whole] if !is_array => descend(whole, &mut Vec::new(), &mut each),
        _ => records.into_iter().try_for_each(|record| each(&[], record)),
    }
}

/// Goes through lists, and objects that hold only objects and lists of them, in the file's order.
fn descend(
    node: &RawValue,
    keys: &mut Vec<String>,
    each: &mut dyn FnMut(&[String], &RawValue) -> Result<()>,
) -> Result<()> {
    let mut children: Vec<(String, &RawValue)> = match node.get().starts_with('[') {
        true => (0..)
            .map(|index: usize| index.to_string())
            .zip(serde_json::from_str::<Vec<_>>(node.get()).unwrap_or_default())
            .collect(),
        false => serde_json::from_str::<BTreeMap<_, _>>(node.get()).unwrap_or_default().into_iter().collect(),
    };
    let holds_records =
        |node: &RawValue| node.get().strip_prefix('[').unwrap_or(node.get()).trim_start().starts_with('{');
    let is_empty_list = |node: &RawValue| node.get().strip_prefix('[').is_some_and(|rest| rest.trim() == "]");
    children.retain(|(_, child)| !is_empty_list(child));
    if children.is_empty() || keys.len() == MOST_KEYS_ABOVE || !children.iter().all(|(_, child)| holds_records(child)) {
        return each(keys, node);
    }
    children.sort_by_key(|(_, child)| child.get().as_ptr());
    children.into_iter().try_for_each(|(key, child)| {
        keys.push(key);
        descend(child, keys, each).map(|()| drop(keys.pop()))
    })
}

fn newlines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}
