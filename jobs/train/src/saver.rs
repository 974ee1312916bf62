//! Stores this rank's part of each checkpoint. Training waits only while its state is copied.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use reelproof_spec::{Checkpoint, Reason, Result};
use reelproof_store::{Checkpoints, Part};
use tempfile::TempDir;

use crate::state::State;

#[derive(Clone)]
pub struct Saving {
    pub checkpoints: Checkpoints,
    pub settings: Checkpoint,
    /// Without room for a copy in memory, training waits until the state is on the local disk.
    pub in_memory: bool,
    /// How long a stopped process has, if it will then be killed.
    pub grace: Option<Duration>,
}

pub struct Saver {
    saving: Saving,
    part: Part,
    last: (u64, Instant),
    in_flight: Option<JoinHandle<Result<Duration>>>,
    last_failed: bool,
    /// Others may have met an outage.
    quickest: Option<Duration>,
}

fn written(state: &State, rank: usize) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    state.write(folder.path(), rank).map(|()| folder)
}

impl Saver {
    pub fn new(saving: Saving, part: Part, step: u64) -> Self {
        Self { saving, part, last: (step, Instant::now()), in_flight: None, last_failed: false, quickest: None }
    }

    pub fn is_due(&self, step: u64) -> bool {
        let settings = &self.saving.settings;
        let by_steps = settings.every_steps.is_some_and(|every| step.is_multiple_of(every.into()));
        step > self.last.0 && (by_steps || self.last.1.elapsed() >= settings.interval())
    }

    /// Waits for the save before it, if that is still in flight: going on would put more than an interval at risk.
    pub fn start(&mut self, state: &State) {
        self.settle();
        let (checkpoints, part, step, began) =
            (self.saving.checkpoints.clone(), self.part.clone(), state.step(), Instant::now());
        let folder: Box<dyn FnOnce() -> Result<TempDir> + Send> = if self.saving.in_memory {
            let (copy, rank) = (state.copied(), part.index);
            Box::new(move || written(&copy?, rank))
        } else {
            let folder = written(state, part.index);
            Box::new(move || folder)
        };
        let pause = began.elapsed().as_secs_f64();
        self.last = (step, began);
        self.in_flight = Some(std::thread::spawn(move || {
            checkpoints.save(step, folder()?.path(), &part)?;
            if part.index == 0 {
                tracing::info!(
                    "saved step {step} in {:.1} s, with training paused for {pause:.3} s",
                    began.elapsed().as_secs_f64()
                );
            }
            Ok(began.elapsed())
        }));
    }

    /// Returns once `state` is stored, or can't be. After a signal, the upload in flight comes first, and a new one is
    /// begun only if there is time left for it.
    pub fn save_now(&mut self, state: &State, signalled: bool) {
        let began = Instant::now();
        self.settle();
        let time_left = self.saving.grace.filter(|_| signalled).map(|grace| grace.saturating_sub(began.elapsed()));
        match self.quickest.zip(time_left) {
            _ if !self.last_failed && self.last.0 == state.step() => {}
            Some((needed, left)) if needed > left && !self.last_failed => {
                tracing::warn!(
                    "a save takes {needed:.0?} and {left:.0?} are left, so work goes on from step {}; raise pod.terminationGracePeriodSeconds",
                    self.last.0
                );
            }
            _ => {
                self.start(state);
                self.settle();
            }
        }
    }

    /// Waits for the save in flight. Failing for it would lose the very work that it didn't store, so training goes on.
    pub fn settle(&mut self) {
        let Some(writer) = self.in_flight.take() else { return };
        let result = writer.join().unwrap_or_else(|_| Err(Reason::WorkerCrashed.because("its writer crashed")));
        let took = result
            .inspect_err(|failure| tracing::warn!("the checkpoint of step {} was not stored: {failure}", self.last.0));
        self.last_failed = took.is_err();
        self.quickest = self.quickest.into_iter().chain(took).min();
    }
}
