//! A training job's checkpoint as a model.

use std::time::Duration;

use reelproof_feed::ModelFiles;
use reelproof_model::{BaseName, Ops, Precision};
use reelproof_spec::{Reason, Reference, Result, Tuning, Which};
use reelproof_store::{Access, Checkpoints, Commit, Place};
use reelproof_train::{holds_weights, write_snapshot};
use serde::{Deserialize, Serialize};

use crate::{ModelPin, lineage};

const RECORD_FILE: &str = "job.json";
const VERSION: u32 = 1;
/// Stands for the job's output, as a step.
const FINISHED: u64 = u64::MAX;
/// What the names of promotions' holds start with.
pub const BEST: &str = "best-";

/// What is needed beside a job's checkpoints to make models of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub start: ModelPin,
    pub tuning: Tuning,
    pub job: lineage::Job,
    /// Where its output will be committed.
    pub output: Reference,
}

/// Which checkpoint a model is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    place: Reference,
    step: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckpointPin {
    /// Names the step.
    pub uri: Reference,
    pub attempt: String,
    pub record: Record,
}

pub enum Found {
    Output(Reference),
    Checkpoint(Box<CheckpointPin>),
}

fn in_place(place: Place) -> Checkpoints {
    Checkpoints { place, keep: usize::MAX }
}

impl Record {
    pub fn store(&self, checkpoints: &Place) -> Result<()> {
        checkpoints.join(RECORD_FILE).create_document(VERSION, self).map(drop)
    }
}

impl Origin {
    /// The latest checkpoint of a job that has finished is its output.
    pub fn find(access: &Access, place: Reference, which: Which) -> Result<(Self, Found)> {
        let (checkpoints, missing) = (in_place(access.open(&place)?), |problem: &str| {
            Reason::InputNotFound.because(format!("{place} {problem}"))
        });
        let record: Option<Record> = checkpoints.place.join(RECORD_FILE).read_document(VERSION)?;
        let record = record.ok_or_else(|| {
            missing("holds no training job's checkpoints; name a phase that trains, as run://RUN/PHASE")
        })?;
        let (steps, absent) = match which {
            Which::Latest => (
                [vec![FINISHED], checkpoints.steps_from_newest()?].concat(),
                "has no checkpoint yet; wait for one, or lower checkpoint.everyMinutes".into(),
            ),
            Which::Step(step) => {
                (vec![step], format!("has no checkpoint of step {step}; use latest, or raise checkpoint.keep"))
            }
            Which::Best => {
                let best = checkpoints.holds()?.into_iter().filter(|hold| hold.owner.starts_with(BEST));
                (
                    Vec::from_iter(best.map(|hold| hold.step).max()),
                    "has no best checkpoint; evaluate it with `promote` first".into(),
                )
            }
        };
        for step in steps {
            let commit =
                Commit::find(&if step == FINISHED { access.open(&record.output)? } else { checkpoints.at(step) })?;
            let Some(commit) = commit else { continue };
            let uri = Reference::at_checkpoint(&checkpoints.place.uri(), Which::Step(step));
            let found = match step {
                FINISHED => Found::Output(Reference(commit.folder().uri())),
                _ => Found::Checkpoint(Box::new(CheckpointPin { uri, attempt: commit.attempt().into(), record })),
            };
            return Ok((Self { place: Reference(checkpoints.place.uri()), step }, found));
        }
        Err(missing(&absent))
    }

    /// Keeps this checkpoint from retention, in place of any other that `owner` kept.
    pub fn hold(&self, access: &Access, owner: &str, time: Duration) -> Result<()> {
        let checkpoints = in_place(access.open(&self.place)?);
        checkpoints.hold(self.step, owner, time)?;
        checkpoints.release(owner, Some(self.step))
    }

    pub fn still_exists(&self, access: &Access) -> Result<bool> {
        Ok(self.step == FINISHED || Commit::find(&in_place(access.open(&self.place)?).at(self.step))?.is_some())
    }

    pub fn release(&self, access: &Access, owner: &str) -> Result<()> {
        in_place(access.open(&self.place)?).release(owner, None)
    }
}

impl CheckpointPin {
    pub fn is_whole_model(&self) -> bool {
        self.record.tuning.full.is_some()
    }

    /// `files` are those of the model that the job started with, and `base_id` the result's.
    pub fn apply(&self, access: &Access, origin: &Origin, files: ModelFiles, base_id: String) -> Result<ModelFiles> {
        let Record { start, tuning, job, .. } = &self.record;
        let found = in_place(access.open(&origin.place)?).read(origin.step, |_, name| holds_weights(name))?;
        let gone = || Reason::InputChanged.because(format!("{} has been removed; run the job anew", self.uri));
        let found = found.filter(|found| found.attempt == self.attempt).ok_or_else(gone)?;
        let folder = tempfile::tempdir_in(&files.scratch)?.keep();
        write_snapshot(&folder, &found, &start.load(&files, Ops::tuned_cpu(Precision::F32))?, tuning)?;
        let mut job = job.clone();
        job.step = Some(origin.step);
        lineage::write(&folder, &files, job)?;
        Ok(match self.is_whole_model() {
            true => ModelFiles {
                base: folder,
                base_id,
                base_name: BaseName { name: self.uri.0.clone(), revision: None },
                adapter: None,
                ..files
            },
            false => ModelFiles { adapter: Some(folder), ..files },
        })
    }
}
