//! A question's options, from wherever a record has them.

use serde_json::Value;

use crate::fields::{Checked, Record, unwritten};
use crate::option_letter;

/// What the names of columns with one option each start with.
const COLUMN_STEMS: [&str; 8] = ["", "option", "option_", "option ", "choice", "choice_", "choice ", "a"];
const MOST_OPTIONS: usize = 26;

/// The text after a label such as "B.", "B)" or "(B)".
pub fn after_label(text: &str, index: usize) -> Option<&str> {
    let letter = option_letter(index);
    let rest = text.strip_prefix('(').unwrap_or(text).strip_prefix([letter, letter.to_ascii_lowercase()])?;
    Some(rest.strip_prefix(['.', ')', ':'])?.trim_start())
}

pub fn unlabelled(options: Vec<String>) -> Checked<Vec<String>> {
    if options.len() > MOST_OPTIONS {
        return Err(format!("the row has {} options; keep at most {MOST_OPTIONS}", options.len()));
    }
    let texts: Vec<_> = options.iter().enumerate().map(|(index, option)| after_label(option, index)).collect();
    // Only when most have their label: one "A. Lincoln" among names is a name.
    let labelled = 2 * texts.iter().flatten().count() > options.len();
    Ok(texts.iter().zip(&options).map(|(text, whole)| text.filter(|_| labelled).unwrap_or(whole).to_owned()).collect())
}

/// Options by their letters. Open questions have empty ones.
pub fn lettered(record: &mut Record, name: &str) -> Checked<Vec<String>> {
    Ok(up_to_the_last(record.texts_by_key(name)?.into_iter().map(|(_, text)| text).collect()))
}

/// A question whose options are lines of its own text, as "A. one". What follows the last is an instruction.
pub fn inline_options(text: &str) -> (String, Vec<String>) {
    let (mut question, mut options) = (Vec::new(), Vec::new());
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let label = (options.len() < MOST_OPTIONS).then(|| option_letter(options.len()));
        match label.and_then(|label| line.strip_prefix(label)?.strip_prefix(['.', ')'])) {
            Some(option) if !question.is_empty() => options.push(option.trim().to_owned()),
            _ if options.is_empty() => question.push(line),
            _ => {}
        }
    }
    (question.join("\n"), options)
}

/// Without the empty ones at the end, which a table has where a question has fewer than others.
fn up_to_the_last(mut options: Vec<String>) -> Vec<String> {
    options.truncate(options.iter().rposition(|text| !text.is_empty()).map_or(0, |last| last + 1));
    options
}

/// The same, and refuses an empty one before the last.
pub fn trimmed(options: Vec<String>) -> Checked<Vec<String>> {
    let options = up_to_the_last(options);
    match options.iter().position(String::is_empty).filter(|&index| index < MOST_OPTIONS) {
        Some(index) => Err(format!("option {} is empty, but a later one isn't; fill it in", option_letter(index))),
        None => Ok(options),
    }
}

/// From columns such as A, B, C or option_1, option_2.
fn in_columns(record: &mut Record) -> Checked<Vec<String>> {
    let by_letter: fn(usize) -> String = |index| option_letter(index).to_ascii_lowercase().into();
    let endings = [by_letter, |index| index.to_string(), |index| (index + 1).to_string()];
    let stems = COLUMN_STEMS.into_iter().filter(|stem| {
        record.0.keys().any(|name| name.strip_prefix(stem).is_some_and(|rest| matches!(rest, "b" | "1")))
    });
    for (stem, ending) in Vec::from_iter(stems).into_iter().flat_map(|stem| endings.map(|ending| (stem, ending))) {
        let names = (0..MOST_OPTIONS).map(|index| format!("{stem}{}", ending(index)));
        let names: Vec<_> = names.take_while(|name| record.0.contains_key(name)).collect();
        if names.len() > 1 {
            return trimmed(
                names.iter().map(|name| Ok(record.text(&[name])?.unwrap_or_default())).collect::<Checked<_>>()?,
            );
        }
    }
    Ok(Vec::new())
}

/// Without their labels.
pub fn options_of(record: &mut Record) -> Checked<Vec<String>> {
    let Some((name, value)) = record.take(&["options", "choices", "candidates"]) else {
        return unlabelled(in_columns(record)?);
    };
    let value = unwritten(value);
    let (is_map, is_text) = (value.is_object(), value.is_string());
    record.set(name, value);
    match if is_map { lettered(record, name) } else { record.list(name) }? {
        options if is_text && options.len() == 1 => Err(format!(
            "`{name}` holds one text, {}; write a list such as [\"red\", \"blue\"], or give each option a column: A, B, …",
            reelproof_spec::excerpt(&options[0])
        )),
        options => unlabelled(options),
    }
}

/// MVBench's answer is an option's text, even where that is a letter or is there twice.
pub fn candidate_letter(record: &Record) -> Option<char> {
    let (candidates, answer) = (record.0.get("candidates")?.as_array()?, record.0.get("answer")?);
    candidates.iter().take(MOST_OPTIONS).position(|option: &Value| option == answer).map(option_letter)
}
