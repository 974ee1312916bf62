//! Benchmarks of when things happen, and NExT-QA, which NExT-GQA is built on.

use reelproof_data::{Checked, Found, Problem, Row, Span, published};
use reelproof_scoring::choice_in;

use crate::description::{Context, DEFAULTS};
use crate::marking::Measure;
use crate::metrics::{Marks, mean};
use crate::{Description, Entry, Estimate};

fn with_type(entry: Entry, kind: Option<String>) -> Entry {
    entry.category("group", kind.as_ref().map(|kind| kind.chars().take(1).collect())).category("type", kind)
}

/// The videos are published in VidOR's folders, which a companion names.
fn nextqa(found: &mut Found, context: &Context) -> Checked<Entry> {
    let mut entry = Entry::from(published::nextqa(&mut found.record, found.position)?);
    if let Some(path) = entry.row.media.as_ref().and_then(|video| context.companions[0].get(video)?.as_str()) {
        entry = entry.or_at(path)?;
    }
    let kind = entry.row.notes.category.take();
    Ok(with_type(entry, kind))
}

pub const NEXTQA: Description = Description {
    layouts: &["val.csv", "dataset/nextqa/val.csv"],
    companions: &["map_vid_vidorID.json"],
    media_folders: &["NExTVideo", "videos", "video"],
    read: |found, context| Ok(vec![nextqa(found, context)?]),
    ..DEFAULTS
};

/// The authors' table with its spans in a companion, or VideoChat-R1's records with their own.
fn nextgqa(found: &mut Found, context: &Context) -> Checked<Vec<Entry>> {
    let (mut entry, spans) = match &mut found.record {
        record if record.has("glue") => {
            let entry =
                Entry::new(record.required(&["id"])?, &record.required(&["video"])?, record.required(&["question"])?)?;
            let entry = entry.choice(record.list("options")?, record.required(&["answer"])?)?;
            (with_type(entry, record.text(&["type"])?), record.take(&["glue"]).map(|(_, spans)| spans))
        }
        _ => {
            let entry = nextqa(found, context)?;
            let (video, question) = entry.row.id.rsplit_once('_').unwrap_or_default();
            let spans = context.companions[1].get(video).map(|video| video["location"][question].clone());
            (entry, spans)
        }
    };
    let spans: Option<Vec<Span>> = spans.and_then(|spans| serde_json::from_value(spans).ok());
    entry.row.spans =
        spans.ok_or("the question has no spans; put the split's file, such as gsub_test.json, beside this one")?;
    entry.row.problem = Problem::GroundedChoice;
    Ok(vec![entry])
}

fn by_letter(row: &Row, answer: &str) -> crate::marking::Marks {
    let letter = choice_in(answer.split("<glue>").next()?.trim(), row)?.to_string();
    let right = letter == row.answer;
    Some((letter, f64::from(right)))
}

const IOU: usize = 0;
const IOP: usize = 1;

fn overlap<'a>(marks: &Marks<'a>, kind: usize) -> Marks<'a> {
    marks.valued(|one, _| one.overlap.unwrap_or_default()[kind])
}

fn reaching(marks: &Marks, kind: usize, least: f64) -> Option<Estimate> {
    overlap(marks, kind).valued(|_, value| value >= least).pooled()
}

pub const NEXTGQA: Description = Description {
    layouts: &["test.csv", "datasets/nextgqa/test.csv"],
    companions: &["map_vid_vidorID.json", "gsub_{}.json"],
    read: nextgqa,
    measure: |_| Measure::Own(by_letter),
    metrics: &[
        mean("groundedAccuracy", |marks| {
            marks.valued(|one, right| right == 1.0 && one.overlap.unwrap_or_default()[IOP] >= 0.5).pooled()
        }),
        mean("accuracy", |marks| marks.pooled()),
        mean("meanIou", |marks| overlap(&marks, IOU).pooled()),
        mean("iou30", |marks| reaching(&marks, IOU, 0.3)),
        mean("iou50", |marks| reaching(&marks, IOU, 0.5)),
        mean("meanIop", |marks| overlap(&marks, IOP).pooled()),
        mean("iop30", |marks| reaching(&marks, IOP, 0.3)),
        mean("iop50", |marks| reaching(&marks, IOP, 0.5)),
    ],
    ..NEXTQA
};

/// TVG-Bench's records, and those of Time-R1's training set, which come with a model's span.
fn tvg_bench(Found { record, position, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let mut row = published::time_r1(record, *position, None)?;
    if row.notes.elsewhere.len() > 1 {
        row.media = Some(row.notes.elsewhere.remove(0));
    }
    let predicted = record.take(&["pred"]).map(|(_, span)| span.to_string());
    let entry = Entry::from(row)
        .category("type", record.text(&["qsemtype"])?)
        .category("source", record.text(&["dataset_name"])?);
    Ok(vec![Entry { reply: predicted.map(Into::into), ..entry }])
}

pub const TVG_BENCH: Description = Description {
    layouts: &["tvgbench.json", "annotations/tvgbench.json", "dataset/timer1/annotations/tvgbench.json"],
    media_folders: &["videos", "dataset/timer1/videos"],
    read: tvg_bench,
    metrics: &[
        mean("meanIou", |marks| marks.pooled()),
        mean("iou30", |marks| marks.valued(|_, iou| iou > 0.3).pooled()),
        mean("iou50", |marks| marks.valued(|_, iou| iou > 0.5).pooled()),
        mean("iou70", |marks| marks.valued(|_, iou| iou > 0.7).pooled()),
    ],
    ..DEFAULTS
};
