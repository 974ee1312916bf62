//! Reads one record, in our own format or Video-R1's, and checks that its answer can be scored.

use reelproof_spec::excerpt;
use serde_json::{Map, Value};

use crate::{Position, Problem, Row, option_letter, parse_number};

const MOST_RECORD_BYTES: usize = 1 << 20;
const MOST_OPTIONS: usize = 26;

/// The problem and its remedy.
type Checked<T> = Result<T, String>;

struct Record(Map<String, Value>);

impl Record {
    /// Field names are read in any letter case.
    fn parse(text: &str) -> Checked<Self> {
        if text.len() > MOST_RECORD_BYTES {
            return Err("the record is larger than 1 MiB; shorten it".into());
        }
        let fields: Map<_, _> =
            serde_json::from_str(text).map_err(|_| "a record must be a JSON object, nested at most 128 deep")?;
        let mut record = Self(Map::new());
        for (name, value) in fields {
            if record.0.insert(name.trim().to_lowercase(), value).is_some() {
                return Err(format!("two fields are named {} in some letter case; keep one", excerpt(&name)));
            }
        }
        Ok(record)
    }

    /// For a row without `field`. One that holds it under another name would otherwise be misread without a word.
    fn refuse_look_alikes(&self, field: &str, others: &[&str]) -> Checked<()> {
        match others.iter().find(|&&name| self.0.get(name).is_some_and(|value| !value.is_null())) {
            Some(name) => Err(format!("the field `{name}` is not read; rename it to `{field}`")),
            None => Ok(()),
        }
    }

    /// The first of the names that is set.
    fn take<'a>(&mut self, names: &[&'a str]) -> Option<(&'a str, Value)> {
        names.iter().find_map(|&name| Some((name, self.0.remove(name).filter(|value| !value.is_null())?)))
    }

    fn text(&mut self, names: &[&str]) -> Checked<Option<String>> {
        let text = self.take(names).map(|(name, value)| scalar(name, value)).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    fn list(&mut self, name: &str) -> Checked<Vec<String>> {
        match self.take(&[name]) {
            None => Ok(Vec::new()),
            Some((_, Value::Array(items))) => items.into_iter().map(|item| scalar(name, item)).collect(),
            Some(_) => Err(format!("`{name}` must be a list of texts")),
        }
    }
}

fn scalar(name: &str, value: Value) -> Checked<String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        other => Err(format!("`{name}` holds {}, where a text is needed", excerpt(&other.to_string()))),
    }
}

pub fn read_record(text: &str, position: Position) -> Checked<Row> {
    let mut record = Record::parse(text)?;
    let question = record.text(&["question", "problem"])?.ok_or("the row has no `question` or `problem`; add one")?;
    let answer = record.text(&["answer", "solution"])?.map(|text| unwrap_tag(&text, "answer"));
    let answer = answer.filter(|answer| !answer.is_empty()).ok_or("the row has no `answer` or `solution`; add one")?;
    let options = unlabelled(record.list("options")?)?;
    if options.is_empty() {
        record.refuse_look_alikes("options", &["choices", "candidates"])?;
    }
    let problem = match record.text(&["type", "problem_type"])? {
        Some(name) => problem_named(&name)?,
        None if options.is_empty() => Problem::FreeForm,
        None => Problem::Choice,
    };
    let reasoning = record.text(&["reasoning", "process"])?.map(|text| unwrap_tag(&text, "think"));
    Ok(Row {
        id: record.text(&["id", "problem_id"])?.unwrap_or_else(|| position.row.to_string()),
        media: media(&mut record)?,
        answer: checked_answer(problem, answer, &options)?,
        options: options.iter().enumerate().map(|(index, text)| format!("{}. {text}", option_letter(index))).collect(),
        reasoning: reasoning.filter(|reasoning| !reasoning.is_empty()),
        evidence: record.list("evidence")?.into_iter().filter(|fact| !fact.is_empty()).collect(),
        problem,
        question,
        position,
    })
}

fn unwrap_tag(text: &str, tag: &str) -> String {
    let inside = text.split_once(&format!("<{tag}>")).and_then(|(_, rest)| rest.split_once(&format!("</{tag}>")));
    inside.map_or(text, |(inside, _)| inside).trim().to_owned()
}

fn problem_named(name: &str) -> Checked<Problem> {
    match name.to_lowercase().replace(['-', '_'], " ").as_str() {
        "multiple choice" => Ok(Problem::Choice),
        "numerical" => Ok(Problem::Numerical),
        "ocr" => Ok(Problem::Ocr),
        "free form" => Ok(Problem::FreeForm),
        "regression" => Ok(Problem::Regression),
        _ => Err(format!(
            "the type {} is unknown; use multiple choice, numerical, OCR, free-form or regression",
            excerpt(name)
        )),
    }
}

fn media(record: &mut Record) -> Checked<Option<String>> {
    let Some(path) = record.text(&["media", "path"])? else {
        record
            .refuse_look_alikes("media", &["video", "videos", "video_path", "image", "images", "image_path", "file"])?;
        return match record.text(&["data_type"])?.map(|kind| kind.to_lowercase()).as_deref() {
            Some(kind @ ("video" | "image")) => {
                Err(format!("the row's data_type is {kind}, but it has no `path`; add one"))
            }
            _ => Ok(None),
        };
    };
    let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    if path.starts_with('/') || path.contains("://") || parts.contains(&"..") || parts.is_empty() {
        return Err(format!(
            "the media path {} leaves the media root; make it relative, and set mediaRoot",
            excerpt(&path)
        ));
    }
    Ok(Some(parts.join("/")))
}

/// The text after a label such as "B.", "B)" or "(B)".
fn after_label(text: &str, index: usize) -> Option<&str> {
    let letter = option_letter(index);
    let rest = text.strip_prefix('(').unwrap_or(text).strip_prefix([letter, letter.to_ascii_lowercase()])?;
    Some(rest.strip_prefix(['.', ')', ':'])?.trim_start())
}

fn unlabelled(options: Vec<String>) -> Checked<Vec<String>> {
    if options.len() > MOST_OPTIONS {
        return Err(format!("the row has {} options; keep at most {MOST_OPTIONS}", options.len()));
    }
    let texts: Vec<_> = options.iter().enumerate().map(|(index, option)| after_label(option, index)).collect();
    // Only when most have their label: one "A. Lincoln" among names is a name.
    let labelled = 2 * texts.iter().flatten().count() > options.len();
    Ok(texts.iter().zip(&options).map(|(text, whole)| text.filter(|_| labelled).unwrap_or(whole).to_owned()).collect())
}

fn checked_answer(problem: Problem, answer: String, options: &[String]) -> Checked<String> {
    match problem {
        Problem::Choice => choice_letter(&answer, options).map(String::from),
        Problem::Numerical | Problem::Regression if parse_number(&answer).is_none() => Err(format!(
            "the answer {} is not a number; write one such as 12.5, or change the row's type",
            excerpt(&answer)
        )),
        _ => Ok(answer),
    }
}

fn choice_letter(answer: &str, options: &[String]) -> Checked<char> {
    if options.is_empty() {
        return Err("a multiple choice row needs `options`; add them, or change the row's type".into());
    }
    let same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
    let by_letter = |&index: &usize| {
        let labelled = after_label(answer, index).is_some_and(|rest| rest.is_empty() || same(rest, &options[index]));
        labelled || same(answer, &option_letter(index).to_string())
    };
    let by_text: Vec<_> = (0..options.len()).filter(|&index| same(answer, &options[index])).collect();
    let index = (0..options.len()).find(by_letter).or(by_text.first().copied().filter(|_| by_text.len() == 1));
    index.map(option_letter).ok_or_else(|| {
        format!(
            "the answer {} is not one of the options; use a letter from A to {}",
            excerpt(answer),
            option_letter(options.len() - 1)
        )
    })
}
