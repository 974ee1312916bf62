//! Records in our own format, in Video-R1's, and in tables whose columns have the usual names.

use reelproof_spec::excerpt;
use serde::Deserialize;

use crate::answer::checked_answer;
use crate::fields::{Checked, Record};
use crate::media::{Shown, media_of};
use crate::options::{candidate_letter, options_of};
use crate::{Dialogue, Notes, Position, Problem, Rejected, Row, Segment, is_image, labelled};

pub fn evidence(record: &mut Record) -> Checked<Vec<String>> {
    Ok(record.list("evidence")?.into_iter().filter(|fact| !fact.is_empty()).collect())
}

pub fn read_record(mut record: Record, position: Position) -> Checked<Vec<Row>> {
    let evidence = evidence(&mut record)?;
    Ok(rows(record, position, None)?.into_iter().map(|row| Row { evidence: evidence.clone(), ..row }).collect())
}

pub fn rows(mut record: Record, position: Position, root: Option<&str>) -> Checked<Vec<Row>> {
    if !["question", "problem", "caption", "positive", "negative"].iter().any(|name| record.has(name)) {
        if let Some(name) = ["question", "problem"].into_iter().find(|&name| record.0.contains_key(name)) {
            return Err(format!("the row has no `question`: its `{name}` is empty; fill it in, or remove the row"));
        }
        let names = record.names();
        return Err(format!(
            "the row has no `question` or `problem` among {names}; add one, or set the entry's columns"
        ));
    }
    let clip = clip(&mut record, position, root)?;
    if record.has("question") || record.has("problem") || !(record.has("positive") || record.has("negative")) {
        return question(record, clip).map(|row| vec![row]);
    }
    let pair = clip.notes.pair.clone().unwrap_or_else(|| position.row.to_string());
    let caption = |(name, is_true): (&str, bool)| {
        let text = record.text(&[name])?.ok_or_else(|| format!("the pair has no `{name}` caption; add one"))?;
        Ok(Row { id: format!("{}-{is_true}", clip.id), ..clip.caption(&pair, &text, is_true) })
    };
    [("positive", true), ("negative", false)].into_iter().map(caption).collect()
}

/// All but the question and its answers.
pub fn clip(record: &mut Record, position: Position, root: Option<&str>) -> Checked<Row> {
    let Shown { path: media, frames: frame_paths } = media_of(record, root)?;
    let (start, end) = (record.time(&["start", "video_start"])?, record.time(&["end", "video_end"])?);
    let segment = Segment { start, end, reversed: record.flag("reversed")?.unwrap_or(false) };
    if segment.end.is_some_and(|end| end <= segment.start.unwrap_or(0.0)) {
        return Err("`end` must be later than `start`; correct them".into());
    }
    if segment != Segment::default() && media.as_deref().is_none_or(is_image) {
        return Err("`start`, `end` and `reversed` need a video; name one as `media`, or remove them".into());
    }
    let notes = Notes {
        pair: record.text(&["pair"])?,
        // Other files use these names for other things.
        category: record.text(&["category"]).unwrap_or_default(),
        labels: record.text(&["labels"]).unwrap_or_default(),
        root: record.take(&["root"]).and_then(|(_, value)| Some(value.as_u64()? as usize)),
        metadata: record.take(&["metadata"]).map(|(_, value)| value),
        ..Notes::default()
    };
    let id = record.text(&["id", "problem_id"])?.unwrap_or_else(|| position.row.to_string());
    Ok(Row { id, media, frame_paths, segment, notes, position, ..Row::default() })
}

pub fn question(mut record: Record, mut clip: Row) -> Checked<Row> {
    if let Some(letter) = candidate_letter(&record) {
        record.set("answer", letter.to_string());
    }
    // VideoChat-R1 keeps NExT-QA's types, which are categories.
    if record.has("glue")
        && record.0.get("type").is_some_and(|name| name.as_str().is_none_or(|name| problem_named(name).is_err()))
    {
        clip.notes.category = record.text(&["type"])?;
    }
    let (question, reply) = (record.text(&["question", "problem"])?, record.text(&["answer", "solution", "chosen"])?);
    let (question, reply, implied) = match (question, reply) {
        (Some(question), reply) => (question, reply, None),
        (None, reply) => {
            let caption = record.text(&["caption"])?.ok_or("the row has no `question` or `problem`; add one")?;
            match reply {
                Some(_) => (caption, reply, Some(Problem::Caption)),
                None => (Row::DESCRIBE.into(), Some(caption), Some(Problem::Description)),
            }
        }
    };
    let reply = reply.unwrap_or_default();
    let (answer, reasoning) = parts_of(&reply, record.text(&["reasoning", "process"])?);
    if answer.is_empty() {
        return Err("the row has no `answer` or `solution`; add one, or set the entry's columns.answer".into());
    }
    let (options, spans) = (options_of(&mut record)?, record.spans(&["spans", "glue"])?);
    let problem = match record.text(&["type", "problem_type"])? {
        Some(name) => problem_named(&name)?,
        None if options.is_empty() => implied.unwrap_or(Problem::FreeForm),
        None if spans.is_empty() => Problem::Choice,
        None => Problem::GroundedChoice,
    };
    if problem == Problem::GroundedChoice && (spans.is_empty() || spans.iter().any(|[start, end]| end <= start)) {
        return Err("a grounded choice needs `spans`, each ending after its start; correct them".into());
    }
    let answer = checked_answer(problem, answer, &options)?;
    let own = record.take(&["dialogue"]).map(|(_, value)| value).filter(|value| value.get("prompt").is_some());
    let dialogue =
        own.map(Dialogue::deserialize).transpose().map_err(|error| format!("`dialogue`: {error}; correct it"))?;
    let mut row = Row { problem, question, options: labelled(options), answer, reasoning, spans, dialogue, ..clip };
    if let Some(reply) = record.text(&["rejected", "rejected_response"])? {
        let worse = rejected(&reply, record.text(&["rejectedreasoning"])?, &row);
        if worse.answer == row.answer && worse.reasoning == row.reasoning && row.dialogue.is_none() {
            return Err("the rejected reply is the same as the chosen one; change or remove it".into());
        }
        row.rejected = Some(worse);
    }
    Ok(row)
}

/// A worse reply need not be a valid answer.
pub fn rejected(reply: &str, reasoning: Option<String>, row: &Row) -> Rejected {
    let ((answer, reasoning), options) =
        (parts_of(reply, reasoning), Vec::from_iter(row.option_texts().map(String::from)));
    Rejected { answer: checked_answer(row.problem, answer.clone(), &options).unwrap_or(answer), reasoning }
}

/// A reply's answer and its reasoning, which may be in a field of its own. Either may be in its tags.
pub fn parts_of(reply: &str, reasoning: Option<String>) -> (String, Option<String>) {
    let inside = |text: &str, [opening, closing]: [&str; 2]| {
        let find = |text: &str, tag: &str| memchr::memmem::find(text.as_bytes(), tag.as_bytes());
        let rest = &text[find(text, opening)? + opening.len()..];
        Some(rest[..find(rest, closing)?].trim().to_owned())
    };
    let (think, answer) = (["<think>", "</think>"], ["<answer>", "</answer>"]);
    let after_reasoning = || reply.split_once("</think>").map_or(reply, |(_, rest)| rest).trim().to_owned();
    let reasoning = reasoning.map(|text| inside(&text, think).unwrap_or(text)).or_else(|| inside(reply, think));
    (inside(reply, answer).unwrap_or_else(after_reasoning), reasoning.filter(|text| !text.is_empty()))
}

pub fn problem_named(name: &str) -> Checked<Problem> {
    match name.to_lowercase().replace(['-', '_'], " ").as_str() {
        "multiple choice" => Ok(Problem::Choice),
        "numerical" => Ok(Problem::Numerical),
        "ocr" => Ok(Problem::Ocr),
        "free form" | "open ended" => Ok(Problem::FreeForm),
        "regression" => Ok(Problem::Regression),
        "temporal grounding" => Ok(Problem::Grounding),
        "grounded choice" => Ok(Problem::GroundedChoice),
        "reordering" => Ok(Problem::Reordering),
        "yes or no" => Ok(Problem::YesOrNo),
        "caption" => Ok(Problem::Caption),
        "description" => Ok(Problem::Description),
        _ => Err(format!(
            "the type {} is unknown; use multiple choice, numerical, OCR, free-form, regression, temporal grounding, \
             grounded choice, reordering, yes or no, caption or description, or set the entry's columns.type",
            excerpt(name)
        )),
    }
}
