//! A job's inputs once they are pinned and fetched, and its line to whoever runs it.

use std::path::PathBuf;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use reelproof_model::BaseName;
use reelproof_scoring::Prompts;
use reelproof_spec::{Common, Metrics, Progress, Reason, Report, Result};
use reelproof_store::Cache;

use crate::{Examples, Loaded, MediaRoot, Viewer};

pub struct Inputs {
    pub common: Common,
    pub prompts: Prompts,
    /// The rows of every data entry or benchmark, in order.
    pub examples: Examples,
    /// Those that training is measured on.
    pub held_out: Examples,
    /// Those of all entries. Each row with media has the index of its own.
    pub roots: Vec<MediaRoot>,
    pub cache: Cache,
}

impl Inputs {
    pub fn viewer<'a>(&'a self, Loaded { model, base_id, .. }: &'a Loaded, frozen_tower: bool) -> Viewer<'a> {
        Viewer {
            model,
            base_id,
            frozen_tower,
            video: self.common.video(),
            seed: self.common.seed(),
            cache: &self.cache,
        }
    }
}

pub struct ModelFiles {
    pub base: PathBuf,
    /// Changes with the base model's files.
    pub base_id: String,
    pub base_name: BaseName,
    pub adapter: Option<PathBuf>,
    /// Holds the folders while they are in use.
    pub scratch: tempfile::TempDir,
}

/// Passes on a job's progress, and tells it when to stop.
pub struct Tracker<'a> {
    listener: &'a (dyn Fn(&Report) + Sync),
    pub stop: &'a AtomicBool,
    first: Option<(u64, Instant)>,
    pub latest: Option<Report>,
}

impl<'a> Tracker<'a> {
    pub fn new(listener: &'a (dyn Fn(&Report) + Sync), stop: &'a AtomicBool) -> Self {
        Self { listener, stop, first: None, latest: None }
    }

    pub fn report(&mut self, step: u64, total: u64, mut metrics: Metrics, no_learning_signal: bool) {
        // A job may go through several counts.
        self.first.take_if(|(first_step, _)| step < *first_step);
        let (first_step, started) = *self.first.get_or_insert((step, Instant::now()));
        let pace = (step > first_step).then(|| started.elapsed().as_secs_f64() / (step - first_step) as f64);
        let progress =
            Progress { step, total, seconds_left: pace.map(|pace| (pace * (total - step) as f64).round() as u64) };
        metrics.retain(|_, value| value.is_finite());
        (self.listener)(self.latest.insert(Report { progress, metrics, no_learning_signal, ..Report::default() }));
    }

    pub fn check_stop(&self) -> Result<()> {
        check_stop(self.stop)
    }
}

pub fn check_stop(stop: &AtomicBool) -> Result<()> {
    match stop.load(Ordering::Relaxed) {
        true => Err(Reason::Interrupted.because("stopped by a signal; run it again to go on")),
        false => Ok(()),
    }
}
