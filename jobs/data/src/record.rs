//! Reads records into rows: those in our own format or Video-R1's here, and the others through [`published`].

use reelproof_spec::{Reason, Result, excerpt};

use crate::answer::{checked_answer, unlabelled};
use crate::fields::{Checked, Record};
use crate::{Found, Notes, Position, Problem, Rejected, Row, Segment, for_each_record, is_image, labelled, published};

/// `name` is what messages call the file.
pub fn read_rows(name: &str, bytes: &[u8]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for_each_record(name, bytes, |Found { position, keys, mut record }| {
        rows.extend(match keys.first() {
            Some(id) => published::video(id, record, position, name)?,
            None if published::is_haven(&record) => vec![published::haven(&mut record, position)?],
            None if published::is_nextqa(&record) => vec![published::nextqa(&mut record, position)?],
            None => read_record(record, position)?,
        });
        Ok(())
    })?;
    match rows.is_empty() {
        true => Err(Reason::InvalidData.because(format!("{name} has no usable rows; add some, or name another file"))),
        false => Ok(rows),
    }
}

pub fn read_record(mut record: Record, position: Position) -> Checked<Vec<Row>> {
    let clip = clip(&mut record, position)?;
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
fn clip(record: &mut Record, position: Position) -> Checked<Row> {
    let (media, reversed) = (media(record)?, record.flag("reversed")?.unwrap_or(false));
    let segment = Segment { start: record.time("start")?, end: record.time("end")?, reversed };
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
    Ok(Row { id, media, segment, notes, position, ..Row::default() })
}

fn question(mut record: Record, clip: Row) -> Checked<Row> {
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
        return Err("the row has no `answer` or `solution`; add one".into());
    }
    let (options, spans) = (unlabelled(record.list("options")?)?, record.spans(&["spans", "glue"])?);
    if options.is_empty() {
        record.refuse_look_alikes("options", &["choices", "candidates"])?;
    }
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
    let rejected = rejected(&mut record, problem, &options)?;
    if rejected.as_ref().is_some_and(|worse| worse.answer == answer && worse.reasoning == reasoning) {
        return Err("the rejected reply is the same as the chosen one; change or remove it".into());
    }
    let evidence = record.list("evidence")?.into_iter().filter(|fact| !fact.is_empty()).collect();
    Ok(Row { problem, question, options: labelled(options), answer, reasoning, evidence, spans, rejected, ..clip })
}

fn rejected(record: &mut Record, problem: Problem, options: &[String]) -> Checked<Option<Rejected>> {
    let Some(reply) = record.text(&["rejected"])? else { return Ok(None) };
    let (answer, reasoning) = parts_of(&reply, record.text(&["rejectedreasoning"])?);
    // A worse reply need not be a valid answer.
    Ok(Some(Rejected { answer: checked_answer(problem, answer.clone(), options).unwrap_or(answer), reasoning }))
}

/// A reply's answer and its reasoning, which may be in a field of its own. Either may be in its tags.
fn parts_of(reply: &str, reasoning: Option<String>) -> (String, Option<String>) {
    let inside = |text: &str, tag: &str| {
        let (_, rest) = text.split_once(&format!("<{tag}>"))?;
        Some(rest.split_once(&format!("</{tag}>"))?.0.trim().to_owned())
    };
    let after_reasoning = || reply.split_once("</think>").map_or(reply, |(_, rest)| rest).trim().to_owned();
    let reasoning = reasoning.map(|text| inside(&text, "think").unwrap_or(text)).or_else(|| inside(reply, "think"));
    (inside(reply, "answer").unwrap_or_else(after_reasoning), reasoning.filter(|text| !text.is_empty()))
}

fn problem_named(name: &str) -> Checked<Problem> {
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
             grounded choice, reordering, yes or no, caption or description",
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
    checked_path(&path).map(Some)
}

pub fn checked_path(path: &str) -> Checked<String> {
    let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    if path.starts_with('/') || path.contains("://") || parts.contains(&"..") || parts.is_empty() {
        return Err(format!(
            "the media path {} leaves the media root; make it relative, and set mediaRoot",
            excerpt(path)
        ));
    }
    Ok(parts.join("/"))
}
