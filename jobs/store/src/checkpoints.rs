//! One job's checkpoints: a commit for each saved step.

use std::path::Path;

use reelproof_spec::{Reason, Result};
use serde_json::json;
use tempfile::TempDir;

use crate::{Commit, Part, Place};

#[derive(Clone)]
pub struct Checkpoints {
    pub place: Place,
    pub keep: usize,
}

/// Some files of one checkpoint, checked against their hashes.
pub struct Downloaded {
    pub folder: TempDir,
    /// Tells this checkpoint from another of the same step.
    pub attempt: String,
    /// How many ranks wrote it.
    pub parts: usize,
}

impl Checkpoints {
    pub fn at(&self, step: u64) -> Place {
        self.place.join(&format!("{step:010}"))
    }

    /// Some may have no manifest, and so not exist.
    pub fn steps_from_newest(&self) -> Result<Vec<u64>> {
        Ok(self.place.list()?.iter().rev().filter_map(|name| name.parse().ok()).collect())
    }

    /// Stores one rank's files. The rank that completes the checkpoint then deletes the oldest beyond `keep`
    /// that no one holds.
    pub fn save(&self, step: u64, folder: &Path, part: &Part) -> Result<()> {
        if Commit::write_part(&self.at(step), folder, json!({"step": step, "parts": part.count}), part)?.is_none() {
            return Ok(());
        }
        let mut kept = 0;
        for step in self.steps_from_newest()? {
            match Commit::find(&self.at(step)) {
                Ok(_) if kept >= self.keep && self.holds()?.iter().any(|hold| hold.step == step) => {}
                // Unfinished ones go too: some ranks save when another has died.
                Ok(_) if kept >= self.keep => Commit::remove(&self.at(step))?,
                Ok(Some(_)) => kept += 1,
                Err(failure) if failure.reason != Reason::StorageDamaged => return Err(failure),
                Ok(None) | Err(_) => {}
            }
        }
        Ok(())
    }

    /// None if the step has no checkpoint. `wanted` gets the number of parts and a file's name.
    pub fn read(&self, step: u64, wanted: impl Fn(usize, &str) -> bool) -> Result<Option<Downloaded>> {
        let Some(commit) = Commit::find(&self.at(step))? else { return Ok(None) };
        let (folder, parts) = (tempfile::tempdir()?, commit.details()["parts"].as_u64().unwrap_or(1).max(1) as usize);
        commit.download(folder.path(), |name| wanted(parts, name))?;
        Ok(Some(Downloaded { folder, attempt: commit.attempt().into(), parts }))
    }

    /// As [`Self::read`], for the job whose checkpoints these are: a damaged one is withdrawn, and gives None.
    pub fn download(&self, step: u64, wanted: impl Fn(usize, &str) -> bool) -> Result<Option<Downloaded>> {
        let download = || self.read(step, &wanted);
        // Bytes may have been damaged on their way, so a checkpoint gets a second chance.
        match download().or_else(|_| download()) {
            Err(failure) if failure.reason == Reason::StorageDamaged => {
                tracing::warn!("passing over the checkpoint of step {step}: {failure}");
                Commit::retract(&self.at(step)).map(|()| None)
            }
            other => other,
        }
    }
}
