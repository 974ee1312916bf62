//! Benchmarks of understanding and reasoning.

use reelproof_data::{Checked, Found, Problem, inline_options, lettered, option_letter};

use crate::description::{Context, DEFAULTS};
use crate::marking::{Measure, by_equality, by_overlap, numbers_in};
use crate::{Description, Entry};

/// A record is a question; or, in the authors' file of results, a video with its questions.
fn video_mme(Found { record, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let video = record.required(&["videoid", "video_id"])?;
    let (duration, domain) = (record.text(&["duration"])?, record.text(&["domain"])?);
    let questions = if record.has("questions") { record.records(&["questions"])? } else { vec![record.clone()] };
    let entry = |mut record: reelproof_data::Record| {
        Entry::new(record.required(&["question_id"])?, &video, record.required(&["question"])?)?
            .choice(record.list("options")?, record.required(&["answer"])?)?
            .category("duration", duration.clone())
            .category("domain", domain.clone())
            .category("task", record.text(&["task_type"])?)
            .replied(&mut record, &["response"])
    };
    questions.into_iter().map(entry).collect()
}

pub const VIDEO_MME: Description = Description {
    layouts: &["videomme/test-*.parquet", "test-*.parquet", "eval_videomme.json"],
    media_folders: &["data", "videos", "video"],
    read: video_mme,
    ..DEFAULTS
};

fn videommmu(Found { record, keys, .. }: &mut Found, context: &Context) -> Checked<Vec<Entry>> {
    let (video, track) = (record.required(&["id"])?, keys.first().map_or(context.part, String::as_str).to_lowercase());
    // Each video ends on the figure of its Adaptation question.
    let question = match record.required(&["question"])? {
        question if track == "adaptation" => format!("{question}\nThe question's image is at the end of the video."),
        question => format!("{question}\nIgnore the quiz in the video's last frame."),
    };
    let subject = video.split_once('_').and_then(|(_, rest)| Some(rest.rsplit_once('_')?.0.to_owned()));
    let options = if record.text(&["question_type"])?.as_deref() == Some("open") {
        Vec::new()
    } else {
        record.list("options")?
    };
    let entry = Entry::new(format!("{track}-{video}"), &format!("{video}.mp4"), question)?
        .choice(options, record.required(&["answer"])?)?;
    Ok(vec![entry.category("track", track).category("subject", subject)])
}

pub const VIDEOMMMU: Description = Description {
    parts: &["perception", "comprehension", "adaptation"],
    layouts: &["data/{}_video.json", "{}_video.json", "{^}/test-*.parquet", "eval_videommmu.json"],
    media_folders: &["Art", "Business", "Engineering", "Humanities", "Medicine", "Science", "videos"],
    read: videommmu,
    measure: |row| if row.problem == Problem::FreeForm { Measure::Own(by_equality) } else { Measure::Parser },
    ..DEFAULTS
};

fn mmvu(Found { record, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let video = record.required(&["video_path", "video"])?;
    let subject = record.records(&["metadata"])?.pop().map(|mut about| about.text(&["subject"])).transpose()?;
    let entry = Entry::new(
        record.required(&["id"])?,
        video.rsplit("videos/").next().unwrap_or(&video),
        record.required(&["question"])?,
    )?
    .choice(lettered(record, "choices")?, record.required(&["answer"])?)?
    .category("type", record.required(&["question_type"])?)
    .category("subject", subject.flatten());
    Ok(vec![entry.replied(record, &["response"])?])
}

pub const MMVU: Description =
    Description { layouts: &["validation.json", "data/validation.json", "eval_mmvu.json"], read: mmvu, ..DEFAULTS };

fn video_holmes(Found { record, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let video = record.required(&["video id"])?;
    let entry =
        Entry::new(format!("{video}-{}", record.required(&["question id"])?), &video, record.required(&["question"])?)?
            .choice(lettered(record, "options")?, record.required(&["answer"])?)?;
    Ok(vec![entry.category("type", record.text(&["question type"])?)])
}

pub const VIDEO_HOLMES: Description = Description {
    layouts: &["test_Video-Holmes.json", "Benchmark/test_Video-Holmes.json", "*.json"],
    media_folders: &["videos_cropped", "videos", "Benchmark/videos_cropped", "Benchmark/videos"],
    read: video_holmes,
    official: Some(|row, reply| {
        let block = reply.rsplit_once("</answer>").and_then(|(before, _)| before.rsplit_once("<answer>"));
        let letter =
            (0..6).map(option_letter).find(|&letter| block.map_or(reply, |(_, block)| block).contains(letter))?;
        Some(f64::from(row.answer.starts_with(letter)))
    }),
    ..DEFAULTS
};

fn vcr_bench(Found { record, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let (question, options) = (record.required(&["question"])?, lettered(record, "choices")?);
    // The question's text repeats the options.
    let repeated = options.first().and_then(|first| question.find(&format!("A. {first}")));
    let answer = match record.take(&["answer"]).ok_or("the row has no `answer`; add it")? {
        (_, serde_json::Value::String(text)) => text.trim().into(),
        (_, other) => other.to_string(),
    };
    let question = question[..repeated.unwrap_or(question.len())].trim().into();
    let entry =
        Entry::new(record.required(&["id"])?, &record.required(&["video_path"])?, question)?.choice(options, answer)?;
    let entry = entry.category("dimension", record.text(&["dimension"])?).replied(record, &["response"])?;
    Ok(vec![entry.judged(record.flag("answer_scoring").unwrap_or_default())])
}

pub const VCR_BENCH: Description = Description {
    layouts: &["v1/meta_info_video.json", "meta_info_video.json", "input.json"],
    media_folders: &["v1", "v1/videos"],
    read: vcr_bench,
    measure: |row| match row.answer.starts_with('[') && !row.answer.contains(char::is_alphabetic) {
        true if matches!(numbers_in(&row.answer).len(), 2 | 4) => Measure::Own(by_overlap),
        _ => (DEFAULTS.measure)(row),
    },
    left_out: &["the CoT score, from judged steps of reasoning"],
    ..DEFAULTS
};

fn video_tt(Found { record, position, .. }: &mut Found, _: &Context) -> Checked<Vec<Entry>> {
    let (video, asked) = (record.required(&["video_id"])?, record.required(&["question"])?);
    let (question, options) =
        inline_options(&format!("{asked}\n{}", record.text(&["question_prompt"])?.unwrap_or_default()));
    let id = record.text(&["qid"])?.unwrap_or_else(|| format!("{video}-{}", position.row));
    let (kind, answer) =
        (if options.is_empty() { "open-ended" } else { "multiple-choice" }, record.required(&["answer"])?);
    let entry = Entry::new(id, &video, question)?.choice(options, answer)?.category("type", kind.to_owned());
    Ok(vec![entry.category("capability", record.text(&["capability"])?)])
}

pub const VIDEO_TT: Description = Description {
    layouts: &["data/test_mc_new-*.parquet", "test_mc_new*.parquet", "test_mc_new.json"],
    media_folders: &["Benchmark-AllVideos-LQ", "videos"],
    read: video_tt,
    ..DEFAULTS
};
