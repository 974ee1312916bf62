//! Records as ActivityNet Captions, Reversed-in-Time, HAVEN, NExT-QA and Time-R1 publish them.

use crate::answer::checked_answer;
use crate::fields::{Checked, Record};
use crate::record::clip;
use crate::{Position, Problem, Row, Segment, checked_path, labelled, option_letter};

pub fn is_video(record: &Record) -> bool {
    record.has("timestamps") || record.has("forward_captions")
}

/// One video's descriptions. `file` is for warnings.
pub fn video(id: &str, mut record: Record, position: Position, file: &str) -> Checked<Vec<Row>> {
    let (question, problem) = (Row::DESCRIBE.into(), Problem::Description);
    let video = Row { media: Some(checked_path(id)?), question, problem, position, ..Row::default() };
    let mut described = Vec::new();
    if record.has("timestamps") {
        let (spans, sentences) = (record.spans(&["timestamps"])?, record.list("sentences")?);
        if spans.len() != sentences.len() {
            return Err(format!(
                "it has {} timestamps but {} sentences; give one for each",
                spans.len(),
                sentences.len()
            ));
        }
        for ([start, end], sentence) in spans.into_iter().zip(sentences) {
            match start < end && !sentence.is_empty() {
                true => described.push((Segment { start: Some(start), end: Some(end), reversed: false }, sentence)),
                // One slip in a published file must not make all of it unusable.
                false => {
                    tracing::warn!("{file} {position}: leaving out {start} to {end}, which has no length or no text")
                }
            }
        }
    } else {
        let has_reverse = record.flag("reverse")?.unwrap_or(true);
        for (name, reversed) in [("forward_captions", false), ("reverse_captions", true)] {
            let captions = record.list(name)?.into_iter().filter(|text| !text.is_empty() && (has_reverse || !reversed));
            described.extend(captions.map(|text| (Segment { reversed, ..Segment::default() }, text)));
        }
    }
    let row = |(index, (segment, answer))| Row { id: format!("{id}-{index}"), segment, answer, ..video.clone() };
    Ok(described.into_iter().enumerate().map(row).collect())
}

pub fn is_haven(record: &Record) -> bool {
    record.has("video path") && record.has("form")
}

/// Its `Begin` and `End` are times in the source, from which the published clip has already been cut.
pub fn haven(record: &mut Record, position: Position) -> Checked<Row> {
    let (question, answer) = (record.required(&["question"])?, record.required(&["answer"])?);
    let (form, media) =
        (record.required(&["form"])?.to_lowercase(), Some(checked_path(&record.required(&["video path"])?)?));
    let (question, options) = match form.as_str() {
        "multiple-choice" => split_options(&question),
        "binary-choice" if crate::parse_yes_or_no(&answer).is_some() => (question, vec!["Yes".into(), "No".into()]),
        _ => (question, Vec::new()),
    };
    let problem = if options.is_empty() { Problem::FreeForm } else { Problem::Choice };
    let answer = checked_answer(problem, answer, &options)?;
    let id = record.text(&["index"])?.unwrap_or_else(|| position.row.to_string());
    let mut row = Row { id, media, problem, question, options: labelled(options), answer, position, ..Row::default() };
    row.notes.category = record.text(&["aspects"])?;
    Ok(row)
}

pub fn is_nextqa(record: &Record) -> bool {
    record.has("qid") && record.has("a0")
}

/// NExT-QA gives the answer's index, and NExT-GQA, which calls its video `video_id`, the answer's text.
pub fn nextqa(record: &mut Record, position: Position) -> Checked<Row> {
    let (by_index, video) = (record.has("video"), record.required(&["video", "video_id"])?);
    let options = (0..5).map(|index| record.required(&[&format!("a{index}")])).collect::<Checked<Vec<_>>>()?;
    let answer = record.required(&["answer"])?;
    let index = (0..options.len()).find(|&index| by_index && crate::parse_number(&answer) == Some(index as f64));
    let index = index.or_else(|| options.iter().position(|option| *option == answer));
    let answer = checked_answer(Problem::Choice, index.map_or(answer, |index| option_letter(index).into()), &options)?;
    let (id, question) = (format!("{video}_{}", record.required(&["qid"])?), record.required(&["question"])?);
    let (media, problem, options) = (Some(checked_path(&video)?), Problem::Choice, labelled(options));
    let mut row = Row { id, media, problem, question, options, answer, position, ..Row::default() };
    row.notes.category = record.text(&["type"])?.map(|kind| kind.to_uppercase());
    Ok(row)
}

pub fn is_time_r1(record: &Record) -> bool {
    (record.has("timestamp") && record.has("sentence")) || record.has("qsemtype")
}

/// Its training set's records, and TVG-Bench's. A span is counted from the start of the segment.
pub fn time_r1(record: &mut Record, position: Position, root: Option<&str>) -> Checked<Row> {
    let question = format!("When in the video does this happen? {}", record.required(&["question", "sentence"])?);
    let span = record.take(&["timestamp"]).map(|(_, span)| Ok(span.to_string()));
    let answer = checked_answer(Problem::Grounding, span.unwrap_or_else(|| record.required(&["answer"]))?, &[])?;
    let id = record.text(&["qid"])?.unwrap_or_else(|| (position.row - 1).to_string());
    let path = record.required(&["media", "path", "video"])?;
    // Paths lead from the authors' checkout, or from their machine's root, and copies keep less of them.
    let [within, name] = ["videos/", "/"].map(|folder| path.rsplit(folder).next().unwrap_or(&path));
    let is_foreign = path.starts_with('/') && root.is_none_or(|root| !path.starts_with(root));
    record.set("media", if is_foreign { within } else { &path });
    let mut row = Row { id, problem: Problem::Grounding, question, answer, ..clip(record, position, root)? };
    row.notes.elsewhere = [within, name].into_iter().filter_map(|path| checked_path(path).ok()).collect();
    Ok(row)
}

/// "Which? A. One. B. Two." as its question and its options.
fn split_options(text: &str) -> (String, Vec<String>) {
    let (mut parts, mut rest) = (Vec::new(), text);
    for letter in 'A'..='Z' {
        let Some((before, after)) = rest.split_once(&format!("{letter}. ")) else { break };
        parts.push(before.trim().to_owned());
        rest = after;
    }
    parts.push(rest.trim().to_owned());
    (parts.remove(0), parts.iter().map(|option| option.trim_end_matches('.').to_owned()).collect())
}
