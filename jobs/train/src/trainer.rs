//! The training loop.

use std::path::Path;
use std::time::Instant;

use reelproof_feed::{Clips, Inputs, Loaded, Tracker, model_failure, rng};
use reelproof_model::{Adapter, Gradients, Model, ModelError};
use reelproof_spec::{Checkpoint, Metrics, Reason, Result, Training};
use reelproof_store::Checkpoints;

use crate::saver::Saver;
use crate::state::State;
use crate::{Objective, Optimiser, Plan, health};

pub struct Job<'a> {
    pub inputs: &'a Inputs,
    pub start: &'a Loaded,
    pub training: &'a Training,
    pub checkpoint: Checkpoint,
    pub checkpoints: Checkpoints,
}

struct Trainer<'a, O> {
    model: &'a Model,
    training: &'a Training,
    objective: O,
    plan: Plan,
    /// An adapter of another shape that the job started with.
    frozen: Option<&'a Adapter>,
    state: State,
}

/// Trains from the newest checkpoint to the end, and hands `publish` the folder with the adapter and the metrics.
/// If anything stops it, the steps taken so far are saved first.
pub fn train<O: Objective, T>(
    job: Job,
    objective: O,
    tracker: &mut Tracker,
    publish: impl FnOnce(&Path, &Tracker) -> Result<T>,
) -> Result<T> {
    let mut trainer = Trainer::new(&job, objective)?;
    if let Some(folder) = job.checkpoints.newest()? {
        trainer.state.restore(folder.path(), trainer.model)?;
        tracing::info!("resuming after step {}", trainer.state.step());
    }
    let mut saver = Saver::new(job.checkpoints.clone(), job.checkpoint.clone(), trainer.state.step());
    let result = trainer.run(job.inputs, &mut saver, tracker).and_then(|()| {
        let folder = tempfile::tempdir()?;
        let adapter = trainer.whole_adapter().map_err(model_failure)?;
        adapter.save(folder.path(), trainer.model, &job.inputs.model.base_name).map_err(model_failure)?;
        trainer.state.write_metrics(folder.path())?;
        publish(folder.path(), tracker)
    });
    match &result {
        // Weights that gave such a loss must not push the last good checkpoint out.
        Err(failure) if failure.reason != Reason::NotFinite => {
            if let Err(unsaved) = saver.save_now(&trainer.state) {
                tracing::warn!("the last steps were not stored: {unsaved}");
            }
        }
        _ => drop(saver.settle()),
    }
    result
}

impl<'a, O: Objective> Trainer<'a, O> {
    fn new(job: &Job<'a>, objective: O) -> Result<Self> {
        let (Loaded { model, adapter }, seed) = (job.start, job.inputs.common.seed());
        let (rank, scale) = (job.training.tuning.lora.rank as usize, job.training.tuning.lora.scale());
        // A scale comes back from its file as alpha / rank, which may round.
        let alike = |adapter: &Adapter| adapter.rank == rank && (adapter.scale / scale - 1.0).abs() < 1e-9;
        let (trained, frozen) = match adapter {
            Some(adapter) if alike(adapter) && adapter.is_trainable() => (adapter.clone(), None),
            other => (
                Adapter::fresh(model, rank, scale, &mut rng(seed, "adapter", &[])).map_err(model_failure)?,
                other.as_ref(),
            ),
        };
        let state = State::new(Optimiser::new(trained).map_err(model_failure)?, model);
        let plan = Plan::new(job.training, seed, job.inputs.examples.len(), O::DEFAULT_LEARNING_RATE);
        Ok(Self { model, training: job.training, objective, plan, frozen, state })
    }

    fn whole_adapter(&self) -> Result<Adapter, ModelError> {
        let trained = &self.state.optimiser.adapter;
        self.frozen.map_or_else(|| Ok(trained.clone()), |frozen| trained.on_top_of(frozen))
    }

    fn report(&self, tracker: &mut Tracker) {
        let history = &self.state.history;
        let latest = history.last().cloned().unwrap_or_default();
        tracker.report(self.state.step(), self.plan.steps, latest, health::no_learning_signal(history));
    }

    fn run(&mut self, inputs: &Inputs, saver: &mut Saver, tracker: &mut Tracker) -> Result<()> {
        self.report(tracker);
        std::thread::scope(|scope| {
            let clips = Clips::start(scope, inputs, self.model, self.plan.rows_from(self.state.step()));
            while self.state.step() < self.plan.steps {
                tracker.check_stop()?;
                let metrics = self.step(&clips)?;
                let sound = !metrics.contains_key(health::SKIPPED);
                self.state.history.push(metrics);
                self.report(tracker);
                health::check_finite(&self.state.history, self.plan.steps)?;
                if sound && self.state.step() < self.plan.steps {
                    saver.save_if_due(&self.state);
                }
            }
            Ok(())
        })
    }

    fn step(&mut self, clips: &Clips) -> Result<Metrics> {
        let (started, step, mut sum) = (Instant::now(), self.state.step(), Gradients::default());
        let batch = (0..self.plan.batch_size(step)).map(|_| clips.next_row()).collect::<Result<Vec<_>>>()?;
        let policy =
            self.whole_adapter().and_then(|adapter| self.model.policy(Some(&adapter))).map_err(model_failure)?;
        let mut metrics = match self.objective.step(step, &policy, &batch, &mut sum) {
            Err(failure) if failure.reason == Reason::NotFinite => Metrics::from([("loss".into(), f64::NAN)]),
            other => other?,
        };
        let (rate, optimiser) = (self.plan.learning_rate(step), &mut self.state.optimiser);
        let mut length = f64::NAN;
        if metrics["loss"].is_finite() {
            let gradients = sum.of(&optimiser.adapter).map_err(model_failure)?;
            length = optimiser.update(self.model.ops(), &gradients, rate, self.training).map_err(model_failure)?;
        }
        if !length.is_finite() {
            tracing::warn!("step {} is skipped: its loss or gradient is not finite", step + 1);
            metrics.insert(health::SKIPPED.into(), 1.0);
        }
        let own = [("gradNorm", length), ("learningRate", rate), ("seconds", started.elapsed().as_secs_f64())];
        metrics.extend(own.map(|(name, value)| (name.to_owned(), value)));
        Ok(metrics)
    }
}
