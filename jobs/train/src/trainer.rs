//! The training loop, which every rank runs.

use std::path::Path;
use std::time::Instant;

use candle_core::Tensor;
use reelproof_feed::{Clips, Example, Inputs, Loaded, Tracker, model_failure};
use reelproof_model::{Gradients, Model, Policy, Sink};
use reelproof_spec::{Checkpoint, Metrics, Reason, Result, Summary, Training};
use reelproof_store::{Checkpoints, Part};
use reelproof_team::Team;

use crate::reducer::Reducer;
use crate::saver::Saver;
use crate::state::State;
use crate::tuned::Tuned;
use crate::{Objective, Plan, Turn, health};

const FULL_TUNING_RATE: f64 = 1e-6;

pub struct Job<'a> {
    pub inputs: &'a Inputs,
    pub start: &'a Loaded,
    pub training: &'a Training,
    pub checkpoint: Checkpoint,
    pub checkpoints: Checkpoints,
}

struct Trainer<'a, O> {
    job: &'a Job<'a>,
    model: &'a Model,
    team: &'a mut Team,
    objective: O,
    plan: Plan,
    tuned: Tuned<'a>,
    state: State,
    /// The update that `tuned` has the values of.
    running_update: u64,
}

/// A row's index in its batch, with its share of the loss and its outcome unless they aren't finite.
type RowResult<O> = (usize, Option<(f64, <O as Objective>::Outcome)>);

/// Trains from the newest checkpoint to the end. The leader then hands `publish` the folder with the weights and the
/// metrics. If anything stops it, the steps taken so far are saved first.
pub fn train<O: Objective>(
    job: &Job,
    objective: O,
    team: &mut Team,
    tracker: &mut Tracker,
    publish: impl FnOnce(&Path, &Tracker) -> Result<Summary>,
) -> Result<Summary> {
    let part = Part { attempt: team.lead(|| Ok(Part::new_attempt()))?, index: team.rank(), count: team.ranks() };
    let mut trainer = Trainer::new(job, objective, team)?;
    let mut saver = Saver::new(job.checkpoints.clone(), job.checkpoint.clone(), part, trainer.state.step());
    let result = trainer.run(&mut saver, tracker).and_then(|()| {
        let (folder, Trainer { tuned, state, team, model, .. }) = (tempfile::tempdir()?, &mut trainer);
        tuned.write(folder.path(), model, &job.inputs.model.base_name, &state.optimiser, team)?;
        team.lead(|| {
            state.write_metrics(folder.path())?;
            publish(folder.path(), tracker)
        })
    });
    if let Err(failure) = &result {
        trainer.team.abandon(failure);
        // Weights that gave such a loss must not push the last good checkpoint out.
        if failure.reason != Reason::NotFinite && !trainer.state.optimiser.torn {
            saver.save_now(&trainer.state);
        }
    }
    saver.settle();
    result
}

impl<'a, O: Objective> Trainer<'a, O> {
    fn new(job: &'a Job<'a>, objective: O, team: &'a mut Team) -> Result<Self> {
        let (model, seed, tuning) = (&job.start.model, job.inputs.common.seed(), &job.training.tuning);
        let tuned = team.patiently(|| Tuned::new(job.start, tuning, seed).map_err(model_failure))?;
        let state = match State::restore(&job.checkpoints, &tuned.parameters(model), team, model.ops().device())? {
            Some(state) => {
                tracing::info!("resuming after step {}", state.step());
                state
            }
            None => State { optimiser: team.patiently(|| tuned.fresh_optimiser(model, team))?, history: Vec::new() },
        };
        let default_rate = if tuning.full.is_some() { FULL_TUNING_RATE } else { O::DEFAULT_LEARNING_RATE };
        let plan = Plan::new(job.training, seed, job.inputs.examples.len(), default_rate);
        Ok(Self { job, model, team, objective, plan, tuned, state, running_update: 0 })
    }

    fn report(&self, tracker: &mut Tracker) {
        let history = &self.state.history;
        let latest = history.last().cloned().unwrap_or_default();
        tracker.report(self.state.step(), self.plan.steps, latest, health::no_learning_signal(history));
    }

    fn run(&mut self, saver: &mut Saver, tracker: &mut Tracker) -> Result<()> {
        self.report(tracker);
        let (inputs, rank, ranks) = (self.job.inputs, self.team.rank(), self.team.ranks());
        let own_rows = self
            .plan
            .batches_from(self.state.step())
            .flat_map(move |batch| batch.into_iter().skip(rank).step_by(ranks));
        std::thread::scope(|scope| {
            let clips = Clips::start(scope, inputs, self.model, !self.job.training.tuning.trains_vision(), own_rows);
            for batch in self.plan.batches_from(self.state.step()) {
                // All ranks stop and save at the same step.
                let signals = self.team.exchange((tracker.check_stop(), saver.is_due(self.state.step())))?;
                let sound = self.state.history.last().is_some_and(|metrics| !metrics.contains_key(health::SKIPPED));
                let due = signals[0].1 && sound;
                signals.into_iter().try_for_each(|(stop, _)| stop)?;
                if due {
                    self.team.patiently(|| {
                        saver.start(&self.state);
                        Ok(())
                    })?;
                }
                let metrics = self.step(&Vec::from_iter(batch.into_iter().map(|row| &inputs.examples[row])), &clips)?;
                self.state.history.push(metrics);
                self.report(tracker);
                health::check_finite(&self.state.history, self.plan.steps)?;
            }
            Ok(())
        })
    }

    fn step(&mut self, batch: &[&Example], clips: &Clips) -> Result<Metrics> {
        let (started, step) = (Instant::now(), self.state.step());
        if self.running_update != self.state.optimiser.updates {
            self.tuned.refresh(&self.state.optimiser, self.team)?;
            self.running_update = self.state.optimiser.updates;
        }
        self.objective.begin(batch)?;
        let (own, gradients) = self.run_rows(batch.len(), clips)?;
        let mut rows: Vec<RowResult<O>> = self.team.exchange(own)?.into_iter().flatten().collect();
        rows.sort_by_key(|(index, _)| *index);

        let (rate, mut metrics, mut loss, mut length) =
            (self.plan.learning_rate(step), Metrics::new(), f64::NAN, f64::NAN);
        if let Some((losses, outcomes)) = rows.into_iter().map(|(_, row)| row).collect::<Option<(Vec<_>, Vec<_>)>>() {
            (loss, metrics) = (losses.iter().sum(), self.objective.end(&outcomes)?);
            length = self.state.optimiser.update(self.model.ops(), self.team, gradients, rate, self.job.training)?;
        }
        if !length.is_finite() {
            tracing::warn!("step {} is skipped: its loss or gradient is not finite", step + 1);
            metrics.insert(health::SKIPPED.into(), 1.0);
        }
        let own = [
            ("loss", loss),
            ("gradNorm", length),
            ("learningRate", rate),
            ("seconds", started.elapsed().as_secs_f64()),
        ];
        metrics.extend(own.map(|(name, value)| (name.to_owned(), value)));
        Ok(metrics)
    }

    /// Runs this rank's rows, and returns their results and its share of the whole batch's gradient.
    fn run_rows(&mut self, batch_size: usize, clips: &Clips) -> Result<(Vec<RowResult<O>>, Vec<Tensor>)> {
        let (step, rank, ranks) = (self.state.step(), self.team.rank(), self.team.ranks());
        let policy = self.tuned.policy(self.model).map_err(model_failure)?;
        let mut reducer = Reducer::new(self.team, self.model.ops().device(), &self.state.optimiser.parameters);
        let (mut results, mut of_adapter) = (Vec::new(), Gradients::default());
        for index in (rank..batch_size.next_multiple_of(ranks)).step_by(ranks) {
            // An adapter's gradient is small, so it is summed here and reduced once.
            let full = matches!(self.tuned, Tuned::Full { .. });
            if index < batch_size {
                let (example, visual) = clips.next_row()?;
                let sink: &mut dyn Sink = if full { &mut reducer } else { &mut of_adapter };
                results.push((index, run_row(&self.objective, &policy, &Turn { example, visual, step, index }, sink)?));
            }
            if full {
                reducer.end_round()?;
            }
        }
        if let Tuned::Lora { trained, .. } = &self.tuned {
            trained
                .gradients(&of_adapter)
                .map_err(model_failure)?
                .iter()
                .try_for_each(|gradient| reducer.reduce_next(gradient))?;
        }
        Ok((results, reducer.into_shares()?))
    }
}

fn run_row<O: Objective>(
    objective: &O,
    policy: &Policy,
    turn: &Turn,
    sink: &mut dyn Sink,
) -> Result<Option<(f64, O::Outcome)>> {
    match objective.run(policy, turn, sink) {
        Ok(result) => Ok(Some(result).filter(|(loss, _)| loss.is_finite())),
        Err(failure) if failure.reason == Reason::NotFinite => Ok(None),
        Err(failure) => Err(failure),
    }
}
