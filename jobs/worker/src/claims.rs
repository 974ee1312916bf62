//! What each owner's latest job refers to, recorded in storage because laptops and other clusters share it.

use std::collections::BTreeSet;

use reelproof_spec::{Outcome, Owner, Result};
use reelproof_store::digest;
use serde::{Deserialize, Serialize};

use crate::evaluation;
use crate::pins::Pins;
use crate::stages::Stage;

pub const FOLDER: &str = "claims";
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub owner: String,
    /// Paths in storage, or references that end in one.
    uses: BTreeSet<String>,
}

/// Without an `outcome`, this is the job's first claim. It is made before the job looks for its output, so that
/// clean-up either sees the claim or has already withdrawn the output; and it replaces those of the owner's other jobs.
pub fn claim(stage: &Stage, pins: &Pins, outcome: Option<&Outcome>) -> Result<()> {
    let (Some(Owner { name, id, mentions }), key) = (stage.owner, pins.key(stage.spec)) else { return Ok(()) };
    let (mut uses, baseline) = (mentions.clone(), evaluation::baseline_job(stage.spec, pins));
    stage.spec.clone().for_each_reference(|reference| uses.extend([reference.0.clone()]));
    for model in pins.models(stage.spec) {
        uses.extend(model.uses());
    }
    uses.extend(pins.data.iter().map(|pin| pin.files.uri.0.clone()));
    let keys =
        [key.clone(), pins.journal_key(stage.spec)].into_iter().chain(baseline.map(|(spec, pins)| pins.key(&spec)));
    let folders: &[&str] = match outcome {
        Some(Outcome::Finished { output } | Outcome::Rejected { output, .. }) => {
            uses.insert(output.clone());
            &["outputs", "checkpoints"]
        }
        Some(Outcome::Prepared { pins }) => {
            uses.insert(format!("pins/{pins}"));
            &["outputs", "checkpoints", "journals"]
        }
        _ => &["outputs", "checkpoints", "journals"],
    };
    uses.extend(keys.flat_map(|key| folders.iter().map(move |folder| format!("{folder}/{key}"))));

    let (folder, file) =
        (stage.storage.join(&format!("{FOLDER}/{}", digest(format!("{name} {id}")))), format!("{key}.json"));
    folder.join(&file).replace_document(VERSION, &Claim { owner: name.clone(), uses })?;
    let replaced = if outcome.is_none() { folder.list_finished()? } else { Vec::new() };
    replaced.iter().filter(|&other| *other != file).try_for_each(|other| folder.join(other).delete())
}
