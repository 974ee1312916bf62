//! An evaluation's three files.

use reelproof_feed::{Example, Media};
use reelproof_media::{FrameCount, Spacing, data_uri};
use reelproof_report::{Beside, Evaluation, PAGE_FILE, PREDICTIONS_FILE, REPORT_FILE, REPORT_VERSION, Report};
use reelproof_spec::{Progress, Reason, Result, Summary};
use reelproof_store::Place;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::stages::Stage;

const FRAMES_SHOWN: usize = 6;
const THUMBNAIL_PIXELS: u32 = 224 * 126;
const THUMBNAIL_QUALITY: u8 = 70;

/// Of one of our own JSON Lines files.
pub fn read_lines<T: DeserializeOwned>(file: &Place) -> Result<Vec<T>> {
    let lines = serde_json::Deserializer::from_slice(&file.read(None)?).into_iter().collect::<Result<_, _>>();
    lines.map_err(|error| {
        Reason::InvalidData.because(format!("{}: {error}; name an output as reelproof wrote it", file.uri()))
    })
}

/// `output` is the folder, or one of its files.
pub fn read_evaluation(output: &Place) -> Result<Evaluation> {
    let folder = if output.stat()?.is_some() { output.parent() } else { output.clone() };
    let predictions = read_lines(&folder.join(PREDICTIONS_FILE))?;
    let absent =
        || Reason::InputNotFound.because(format!("{} has no {REPORT_FILE}; name an evaluation's output", folder.uri()));
    Ok(Evaluation { setup: folder.join(REPORT_FILE).read_document(REPORT_VERSION)?.ok_or_else(absent)?, predictions })
}

/// A clip that can't be read has none.
fn thumbnails(media: &Media) -> Vec<String> {
    let frames = media.read_count(FrameCount::Exactly(FRAMES_SHOWN), Spacing::Middles).map(|clip| clip.frames);
    frames
        .unwrap_or_default()
        .iter()
        .filter_map(|frame| data_uri(frame, THUMBNAIL_PIXELS, THUMBNAIL_QUALITY).ok())
        .collect()
}

pub fn publish(
    stage: &Stage,
    key: &str,
    evaluation: &Evaluation,
    beside: &Beside,
    examples: &[Example],
) -> Result<Summary> {
    let (folder, report) = (tempfile::tempdir()?, Report::new(evaluation, beside)?);
    let frames = |benchmark: usize, place: usize| {
        let example = examples.iter().filter(|example| example.entry == benchmark).nth(place);
        example.and_then(|example| example.media.as_ref()).map(thumbnails).unwrap_or_default()
    };
    let lines = evaluation.predictions.iter().map(|one| serde_json::to_string(one).map(|line| line + "\n"));
    std::fs::write(
        folder.path().join(PREDICTIONS_FILE),
        lines.collect::<Result<String, _>>().map_err(std::io::Error::from)?,
    )?;
    std::fs::write(folder.path().join(REPORT_FILE), format!("{:#}\n", json!(report)))?;
    std::fs::write(folder.path().join(PAGE_FILE), report.page(&frames)?)?;
    let total = evaluation.predictions.len() as u64;
    let status = reelproof_spec::Report {
        progress: Progress { step: total, total, seconds_left: None },
        metrics: report.metrics(),
        regression: report.regression(),
        model: Some(report.protocol.model.clone()),
        no_learning_signal: false,
    };
    stage.publish(key, folder.path(), Some(&status))
}
