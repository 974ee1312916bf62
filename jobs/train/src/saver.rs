//! Writes checkpoints behind training, one at a time.

use std::thread::JoinHandle;
use std::time::Instant;

use reelproof_feed::model_failure;
use reelproof_spec::{Checkpoint, Reason, Result};
use reelproof_store::Checkpoints;

use crate::state::State;

pub struct Saver {
    checkpoints: Checkpoints,
    settings: Checkpoint,
    last: (u64, Instant),
    in_flight: Option<JoinHandle<Result<()>>>,
}

impl Saver {
    pub fn new(checkpoints: Checkpoints, settings: Checkpoint, step: u64) -> Self {
        Self { checkpoints, settings, last: (step, Instant::now()), in_flight: None }
    }

    pub fn save_if_due(&mut self, state: &State) {
        let by_steps = self.settings.every_steps.is_some_and(|every| state.step().is_multiple_of(every.into()));
        if by_steps || self.last.1.elapsed() >= self.settings.interval() {
            self.settle();
            self.start(state);
        }
    }

    /// Returns once `state` is stored.
    pub fn save_now(&mut self, state: &State) -> Result<()> {
        if self.settle() && self.last.0 == state.step() {
            return Ok(());
        }
        self.start(state);
        self.wait()
    }

    /// Updates make new tensors, so a copy of the state shares the old ones and costs next to nothing.
    fn start(&mut self, state: &State) {
        let (state, checkpoints) = (state.clone(), self.checkpoints.clone());
        self.last = (state.step(), Instant::now());
        self.in_flight = Some(std::thread::spawn(move || {
            let folder = tempfile::tempdir()?;
            state.write(folder.path()).map_err(model_failure)?;
            checkpoints.save(state.step(), folder.path())
        }));
    }

    fn wait(&mut self) -> Result<()> {
        let crashed = |_| Err(Reason::WorkerCrashed.because("the checkpoint's writer crashed"));
        self.in_flight.take().map_or(Ok(()), |writer| writer.join().unwrap_or_else(crashed))
    }

    /// Waits for the save in flight. Failing for it would lose the very work that it didn't store, so training goes on.
    pub fn settle(&mut self) -> bool {
        self.wait()
            .inspect_err(|failure| tracing::warn!("the checkpoint of step {} was not stored: {failure}", self.last.0))
            .is_ok()
    }
}
