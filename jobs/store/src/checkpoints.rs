//! One job's checkpoints: a commit for each saved step.

use std::path::Path;

use reelproof_spec::{Reason, Result};
use tempfile::TempDir;

use crate::{Commit, Place};

#[derive(Clone)]
pub struct Checkpoints {
    pub place: Place,
    pub keep: usize,
}

impl Checkpoints {
    fn at(&self, step: u64) -> Place {
        self.place.join(&format!("{step:010}"))
    }

    /// Some may have no manifest, and so not exist.
    fn steps_from_newest(&self) -> Result<Vec<u64>> {
        Ok(self.place.list()?.iter().rev().filter_map(|name| name.parse().ok()).collect())
    }

    /// Commits the files in `folder`, and then deletes the oldest beyond `keep`.
    pub fn save(&self, step: u64, folder: &Path) -> Result<()> {
        Commit::write(&self.at(step), folder, serde_json::json!({"step": step}))?;
        let mut kept = 0;
        for step in self.steps_from_newest()? {
            match Commit::find(&self.at(step)) {
                Ok(Some(commit)) if kept >= self.keep => commit.delete()?,
                Ok(Some(_)) => kept += 1,
                Err(failure) if failure.reason != Reason::StorageDamaged => return Err(failure),
                Ok(None) | Err(_) => {}
            }
        }
        Ok(())
    }

    /// The files of the newest checkpoint that is whole.
    pub fn newest(&self) -> Result<Option<TempDir>> {
        for step in self.steps_from_newest()? {
            let (place, folder) = (self.at(step), tempfile::tempdir()?);
            let download = || Commit::find(&place)?.map(|commit| commit.download(folder.path())).transpose();
            // Bytes may have been damaged on their way, so a checkpoint gets a second chance.
            match download().or_else(|_| download()) {
                Ok(Some(())) => return Ok(Some(folder)),
                Ok(None) => {}
                Err(failure) if failure.reason == Reason::StorageDamaged => {
                    tracing::warn!("passing over the checkpoint of step {step}: {failure}");
                    Commit::retract(&place)?;
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(None)
    }
}
