//! Gives a table's own columns the names that rows are read by.

use std::sync::LazyLock;

use reelproof_spec::{Column, Columns, excerpt};
use regex::Regex;
use serde_json::Value;

use crate::fields::{Checked, Record, scalar, unwritten};
use crate::options::{options_of, trimmed};
use crate::{labelled, option_letter, parse_number};

/// A column, or else a path of names and indices into one.
pub fn look_up<'a>(record: &'a Record, name: &str) -> Option<&'a Value> {
    let name = name.trim().to_lowercase();
    let inside = |value: &'a Value, step: &str| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.as_object()?.iter().find(|(key, _)| key.to_lowercase() == step).map(|(_, value)| value),
    };
    let mut steps = name.split('.');
    record.0.get(&name).or_else(|| record.0.get(steps.next()?).and_then(|first| steps.try_fold(first, inside)))
}

pub fn no_column(record: &Record, setting: &str, name: &str) -> String {
    format!("the row has no column {}, which {setting} names; use one of {}", excerpt(name), record.names())
}

fn value_of(record: &Record, field: &str, Column(column): &Column) -> Checked<Value> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\{([^{}?]+)(\?)?\}").expect("the pattern is a constant"));
    let missing = |name: &str| no_column(record, &format!("columns.{field}"), name);
    if let Some(value) = look_up(record, column) {
        return Ok(value.clone());
    }
    let (mut text, mut copied) = (String::new(), 0);
    for found in NAME.captures_iter(column) {
        text += &column[copied..found.get_match().start()];
        copied = found.get_match().end();
        match look_up(record, &found[1]).filter(|value| !value.is_null()) {
            Some(value) => text += &scalar(&found[1], value.clone())?,
            None if found.get(2).is_some() => {}
            None => return Err(missing(&found[1])),
        }
    }
    if copied > 0 || field == "type" { Ok((text + &column[copied..]).into()) } else { Err(missing(column)) }
}

/// A record for each item of its lists. One that lacks an inner list stays whole.
pub fn spread(mut record: Record, lists: &[Column], is_outermost: bool) -> Checked<Vec<Record>> {
    let Some((Column(list), inner)) = lists.split_first() else { return Ok(vec![record]) };
    let name = list.trim().to_lowercase();
    if !record.has(&name) {
        return if is_outermost { Err(no_column(&record, "columns.each", list)) } else { Ok(vec![record]) };
    }
    let mut all = Vec::new();
    for item in record.records(&[&name])? {
        let mut whole = record.clone();
        whole.0.extend(item.0);
        all.extend(spread(whole, inner, false)?);
    }
    Ok(all)
}

pub fn rename(record: &mut Record, columns: &Columns) -> Checked<()> {
    let Columns {
        each: _,
        question,
        options,
        answer,
        first_index,
        media,
        start,
        end,
        kind,
        reasoning,
        evidence,
        rejected,
        category,
        id,
    } = columns;
    let fields = [
        ("question", question),
        ("answer", answer),
        ("media", media),
        ("start", start),
        ("end", end),
        ("type", kind),
        ("reasoning", reasoning),
        ("evidence", evidence),
        ("rejected", rejected),
        ("category", category),
        ("id", id),
    ];
    let set = fields.into_iter().filter_map(|(field, column)| Some((field, column.as_ref()?)));
    let mut values =
        set.map(|(field, column)| Ok((field, value_of(record, field, column)?))).collect::<Checked<Vec<_>>>()?;
    match options.as_deref() {
        None => {}
        Some([list]) => values.push(("options", unwritten(value_of(record, "options", list)?))),
        Some(each) => {
            let text = |column| match value_of(record, "options", column)? {
                Value::Null => Ok(String::new()),
                value => scalar("options", value),
            };
            values.push(("options", trimmed(each.iter().map(text).collect::<Checked<_>>()?)?.into()));
        }
    }
    // A column that was given one meaning doesn't keep another.
    for Column(column) in fields.into_iter().flat_map(|(_, column)| column).chain(options.iter().flatten()) {
        record.0.remove(&column.trim().to_lowercase());
    }
    values.into_iter().for_each(|(field, value)| record.set(field, value));
    first_index.map_or(Ok(()), |first| letter_for_number(record, first))
}

fn letter_for_number(record: &mut Record, first: u32) -> Checked<()> {
    let options = options_of(record)?;
    if options.is_empty() {
        return Ok(());
    }
    let answer = record.required(&["answer", "solution"])?;
    let index = (0..options.len()).find(|&index| parse_number(&answer) == Some(f64::from(first + index as u32)));
    let last = first as usize + options.len() - 1;
    let index = index.ok_or_else(|| {
        format!(
            "the answer {} is not a number from {first} to {last}; correct it, or columns.firstIndex",
            excerpt(&answer)
        )
    })?;
    record.set("answer", option_letter(index).to_string());
    record.set("options", labelled(options));
    Ok(())
}
