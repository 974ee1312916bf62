//! Benchmarks of what is seen, in time and space.

use reelproof_data::{Checked, Found, Problem, Record, inline_options, option_letter, parse_number};

use crate::description::{Context, DEFAULTS};
use crate::marking::{Measure, by_relative_accuracy, relative_accuracy, said};
use crate::metrics::{MEAN_OF_PARTS, Marks, POOLED, mean};
use crate::{Description, Entry, Prediction};

/// A record of MVBench or TVBench, whose answer is its option's text.
fn with_candidates(
    Found { record, position, .. }: &mut Found,
    task: &str,
    folder: &str,
    bounded: bool,
) -> Checked<Entry> {
    let (video, options, answer) =
        (record.required(&["video"])?, record.list("candidates")?, record.required(&["answer"])?);
    let index = options.iter().take(26).position(|option| *option == answer);
    let letter = option_letter(index.ok_or("the `answer` is not one of the `candidates`; correct it")?);
    let entry = Entry::new(
        format!("{task}-{}", position.row - 1),
        &format!("{folder}/{video}"),
        record.required(&["question"])?,
    )?;
    let entry = entry.choice(options, letter.into())?.category("task", task.to_owned());
    if bounded { entry.cropped(record) } else { Ok(entry) }
}

/// The folder of a task's media, and whether its questions are about a part of each video.
fn mvbench_media(task: &str) -> Option<(&'static str, bool)> {
    Some(match task {
        "action_sequence" | "action_prediction" | "object_interaction" => ("star/Charades_v1_480", true),
        "action_localization" => ("sta/sta_video", true),
        "episodic_reasoning" => ("tvqa/frames_fps3_hq", true),
        "object_existence" | "moving_direction" | "moving_count" | "moving_attribute" | "counterfactual_inference" => {
            ("clevrer/video_validation", false)
        }
        "object_shuffle" | "action_count" | "state_change" | "character_order" => ("perception/videos", false),
        "action_antonym" => ("ssv2_video", false),
        "fine_grained_action" => ("Moments_in_Time_Raw/videos", false),
        "unexpected_action" => ("FunQA_test/test", false),
        "scene_transition" => ("scene_qa/video", false),
        "fine_grained_pose" => ("nturgbd", false),
        "egocentric_navigation" => ("vlnqa", false),
        _ => return None,
    })
}

#[rustfmt::skip]
const MVBENCH_TASKS: &[&str] = &[
    "action_antonym", "action_count", "action_localization", "action_prediction", "action_sequence", "character_order",
    "counterfactual_inference", "egocentric_navigation", "episodic_reasoning", "fine_grained_action",
    "fine_grained_pose", "moving_attribute", "moving_count", "moving_direction", "object_existence",
    "object_interaction", "object_shuffle", "scene_transition", "state_change", "unexpected_action",
];

pub const MVBENCH: Description = Description {
    parts: MVBENCH_TASKS,
    layouts: &["json/{}.json", "{}.json"],
    frame_rate: Some(3.0),
    read: |found, Context { part, .. }| {
        let (folder, bounded) = mvbench_media(part)
            .ok_or("the file's name is no MVBench task's; name it as published, such as action_sequence.json")?;
        Ok(vec![with_candidates(found, part, folder, bounded)?])
    },
    metrics: &[MEAN_OF_PARTS, POOLED],
    ..DEFAULTS
};

#[rustfmt::skip]
const TVBENCH_TASKS: &[&str] = &[
    "action_antonym", "action_count", "action_localization", "action_sequence", "egocentric_sequence",
    "moving_direction", "object_count", "object_shuffle", "scene_transition", "unexpected_action",
];

pub const TVBENCH: Description = Description {
    parts: TVBENCH_TASKS,
    frame_rate: None,
    read: |found, Context { part, .. }| {
        Ok(vec![with_candidates(found, part, part, ["action_sequence", "action_localization"].contains(part))?])
    },
    ..MVBENCH
};

fn vinoground(Found { record, .. }: &mut Found, context: &Context) -> Checked<Vec<Entry>> {
    let (index, video) = (record.required(&["idx"])?, record.required(&["video_name"])?);
    let (pair, part) =
        (index.split('_').next().unwrap_or_default(), if video.contains("concated") { "video" } else { "text" });
    let (question, options) = inline_options(&record.required(&["question"])?);
    if options.len() != 2 {
        return Err(
            "the `question` must have its two options on lines of their own, after A. and B.; correct it".into()
        );
    }
    let entry = Entry::new(format!("{part}-{index}"), &video, question)?.choice(options, record.required(&["gt"])?)?;
    let mut about = context.companions[0].get(pair).cloned().map_or_else(|| Record::of_fields([]), Record::of)?;
    let entry = entry.pair(pair.into()).category("part", part.to_owned()).category("major", about.text(&["major"])?);
    let minors = about.text(&["minor"])?.unwrap_or_default();
    let minors = minors.split(';').map(str::trim).filter(|minor| !minor.is_empty());
    Ok(vec![minors.fold(entry, |entry, minor| entry.category("minor", minor.to_owned()))])
}

pub const VINOGROUND: Description = Description {
    parts: &["textscore", "videoscore"],
    layouts: &[
        "vinoground_{}.json",
        "vinoground_videos/vinoground_{}.json|vinoground_videos_concated/vinoground_{}.json",
    ],
    companions: &["vinoground.csv"],
    read: vinoground,
    official: Some(|row, reply| Some(f64::from(said(reply).to_uppercase().starts_with(&row.answer)))),
    metrics: &[
        mean("group", |marks| marks.paired().pooled()),
        mean("text", |marks| marks.in_part("text").paired().pooled()),
        mean("video", |marks| marks.in_part("video").paired().pooled()),
        POOLED,
    ],
    ..DEFAULTS
};

fn vsi_bench(Found { record, position, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let id = record.text(&["id"])?.unwrap_or_else(|| (position.row - 1).to_string());
    let video = format!("{}/{}.mp4", record.required(&["dataset"])?, record.required(&["scene_name"])?);
    let entry =
        Entry::new(id, &video, record.required(&["question"])?)?.category("task", record.required(&["question_type"])?);
    let entry = match (record.list("options")?, record.required(&["ground_truth"])?) {
        (options, answer) if options.is_empty() => entry.answer(Problem::Regression, answer),
        (options, answer) => entry.choice(options, answer),
    };
    Ok(vec![entry?.replied(record, &["prediction"])?])
}

/// Video-R1's variant: strictly below each threshold, in f32 as PyTorch has them.
fn strict_relative_accuracy(one: &Prediction) -> Option<f64> {
    let [given, truth] = [parse_number(one.prediction.as_ref()?)? as f32, parse_number(&one.answer)? as f32];
    let step = (0.95f32 - 0.5) / 9.0;
    let threshold =
        |index: u8| if index < 5 { 0.5 + step * f32::from(index) } else { 0.95 - step * f32::from(9 - index) };
    Some(
        (0..10).filter(|&index| (given - truth).abs() / (truth.abs() + 1e-8) < 1.0 - threshold(index)).count() as f64
            / 10.0,
    )
}

pub const VSI_BENCH: Description = Description {
    layouts: &["test.jsonl", "test-*.parquet", "test_*.parquet", "eval_vsibench*.json"],
    read: vsi_bench,
    measure: |row| {
        if row.problem == Problem::Regression { Measure::Own(by_relative_accuracy) } else { Measure::Parser }
    },
    official: Some(|row, reply| {
        let word = said(reply).split(' ').next()?.trim_end_matches('.');
        Some(match row.problem {
            Problem::Regression => relative_accuracy(word.parse().ok()?, parse_number(&row.answer)?),
            _ => f64::from(word.eq_ignore_ascii_case(&row.answer)),
        })
    }),
    metrics: &[
        // The three levels of direction are one task.
        mean("accuracy", |marks| {
            marks.by(
                |one| if one.part().starts_with("object_rel_direction") { "direction" } else { one.part() },
                Marks::by_part,
            )
        }),
        mean("videoR1", |marks| {
            let is_number = |one: &Prediction| one.problem == Problem::Regression;
            let marks = marks
                .valued(|one, value| if is_number(one) { strict_relative_accuracy(one).unwrap_or(0.0) } else { value });
            marks.by(is_number, Marks::pooled)
        }),
    ],
    ..DEFAULTS
};
