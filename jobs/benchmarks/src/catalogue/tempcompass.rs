//! TempCompass, whose four parts share one form of record.

use std::sync::LazyLock;

use reelproof_data::{Checked, Found, Problem, Row, inline_options, option_letter, parse_yes_or_no};
use reelproof_scoring::{choice_in, pattern};
use regex::Regex;
use serde_json::json;

use super::hallucination::by_prefix;
use crate::description::{Context, DEFAULTS};
use crate::marking::{Marks, Measure, said};
use crate::prediction::part_of;
use crate::{Description, Entry};

/// How caption matching labels its two options.
static LABEL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:Option|Sentence|Caption) ([12AB])\b:? ?"));

fn labelled_letter(text: &str) -> Option<&'static str> {
    LABEL.captures(text).map(|label| if ["1", "A"].contains(&&label[1]) { "A" } else { "B" })
}

fn read(Found { record, keys, position }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let (video, aspect, index) = match &keys[..] {
        [video, aspect, index] => (video.clone(), aspect.clone(), index.clone()),
        _ => (record.required(&["video_id"])?, record.required(&["dim"])?, position.row.to_string()),
    };
    // The authors' rated captions come without their questions.
    let text = if record.0.contains_key("chatgpt-answer") { String::new() } else { record.required(&["question"])? };
    let (answer, lines) = (record.required(&["answer", "gt-answer"])?, Vec::from_iter(text.lines().skip(1)));
    let entry = |part: &str, question: &str| -> Checked<Entry> {
        let mut entry =
            Entry::new(format!("{part}-{video}-{aspect}-{index}"), &format!("{video}.mp4"), question.into())?;
        entry.row.notes.metadata = Some(json!({"lines": lines, "answer": answer}));
        Ok(entry.category("part", part.to_owned()).category("aspect", aspect.clone()))
    };
    let entry = match (labelled_letter(&answer), inline_options(&text)) {
        (Some(letter), _) => {
            let options = lines.iter().map(|line| LABEL.replace(line.trim(), "").into()).collect();
            entry("caption_matching", text.lines().next().unwrap_or_default())?.choice(options, letter.into())?
        }
        _ if parse_yes_or_no(&answer).is_some() => entry("yes_no", &text)?.answer(Problem::YesOrNo, answer.clone())?,
        _ if text.is_empty() || text.contains("Information A") => entry("captioning", &text)?
            .answer(Problem::Description, answer.split_once(". ").map_or(&*answer, |(_, fact)| fact).into())?,
        (_, (_, options)) if options.is_empty() => {
            return Err("the `question` has no options; put each on a line of its own".into());
        }
        (_, (question, options)) => {
            entry("multi-choice", &question)?.choice(options, answer.chars().take(1).collect())?
        }
    };
    let mut entry = entry.replied(record, &["prediction", "response", "video-llm-prediction"])?;
    entry.reply.iter_mut().for_each(|reply| reply.output = reply.output.replace("</s>", "").trim().into());
    Ok(vec![entry.judged(record.text(&["rating"])?.map(|rating| rating == "1"))])
}

/// Published replies use the published labels.
fn by_either_label(row: &Row, answer: &str) -> Marks {
    let relabelled = labelled_letter(answer).map(|letter| format!("{letter}. {}", LABEL.replace(answer, "")));
    let letter = choice_in(relabelled.as_deref().unwrap_or(answer).trim(), row)?.to_string();
    let right = letter == row.answer;
    Some((letter, f64::from(right)))
}

fn rule(row: &Row, reply: &str) -> Option<f64> {
    let (reply, published) = (said(reply), row.notes.metadata.as_ref());
    let letter = match part_of(&row.notes.categories) {
        "yes_no" => return by_prefix(row, reply),
        "caption_matching" => {
            let names = |(index, line): (usize, &serde_json::Value)| {
                let (line, letter) = (line.as_str()?, option_letter(index.min(25)));
                let (label, sentence) = line.split_once(": ")?;
                let is_label =
                    [label, label.rsplit(' ').next()?, &letter.to_string()].contains(&reply.replace('.', "").as_str());
                (is_label || [line, sentence].contains(&reply) || reply.split(") ").nth(1) == Some(sentence))
                    .then_some(letter)
            };
            published?["lines"].as_array()?.iter().enumerate().filter_map(names).next_back()?
        }
        _ if published.is_some_and(|published| published["answer"] == reply) => return Some(1.0),
        _ => ('A'..='D').find(|&letter| {
            reply.strip_prefix(letter).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ')']))
        })?,
    };
    Some(f64::from(row.answer.starts_with(letter)))
}

pub const TEMPCOMPASS: Description = Description {
    parts: &["multi-choice", "yes_no", "caption_matching", "captioning"],
    layouts: &["questions/{}.json", "{}.json", "{}/test-*.parquet", "eval_tempcompass.json"],
    read,
    measure: |row| match part_of(&row.notes.categories) {
        "caption_matching" => Measure::Own(by_either_label),
        _ => (DEFAULTS.measure)(row),
    },
    official: Some(rule),
    judges_unmatched: true,
    ..DEFAULTS
};
