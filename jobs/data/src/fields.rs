//! A record's fields, read as the types that they should have.

use reelproof_spec::excerpt;
use serde_json::map::Entry;
use serde_json::{Map, Value};

use crate::{Span, parse_time, parse_yes_or_no};

const MOST_RECORD_BYTES: usize = 1 << 20;

/// The problem and its remedy.
pub type Checked<T> = Result<T, String>;

#[derive(Clone)]
pub struct Record(pub Map<String, Value>);

pub fn check_size(bytes: usize, holds_media: impl FnOnce() -> bool) -> Checked<()> {
    match bytes > MOST_RECORD_BYTES && !holds_media() {
        true => Err("the record is larger than 1 MiB; shorten it".into()),
        false => Ok(()),
    }
}

/// A table's cell holds a list as JSON, or as Python prints it, which is YAML.
pub fn unwritten(value: Value) -> Value {
    let text = value.as_str().map(str::trim).filter(|text| text.starts_with('[') && text.ends_with(']'));
    let as_python = |text: &str| {
        let options = serde_saphyr::options! { strict_booleans: true };
        Some(text)
            .filter(|text| text.contains('\''))
            .and_then(|text| serde_saphyr::from_str_with_options(text, options).ok())
    };
    text.and_then(|text| serde_json::from_str(text).ok().or_else(|| as_python(text))).unwrap_or(value)
}

impl Record {
    /// Field names are read in any letter case.
    pub fn parse(text: &str) -> Checked<Self> {
        check_size(text.len(), || text.contains(";base64,"))?;
        Self::of(serde_json::from_str(text).unwrap_or_default())
    }

    pub fn of(value: Value) -> Checked<Self> {
        let Value::Object(fields) = value else {
            return Err("a record must be a JSON object, nested at most 128 deep".into());
        };
        Self::of_fields(fields)
    }

    pub fn of_fields(fields: impl IntoIterator<Item = (String, Value)>) -> Checked<Self> {
        let mut record = Self(Map::new());
        for (mut name, value) in fields {
            if !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
                name = name.trim().to_lowercase();
            }
            match record.0.entry(name) {
                Entry::Vacant(free) => drop(free.insert(value)),
                Entry::Occupied(taken) => {
                    return Err(format!("two fields are named {} in some letter case; keep one", excerpt(taken.key())));
                }
            }
        }
        Ok(record)
    }

    /// For a message about a field that is missing.
    pub fn names(&self) -> String {
        Vec::from_iter(self.0.keys().take(12).map(|name| excerpt(name))).join(", ")
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }

    /// The first of the names that is set.
    pub fn take<'a>(&mut self, names: &[&'a str]) -> Option<(&'a str, Value)> {
        names.iter().find_map(|&name| Some((name, self.0.remove(name).filter(|value| !value.is_null())?)))
    }

    pub fn text(&mut self, names: &[&str]) -> Checked<Option<String>> {
        let text = self.take(names).map(|(name, value)| scalar(name, value)).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub fn required(&mut self, names: &[&str]) -> Checked<String> {
        self.text(names)?.ok_or_else(|| format!("the row has no `{}`; add it", names[0]))
    }

    /// The records in a field that holds one, or a list of them.
    pub fn records(&mut self, names: &[&str]) -> Checked<Vec<Self>> {
        match self.take(names).map(|(_, value)| unwritten(value)) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => items.into_iter().map(Self::of).collect(),
            Some(one) => Self::of(one).map(|record| vec![record]),
        }
    }

    /// A field that is an object of texts.
    pub fn texts_by_key(&mut self, name: &str) -> Checked<Vec<(String, String)>> {
        match self.take(&[name]) {
            None => Ok(Vec::new()),
            Some((_, Value::Object(fields))) => {
                let set = fields.into_iter().filter(|(_, value)| !value.is_null());
                set.map(|(key, value)| Ok((key, scalar(name, value)?))).collect()
            }
            Some(_) => Err(format!("`{name}` must be an object of texts")),
        }
    }

    /// A text that isn't a written list has an item on each line.
    pub fn list(&mut self, name: &str) -> Checked<Vec<String>> {
        match self.take(&[name]).map(|(_, value)| unwritten(value)) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => items.into_iter().map(|item| scalar(name, item)).collect(),
            Some(Value::String(text)) => Ok(text.trim().lines().map(|line| line.trim().into()).collect()),
            Some(_) => Err(format!("`{name}` must be a list of texts")),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|value| !value.is_null())
    }

    pub fn flag(&mut self, name: &str) -> Checked<Option<bool>> {
        let flag = |text: String| parse_yes_or_no(&text).ok_or(format!("`{name}` must be true or false"));
        self.text(&[name])?.map(flag).transpose()
    }

    pub fn time(&mut self, names: &[&str]) -> Checked<Option<f64>> {
        self.text(names)?.map(|text| time(names[0], &text)).transpose()
    }

    pub fn spans(&mut self, names: &[&str]) -> Checked<Vec<Span>> {
        let Some((name, value)) = self.take(names) else { return Ok(Vec::new()) };
        let pairs: Vec<[Value; 2]> = serde_json::from_value(unwritten(value))
            .map_err(|_| format!("`{name}` must be a list of [start, end] in seconds"))?;
        let seconds = |value: Value| time(name, &scalar(name, value)?);
        pairs.into_iter().map(|[start, end]| Ok([seconds(start)?, seconds(end)?])).collect()
    }
}

pub fn scalar(name: &str, value: Value) -> Checked<String> {
    match value {
        Value::String(text) if text.trim().len() == text.len() => Ok(text),
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        other => Err(format!("`{name}` holds {}, where a text is needed", excerpt(&other.to_string()))),
    }
}

fn time(name: &str, text: &str) -> Checked<f64> {
    let seconds = parse_time(text).filter(|seconds| *seconds >= 0.0);
    seconds.ok_or_else(|| format!("`{name}` holds {}; write seconds from 0, such as 12.5", excerpt(text)))
}
