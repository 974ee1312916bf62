//! The records of a JSON array, of JSON Lines, or of one object, through a window on the file.

use std::collections::BTreeMap;
use std::io::Read;

use reelproof_spec::{Failure, Result, excerpt};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::dialogue;
use crate::fields::Record;
use crate::file::{MOST_BYTES_AT_ONCE, NOT_UTF8, Visit, at, newlines};

const BYTES_A_READ: usize = 1 << 20;
const MOST_KEYS_ABOVE: usize = 6;
const FORMS: &str = "the file must be only a JSON array or JSON Lines, or a table that ends in .csv, .tsv or .parquet";

struct Window<'a, R> {
    name: &'a str,
    file: R,
    bytes: Vec<u8>,
    start: usize,
    /// The one that `start` is on.
    line: usize,
    has_ended: bool,
}

impl<R: Read> Window<'_, R> {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    fn pass(&mut self, count: usize) {
        self.line += newlines(&self.rest()[..count]);
        self.start += count;
    }

    fn widen(&mut self) -> Result<()> {
        self.bytes.drain(..std::mem::take(&mut self.start));
        if self.bytes.len() >= MOST_BYTES_AT_ONCE {
            let remedy = "write a JSON array or JSON Lines of smaller records";
            return Err(at(
                self.name,
                self.line,
                format!("one value is over {} MiB; {remedy}", MOST_BYTES_AT_ONCE >> 20),
            ));
        }
        let wanted = BYTES_A_READ.max(self.bytes.len()).min(MOST_BYTES_AT_ONCE - self.bytes.len());
        let read = (&mut self.file).take(wanted as u64).read_to_end(&mut self.bytes);
        self.has_ended = read.map_err(|error| at(self.name, self.line, error))? < wanted;
        Ok(())
    }

    /// The next byte after any white space and byte-order marks, which joined files have in their middle.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.pass(self.rest().len() - self.rest().trim_ascii_start().len());
            match self.rest() {
                [0xef, 0xbb, 0xbf, ..] => self.pass(3),
                rest if rest.len() < 3 && !self.has_ended => self.widen()?,
                rest => return Ok(rest.first().copied()),
            }
        }
    }

    /// The length of the value that starts here.
    fn measure(&mut self) -> Result<serde_json::Result<usize>> {
        loop {
            // A number that the window cuts off could look whole, or wrong.
            let is_cut = |byte: &&u8| !self.has_ended && matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
            let whole = &self.rest()[..self.rest().len() - self.rest().iter().rev().take_while(is_cut).count()];
            let mut values = serde_json::Deserializer::from_slice(whole).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Ok(_)) => return Ok(Ok(values.byte_offset())),
                Some(Err(error)) if self.has_ended || !error.is_eof() => return Ok(Err(error)),
                None if self.has_ended => return Err(self.unexpected(0, "the file is cut short")),
                _ => self.widen()?,
            }
        }
    }

    fn line_below(&self, lines: usize) -> &[u8] {
        self.rest().split(|&byte| byte == b'\n').nth(lines).unwrap_or_default()
    }

    fn describe(&self, lines: usize, problem: impl std::fmt::Display) -> String {
        match str::from_utf8(self.line_below(lines)) {
            Err(error) if error.error_len().is_some() || self.has_ended => NOT_UTF8.into(),
            _ => {
                // The parser counts its lines from the value's.
                let (problem, found) = (problem.to_string(), String::from_utf8_lossy(self.line_below(lines)));
                let problem = problem.split(" at line ").next().unwrap_or_default();
                format!("{problem}, in {}; {FORMS}", excerpt(found.trim()))
            }
        }
    }

    fn unexpected(&self, lines: usize, problem: impl std::fmt::Display) -> Failure {
        at(self.name, self.line + lines, self.describe(lines, problem))
    }

    fn broken(&self, error: serde_json::Error) -> Failure {
        self.unexpected(error.line().saturating_sub(1), error)
    }

    fn visit(&mut self, length: usize, visit: Visit) -> Result<()> {
        match str::from_utf8(&self.rest()[..length]) {
            Ok(text) => visit(self.line, &[], Record::parse(text)),
            Err(error) => visit(self.line + newlines(&self.rest()[..error.valid_up_to()]), &[], Err(NOT_UTF8.into())),
        }
        .map(|()| self.pass(length))
    }

    fn array(&mut self, visit: Visit) -> Result<()> {
        self.pass(1);
        while self.peek()? != Some(b']') {
            let length = self.measure()?.map_err(|error| self.broken(error))?;
            self.visit(length, visit)?;
            match self.peek()? {
                Some(b',') => self.pass(1),
                Some(b']') => {}
                Some(_) => return Err(self.unexpected(0, "expected `,` or `]`")),
                None => return Err(self.unexpected(0, "the file is cut short")),
            }
        }
        self.pass(1);
        self.peek()?.map_or(Ok(()), |_| Err(self.unexpected(0, "something follows the array")))
    }

    fn lines(&mut self, visit: Visit) -> Result<()> {
        let mut is_first = true;
        while self.peek()?.is_some() {
            match self.measure()? {
                Ok(length) if is_first && self.rest()[length..].trim_ascii().is_empty() && !self.has_ended => {
                    self.widen()?;
                    continue;
                }
                Ok(length) if is_first && self.rest()[length..].trim_ascii().is_empty() => {
                    return self.object(length, visit);
                }
                Ok(length) => self.visit(length, visit)?,
                // Where records have a line each, the next line starts afresh.
                Err(error) if self.line_below(0).len() > 2 && self.rest()[0] == b'{' && !is_first => {
                    visit(self.line, &[], Err(self.describe(0, error)))?;
                    while !self.has_ended && self.line_below(0).len() == self.rest().len() {
                        self.widen()?;
                    }
                    self.pass(self.line_below(0).len());
                }
                Err(error) => return Err(self.broken(error)),
            }
            is_first = false;
        }
        Ok(())
    }

    /// A file's only value, which is one record or holds many.
    fn object(&mut self, length: usize, visit: Visit) -> Result<()> {
        let Ok(whole) = serde_json::from_slice::<&RawValue>(&self.rest()[..length]) else {
            return self.visit(length, visit);
        };
        let (text, mut line, mut counted) = (whole.get(), self.line, 0);
        descend(whole, &mut Vec::new(), &mut |keys, record| {
            let start = record.get().as_ptr().addr() - text.as_ptr().addr();
            line += newlines(&text.as_bytes()[counted..start]);
            counted = start;
            visit(line, keys, Record::parse(record.get()))
        })
    }
}

pub fn records(name: &str, file: impl Read, visit: Visit) -> Result<()> {
    let mut window = Window { name, file, bytes: Vec::new(), start: 0, line: 1, has_ended: false };
    if window.peek()? == Some(b'[') { window.array(visit) } else { window.lines(visit) }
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
    let is_record = children.iter().any(|(key, _)| dialogue::FIELDS.contains(&key.to_lowercase().as_str()));
    if is_record
        || children.is_empty()
        || keys.len() == MOST_KEYS_ABOVE
        || !children.iter().all(|(_, child)| holds_records(child))
    {
        return each(keys, node);
    }
    children.sort_by_key(|(_, child)| child.get().as_ptr());
    children.into_iter().try_for_each(|(key, child)| {
        keys.push(key);
        descend(child, keys, each).map(|()| drop(keys.pop()))
    })
}
