//! Benchmarks of hallucination.

use std::collections::BTreeSet;

use reelproof_data::{Checked, Found, Problem, Record, Row, labelled, lettered, option_letter, published, unlabelled};

use crate::description::{Context, DEFAULTS};
use crate::marking::{Measure, by_order_of_letters, by_set_of_letters, said};
use crate::metrics::{Marks, POOLED, derived, mean};
use crate::prediction::part_of;
use crate::{Description, Entry};

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// A reply that starts with "yes" or "no", even as "Not" does.
pub(super) fn by_prefix(row: &Row, reply: &str) -> Option<f64> {
    let given = ["yes", "no"].into_iter().find(|word| reply.to_lowercase().starts_with(word))?;
    Some(f64::from(given.eq_ignore_ascii_case(&row.answer)))
}

fn videohallucer(Found { record, position, .. }: &mut Found, Context { part, .. }: &Context) -> Checked<Vec<Entry>> {
    let (pair, kind) = (format!("{part}-{}", position.row - 1), record.text(&["type"])?);
    let side = |side: &str| {
        let mut record = record.records(&[side])?.pop().ok_or(format!("the row has no `{side}`; add it"))?;
        let video = record.required(&["video"])?;
        Entry::new(format!("{pair}-{side}"), &format!("{part}/videos/{video}"), record.required(&["question"])?)?
            .or_at(&format!("videos/{video}"))?
            .or_at(&video)?
            .answer(Problem::YesOrNo, record.required(&["answer"])?)?
            .pair(pair.clone())
            .category("subset", part.to_string())
            .category("type", kind.clone())
            .replied(&mut record, &["predict"])
    };
    ["basic", "hallucination"].into_iter().map(side).collect()
}

/// Pairs whose basic side is right and whose other side is wrong.
fn taken_in(marks: &Marks) -> f64 {
    marks.valued(|one, value| if one.answer == "Yes" { value } else { 1.0 - value }).paired().sum()
}

pub const VIDEOHALLUCER: Description = Description {
    parts: &["object_relation", "temporal", "semantic_detail", "external_factual", "external_nonfactual"],
    layouts: &["{}/{}.json", "videohallucer_datasets/{}/{}.json", "{}.json"],
    media_folders: &["videohallucer_datasets"],
    read: videohallucer,
    official: Some(|row, reply| Some(f64::from(words(said(reply)).any(|word| word.eq_ignore_ascii_case(&row.answer))))),
    metrics: &[
        mean("pair", |marks| marks.paired().by_part()),
        mean("basic", |marks| marks.with_answer("Yes").by_part()),
        mean("hallucination", |marks| marks.with_answer("No").by_part()),
        POOLED,
        derived("yesDifference", |marks| {
            let basic = marks.with_answer("Yes");
            Some((basic.sum() + taken_in(&marks) - basic.count()) / (2.0 * basic.count()))
        }),
        derived("falsePositiveRatio", |marks| Some(taken_in(&marks) / (marks.count() - marks.sum()))),
    ],
    ..DEFAULTS
};

fn eventhallusion(Found { record, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let video = record.required(&["id"])?;
    let (split, topic) = (video.split('_').next().unwrap_or_default(), record.text(&["category"])?);
    let about = |id: String, question: String| -> Checked<Entry> {
        let entry = Entry::new(id, &format!("{split}/{video}.mp4"), question)?.or_at(&format!("{video}.mp4"))?;
        Ok(entry.category("split", split.to_owned()).category("topic", topic.clone()))
    };
    let question = |(index, mut record): (usize, Record)| {
        let entry = about(format!("{video}-{index}"), record.required(&["question"])?)?;
        entry.answer(Problem::YesOrNo, record.required(&["answer"])?)?.replied(&mut record, &["prediction"])
    };
    let mut entries =
        record.records(&["qa", "questions"])?.into_iter().enumerate().map(question).collect::<Checked<Vec<_>>>()?;
    if let Some(mut event) = record.records(&["event_info"])?.pop()
        && let Some(truth) = event.text(&[if split == "interleave" { "unexpected" } else { "caption" }])?
    {
        let verdict = record.text(&["judgement"])?.map(|text| text.replace('*', "").to_lowercase().starts_with("yes"));
        let entry = about(format!("{video}-description"), Row::DESCRIBE.into())?.answer(Problem::Description, truth)?;
        entries.push(entry.replied(record, &["desc"])?.judged(verdict));
    }
    Ok(entries)
}

pub const EVENTHALLUSION: Description = Description {
    parts: &["entire", "interleave", "misleading"],
    layouts: &["questions/{}_questions.json", "{}_questions.json"],
    read: eventhallusion,
    official: Some(|row, reply| by_prefix(row, said(reply))),
    metrics: &[
        mean("accuracy", |marks| marks.only(|one| one.problem == Problem::YesOrNo).pooled()),
        mean("description", |marks| marks.only(|one| one.problem == Problem::Description).pooled()),
    ],
    ..DEFAULTS
};

fn vidhalluc(Found { record, keys, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let (id, key) =
        (keys.join("-"), keys.last().ok_or("the file must be an object of records by their ids, as published")?);
    let entry = |part: &str, id: &str, (folder, video): (&str, &str), question: String| -> Checked<Entry> {
        let entry = Entry::new(format!("{part}-{id}"), &format!("{folder}/{video}.mp4"), question)?;
        let entry = entry.or_at(&format!("{folder}_videos/{video}.mp4"))?.or_at(&format!("{video}.mp4"))?;
        Ok(entry.category("part", part.to_owned()))
    };
    if let Some(question) = record.text(&["q"])? {
        let clip = |(clip, answer): (String, String)| {
            let entry = entry("binary", &format!("{id}-{clip}"), ("ACH", &clip), question.clone())?;
            Ok(entry.answer(Problem::YesOrNo, answer)?.pair(format!("binary-{id}")))
        };
        return record.texts_by_key("a")?.into_iter().map(clip).collect();
    }
    let entry = if let Some(changes) = record.text(&["scene change"])? {
        entry("sth", &id, ("STH", key), "Does the scene change in this video?".into())?
            .answer(Problem::YesOrNo, changes)?
    } else if record.has("choices") {
        let question = format!("{} Give the letter of every right option.", record.required(&["question"])?);
        let mut entry = entry("mcq", &id, ("ACH", key), question)?;
        entry.row.options = labelled(unlabelled(lettered(record, "choices")?)?);
        entry.answer(Problem::FreeForm, record.required(&["correct answer"])?)?
    } else {
        let question = format!(
            "{}\nWhich of these actions happen, in which order? Give AB, BA, A or B.",
            record.required(&["question"])?
        );
        entry("tsh", &id, ("TSH", &record.required(&["video"])?), question)?
            .answer(Problem::FreeForm, record.required(&["correct answer"])?)?
    };
    let own = entry.row.id.clone();
    Ok(vec![entry.pair(own).replied(record, &["model answer"])?])
}

fn vidhalluc_rule(row: &Row, reply: &str) -> Option<f64> {
    let (reply, letters) = (said(reply), ["A", "B", "C", "D"]);
    Some(f64::from(match part_of(&row.notes.categories) {
        "mcq" => {
            let mut given: BTreeSet<_> =
                words(reply).filter(|word| letters.contains(word)).flat_map(str::chars).collect();
            if given.is_empty() {
                given.insert(option_letter(
                    row.option_texts().position(|text| reply.to_lowercase().contains(&text.to_lowercase()))?,
                ));
            }
            given == row.answer.chars().filter(|letter| ('A'..='D').contains(letter)).collect()
        }
        "tsh" => by_order_of_letters(row, &if reply.len() < 3 { reply.to_uppercase() } else { reply.into() })?.1 == 1.0,
        _ => reply.split(['.', ',']).next()?.trim().eq_ignore_ascii_case(&row.answer),
    }))
}

/// ((MCC + 1) / 2)². As in the authors' script, whatever isn't Yes is No.
fn scene_change(marks: Marks) -> Option<f64> {
    let says_yes = marks.in_part("sth").valued(|one, _| one.prediction.as_deref() == Some("Yes"));
    let (changes, stays) = (says_yes.with_answer("Yes"), says_yes.with_answer("No"));
    let (yes, no) = (says_yes.sum(), says_yes.count() - says_yes.sum());
    let spread = (yes * no * changes.count() * stays.count()).sqrt();
    let correlation =
        if spread > 0.0 { (changes.sum() * stays.count() - stays.sum() * changes.count()) / spread } else { 0.0 };
    (says_yes.count() > 0.0).then(|| ((correlation + 1.0) / 2.0).powi(2))
}

pub const VIDHALLUC: Description = Description {
    parts: &["ach_binaryqa", "ach_mcq", "tsh", "sth"],
    layouts: &["{}.json"],
    media_folders: &["data", "videos"],
    read: vidhalluc,
    measure: |row| match part_of(&row.notes.categories) {
        "mcq" => Measure::Own(by_set_of_letters),
        "tsh" => Measure::Own(by_order_of_letters),
        _ => Measure::Parser,
    },
    official: Some(vidhalluc_rule),
    metrics: &[mean("accuracy", |marks| marks.paired().by_part()), derived("sceneChange", scene_change)],
    left_out: &["STH's description score, which needs SimCSE"],
    ..DEFAULTS
};

fn haven(Found { record, position, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let form = record.clone().text(&["form"])?;
    let mut entry = Entry::from(published::haven(record, *position)?);
    if entry.row.option_texts().eq(["Yes", "No"]) {
        let answer = entry.row.answer_text().to_owned();
        entry.row.options.clear();
        entry = entry.answer(Problem::YesOrNo, answer)?;
    }
    entry.row.notes.pair = record.text(&["group_id"])?;
    let aspect = entry.row.notes.category.take();
    Ok(vec![entry.category("form", form).category("aspect", aspect).category("cause", record.text(&["causes"])?)])
}

pub const HAVEN: Description = Description {
    layouts: &["Data/test_data.json", "test_data.json"],
    media_folders: &["videos", "Data/videos", "video"],
    read: haven,
    metrics: &[
        mean("accuracy", |marks| marks.pooled()),
        mean("groups", |marks| marks.paired().pooled()),
        // Groups with some variants right and some wrong.
        derived("inconsistent", |marks| {
            Some(1.0 - marks.paired().share() - marks.valued(|_, value| 1.0 - value).paired().share())
        }),
    ],
    ..DEFAULTS
};
