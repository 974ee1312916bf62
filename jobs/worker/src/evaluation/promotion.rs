//! Keeps the best model so far, merged and with its report, in a folder of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use reelproof_report::{Evaluation, PAGE_FILE, PREDICTIONS_FILE, REPORT_FILE};
use reelproof_spec::{Metrics, Promote, Reason, Reference, Result};
use reelproof_store::digest;
use serde::{Deserialize, Serialize};

use crate::checkpoint::{BEST, Origin};
use crate::stages::Stage;
use crate::{ModelPin, export_model};

const FILE: &str = "promotion.json";
const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Promotion {
    /// False while the files are being replaced.
    complete: bool,
    metric: String,
    value: f64,
    /// A hash of the protocols of all its scores.
    conditions: String,
    model: String,
    model_hash: String,
    /// The evaluation's.
    output: String,
    origin: Option<Origin>,
    /// All that promotions have written here, and may therefore delete.
    files: BTreeSet<String>,
}

fn conditions(evaluation: &Evaluation) -> Result<String> {
    Ok(digest(String::from_iter(evaluation.cells()?.iter().map(|cell| cell.conditions_hash()))))
}

/// What is in the folder, if this evaluation may replace it.
pub fn standing(stage: &Stage, Promote { metric, to }: &Promote, evaluation: &Evaluation) -> Result<Option<Promotion>> {
    let (folder, refuse) = (stage.access.open(to)?, |problem: &str| {
        Err(Reason::InvalidSpec.because(format!("promote.to: {to} {problem}; name a new folder, or empty it")))
    });
    match folder.join(FILE).read_document::<Promotion>(VERSION)? {
        None if folder.stat()?.is_some() || !folder.list_finished()?.is_empty() => refuse("holds other files"),
        Some(best) if best.metric != *metric || best.conditions != conditions(evaluation)? => {
            refuse("holds a model that was chosen by another metric, benchmark or protocol")
        }
        standing => Ok(standing),
    }
}

/// Returns whether the folder now holds this model.
pub fn promote(
    stage: &Stage,
    promote: &Promote,
    model: &ModelPin,
    (output, evaluation): (&str, &Evaluation),
    metrics: &Metrics,
) -> Result<bool> {
    let Some(&value) = metrics.get(&promote.metric) else { return Ok(false) };
    // One that was cut off is finished by the same model, or replaced by any.
    let stays = |best: &Promotion| best.complete && value <= best.value;
    if let Some(best) = standing(stage, promote, evaluation)?.filter(stays) {
        return Ok(best.model_hash == model.id());
    }
    let (access, draft) = (&stage.access, tempfile::tempdir()?);
    export_model(draft.path(), model, &model.fetch_through(access, stage.mirrors(), &[])?, None)?;
    for name in [REPORT_FILE, PAGE_FILE, PREDICTIONS_FILE] {
        std::fs::write(draft.path().join(name), access.open(&Reference::from(output))?.join(name).read(None)?)?;
    }
    // An evaluation that overlaps this one may have promoted a better model meanwhile.
    let old = standing(stage, promote, evaluation)?;
    if old.as_ref().is_some_and(stays) {
        return Ok(false);
    }
    let (folder, owner) = (access.open(&promote.to)?, format!("{BEST}{}", digest(&promote.to.0)));
    let names = draft.path().read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let (files, old_files) =
        (names.collect::<Result<BTreeSet<_>>>()?, old.as_ref().map(|old| old.files.clone()).unwrap_or_default());
    let promotion = Promotion {
        complete: false,
        metric: promote.metric.clone(),
        value,
        conditions: conditions(evaluation)?,
        model: model.uri().0.clone(),
        model_hash: model.id(),
        output: output.into(),
        origin: model.origin.clone(),
        files: &files | &old_files,
    };
    folder.join(FILE).replace_document(VERSION, &promotion)?;
    // Without its config.json nothing loads the folder, so no one gets half of each model.
    let config = "config.json";
    folder.join(config).delete()?;
    old_files.difference(&files).filter(|name| !name.contains('/')).try_for_each(|name| folder.join(name).delete())?;
    let in_order = files.iter().map(String::as_str).filter(|&name| name != config).chain([config]);
    in_order.into_iter().try_for_each(|name| folder.join(name).upload(&draft.path().join(name)))?;
    old.iter().flat_map(|old| &old.origin).try_for_each(|origin| origin.release(access, &owner))?;
    model.origin.iter().try_for_each(|origin| origin.hold(access, &owner, Duration::MAX))?;
    folder.join(FILE).replace_document(VERSION, &Promotion { complete: true, files, ..promotion }).map(|()| true)
}
