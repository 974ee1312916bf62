//! Stores this rank's part of each checkpoint: copied to the local disk at once, and uploaded behind training.

use std::thread::JoinHandle;
use std::time::Instant;

use reelproof_spec::{Checkpoint, Reason, Result};
use reelproof_store::{Checkpoints, Part};

use crate::state::State;

pub struct Saver {
    checkpoints: Checkpoints,
    settings: Checkpoint,
    part: Part,
    last: (u64, Instant),
    in_flight: Option<JoinHandle<Result<()>>>,
    last_failed: bool,
}

impl Saver {
    pub fn new(checkpoints: Checkpoints, settings: Checkpoint, part: Part, step: u64) -> Self {
        Self { checkpoints, settings, part, last: (step, Instant::now()), in_flight: None, last_failed: false }
    }

    pub fn is_due(&self, step: u64) -> bool {
        let by_steps = self.settings.every_steps.is_some_and(|every| step.is_multiple_of(every.into()));
        step > self.last.0 && (by_steps || self.last.1.elapsed() >= self.settings.interval())
    }

    /// Waits for the save before it, if that is still in flight.
    pub fn start(&mut self, state: &State) {
        self.settle();
        let (checkpoints, part, step) = (self.checkpoints.clone(), self.part.clone(), state.step());
        let copy = || {
            let folder = tempfile::tempdir()?;
            state.write(folder.path(), part.index).map(|()| folder)
        };
        let folder = copy();
        self.last = (step, Instant::now());
        self.in_flight = Some(std::thread::spawn(move || checkpoints.save(step, folder?.path(), &part)));
    }

    /// Returns once `state` is stored, or can't be.
    pub fn save_now(&mut self, state: &State) {
        self.settle();
        if self.last_failed || self.last.0 != state.step() {
            self.start(state);
            self.settle();
        }
    }

    /// Waits for the save in flight. Failing for it would lose the very work that it didn't store, so training goes on.
    pub fn settle(&mut self) {
        let Some(writer) = self.in_flight.take() else { return };
        let result = writer.join().unwrap_or_else(|_| Err(Reason::WorkerCrashed.because("its writer crashed")));
        let step = self.last.0;
        self.last_failed = result
            .inspect_err(|failure| tracing::warn!("the checkpoint of step {step} was not stored: {failure}"))
            .is_err();
    }
}
