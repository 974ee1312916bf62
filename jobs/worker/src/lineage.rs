//! What a model was made from: `lineage.json` for programs, and a model card for people.

use std::path::Path;

use reelproof_feed::ModelFiles;
use reelproof_model::PeftConfig;
use reelproof_spec::{JobSpec, Reason, Result, Video};
use reelproof_store::{digest_files, parse_stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ModelPin;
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

fn read(folder: &Path) -> Result<Option<Lineage>> {
    let path = folder.join(FILE);
    path.exists().then(|| parse_stored(FILE, &std::fs::read(path)?, VERSION)).transpose()
}

/// The frames of the last job that trained a model.
pub fn trained_video(file: &[u8]) -> Result<Option<Video>> {
    let lineage: Lineage = parse_stored(FILE, file, VERSION)?;
    Ok(lineage.jobs.last().and_then(|job| Video::deserialize(&job.recipe["video"]).ok()))
}

fn weights_hash(folder: &Path) -> Result<String> {
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.extension().is_some_and(|ending| ending == "safetensors"));
    files.sort();
    Ok(digest_files(&files)?)
}

/// Others' models have no lineage, and nothing to be checked against.
pub fn check_weights(folder: &Path) -> Result<()> {
    match read(folder)? {
        Some(lineage) if lineage.weights_hash != weights_hash(folder)? => Err(Reason::StorageDamaged.because(format!(
            "the weights don't match the hash in {FILE}; restore them, or delete that file if they were changed on purpose"
        ))),
        _ => Ok(()),
    }
}

fn earlier_jobs(start: &ModelFiles) -> Result<Vec<Job>> {
    Ok(read(start.adapter.as_ref().unwrap_or(&start.base))?.map(|lineage| lineage.jobs).unwrap_or_default())
}

pub fn write(output: &Path, spec: &JobSpec, pins: &Pins, (pin, start): (&ModelPin, &ModelFiles)) -> Result<()> {
    let mut jobs = earlier_jobs(start)?;
    jobs.push(Job {
        kind: spec.work.kind().into(),
        key: pins.key(spec),
        model: pin.uri().0.clone(),
        data: pins.data.iter().map(|pin| pin.uri.0.clone()).collect(),
        recipe: pins.recipe(spec),
    });
    write_both(output, start, jobs)
}

/// For the same model in another form.
pub fn copy_lineage(output: &Path, original: &ModelFiles) -> Result<()> {
    Some(earlier_jobs(original)?)
        .filter(|jobs| !jobs.is_empty())
        .map_or(Ok(()), |jobs| write_both(output, original, jobs))
}

fn write_both(output: &Path, start: &ModelFiles, jobs: Vec<Job>) -> Result<()> {
    std::fs::write(
        output.join("README.md"),
        card(&start.base_name.name, output.join(PeftConfig::FILE).exists(), &jobs),
    )?;
    let lineage = Lineage { version: VERSION, weights_hash: weights_hash(output)?, jobs };
    Ok(std::fs::write(output.join(FILE), format!("{:#}\n", json!(lineage)))?)
}

fn card(base: &str, is_adapter: bool, jobs: &[Job]) -> String {
    // Indented JSON is a code block whatever users' names hold.
    let section = |(job, number): (&Job, usize)| {
        let details = format!("{:#}", json!({"from": job.model, "data": job.data, "settings": job.recipe}));
        format!("\n## {number}. {}\n\n    {}\n", job.kind, details.replace('\n', "\n    "))
    };
    let sections: String = jobs.iter().zip(1..).map(section).collect();
    let (library, title, call) = match is_adapter {
        true => ("peft", "LoRA adapter", "`PeftModel.from_pretrained(base_model, folder)`"),
        false => ("transformers", "Fine-tuned model", "its class's `from_pretrained(folder)`"),
    };
    format!(
        "---\nlibrary_name: {library}\nbase_model: {}\ntags: [reelproof]\n---\n\n# {title}\n\n\
         Trained with reelproof {} by the jobs below, in order. It includes the work of all of them. \
         Load it with {call}.\n{sections}",
        json!(base),
        env!("CARGO_PKG_VERSION"),
    )
}
