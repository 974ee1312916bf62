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

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    kind: String,
    key: String,
    model: String,
    data: Vec<String>,
    recipe: Value,
    /// For a model from a checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
}

impl Job {
    pub fn new(spec: &JobSpec, pins: &Pins, start: &ModelPin) -> Self {
        let (kind, data) = (spec.work.kind().into(), pins.data.iter().map(|pin| pin.files.uri.0.clone()).collect());
        Self { kind, key: pins.key(spec), model: start.uri().0.clone(), data, recipe: pins.recipe(spec), step: None }
    }

    pub fn video(&self) -> Option<Video> {
        Video::deserialize(&self.recipe["video"]).ok()
    }
}

fn read(folder: &Path) -> Result<Option<Lineage>> {
    let path = folder.join(FILE);
    path.exists().then(|| parse_stored(FILE, &std::fs::read(path)?, VERSION)).transpose()
}

/// The frames of the last job that trained a model.
pub fn trained_video(file: &[u8]) -> Result<Option<Video>> {
    let lineage: Lineage = parse_stored(FILE, file, VERSION)?;
    Ok(lineage.jobs.last().and_then(Job::video))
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

pub fn write(output: &Path, start: &ModelFiles, job: Job) -> Result<()> {
    write_both(output, start, [earlier_jobs(start)?, vec![job]].concat())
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
        let stopped = job.step.map(|step| format!(", to step {step}")).unwrap_or_default();
        format!("\n## {number}. {}{stopped}\n\n    {}\n", job.kind, details.replace('\n', "\n    "))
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
