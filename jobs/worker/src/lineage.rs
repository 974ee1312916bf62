//! What an adapter was made from: `lineage.json` for programs, and a model card for people.

use std::path::Path;

use reelproof_feed::ModelFiles;
use reelproof_model::PeftConfig;
use reelproof_spec::{JobSpec, Reason, Result};
use reelproof_store::{digest, parse_stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::pins::Pins;

pub const FILE: &str = "lineage.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lineage {
    version: u32,
    weights_hash: String,
    /// From the first job to the one that wrote this file.
    jobs: Vec<Job>,
}

#[derive(Serialize, Deserialize)]
struct Job {
    kind: String,
    key: String,
    model: String,
    data: Vec<String>,
    recipe: Value,
}

fn read(adapter: &Path) -> Result<Option<Lineage>> {
    let path = adapter.join(FILE);
    path.exists().then(|| parse_stored(FILE, &std::fs::read(path)?, VERSION)).transpose()
}

fn weights_hash(adapter: &Path) -> Result<String> {
    Ok(digest(std::fs::read(adapter.join(PeftConfig::WEIGHTS_FILE))?))
}

/// Others' adapters have no lineage, and nothing to be checked against.
pub fn check_weights(adapter: &Path) -> Result<()> {
    match read(adapter)? {
        Some(lineage) if lineage.weights_hash != weights_hash(adapter)? => Err(Reason::StorageDamaged.because(format!(
            "the adapter's weights don't match the hash in {FILE}; restore them, or delete that file if they were changed on purpose"
        ))),
        _ => Ok(()),
    }
}

pub fn write(output: &Path, spec: &JobSpec, pins: &Pins, start: &ModelFiles) -> Result<()> {
    let earlier = start.adapter.as_deref().map(read).transpose()?.flatten();
    let mut jobs = earlier.map(|lineage| lineage.jobs).unwrap_or_default();
    jobs.push(Job {
        kind: spec.work.kind().into(),
        key: pins.key(spec),
        model: pins.model.uri().0.clone(),
        data: pins.data.iter().map(|pin| pin.uri.0.clone()).collect(),
        recipe: pins.recipe(spec),
    });
    std::fs::write(output.join("README.md"), card(&start.base_name.name, &jobs))?;
    let lineage = Lineage { version: VERSION, weights_hash: weights_hash(output)?, jobs };
    Ok(std::fs::write(output.join(FILE), format!("{:#}\n", json!(lineage)))?)
}

fn card(base: &str, jobs: &[Job]) -> String {
    // Indented JSON is a code block whatever users' names hold.
    let section = |(job, number): (&Job, usize)| {
        let details = format!("{:#}", json!({"from": job.model, "data": job.data, "settings": job.recipe}));
        format!("\n## {number}. {}\n\n    {}\n", job.kind, details.replace('\n', "\n    "))
    };
    let sections: String = jobs.iter().zip(1..).map(section).collect();
    format!(
        "---\nlibrary_name: peft\nbase_model: {}\ntags: [lora, reelproof]\n---\n\n# LoRA adapter\n\n\
         Trained with reelproof {} by the jobs below, in order. It includes the work of all of them. \
         Load it with `PeftModel.from_pretrained(base_model, folder)`.\n{sections}",
        json!(base),
        env!("CARGO_PKG_VERSION"),
    )
}
