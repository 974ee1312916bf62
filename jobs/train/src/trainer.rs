//! The training loop, which every rank runs.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use reelproof_feed::{Clips, Example, Inputs, Loaded, Tracker, model_failure};
use reelproof_model::{Gradients, Model};
use reelproof_spec::{Reason, Result, Summary, Training, Work};
use reelproof_store::Part;
use reelproof_team::Team;

use crate::reducer::Reducer;
use crate::rows::{Finished, RowResult};
use crate::saver::{Saver, Saving};
use crate::state::State;
use crate::tuned::Tuned;
use crate::{Objective, Plan, Rows, Totals, health};

const FULL_TUNING_RATE: f64 = 1e-6;

pub struct Job<'a> {
    pub inputs: &'a Inputs,
    pub start: &'a Loaded,
    pub work: &'a Work,
    pub training: &'a Training,
    pub saving: Saving,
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
    stop: &'a AtomicBool,
}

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
    let mut trainer = Trainer::new(job, objective, team, tracker.stop)?;
    let mut saver = Saver::new(job.saving.clone(), part, trainer.state.step());
    let result = trainer.run(&mut saver, tracker).and_then(|()| {
        let (folder, Trainer { tuned, state, team, model, .. }) = (tempfile::tempdir()?, &mut trainer);
        tuned.write(folder.path(), model, &job.start.base_name, &state.optimiser, team)?;
        team.lead(|| {
            state.write_records(folder.path())?;
            publish(folder.path(), tracker)
        })
    });
    if let Err(failure) = &result {
        trainer.team.abandon(failure);
        // Weights that gave such a loss must not push the last good checkpoint out.
        if failure.reason != Reason::NotFinite && !trainer.state.optimiser.torn {
            saver.save_now(&trainer.state, tracker.check_stop().is_err());
        }
    }
    saver.settle();
    result
}

impl<'a, O: Objective> Trainer<'a, O> {
    fn new(job: &'a Job<'a>, objective: O, team: &'a mut Team, stop: &'a AtomicBool) -> Result<Self> {
        let (model, seed, tuning) = (&job.start.model, job.inputs.common.seed(), &job.training.tuning);
        let tuned = team.patiently(|| Tuned::new(job.start, tuning, seed).map_err(model_failure))?;
        let state = match State::restore(&job.saving.checkpoints, &tuned.parameters(model), team, model.ops().device())?
        {
            Some(state) => {
                tracing::info!("resuming after step {}", state.step());
                state
            }
            None => State {
                optimiser: team.patiently(|| tuned.fresh_optimiser(model, team))?,
                history: Vec::new(),
                samples: String::new(),
            },
        };
        let default_rate = if tuning.full.is_some() { FULL_TUNING_RATE } else { O::DEFAULT_LEARNING_RATE };
        let plan = Plan::new(job.training, seed, job.inputs.examples.len(), default_rate);
        Ok(Self { job, model, team, objective, plan, tuned, state, running_update: 0, stop })
    }

    fn report(&self, tracker: &mut Tracker) {
        let history = &self.state.history;
        let latest = history.last().cloned().unwrap_or_default();
        tracker.report(self.state.step(), self.plan.steps, latest, health::no_learning_signal(history));
    }

    fn run(&mut self, saver: &mut Saver, tracker: &mut Tracker) -> Result<()> {
        self.report(tracker);
        let (inputs, rank, ranks) = (self.job.inputs, self.team.rank(), self.team.ranks());
        let updates = self.objective.updates() as usize;
        let own_rows = self
            .plan
            .batches_from(self.state.step())
            .flat_map(move |batch| Vec::from_iter(batch.into_iter().skip(rank).step_by(ranks)).repeat(updates));
        let viewer = inputs.viewer(self.job.start, !self.job.training.tuning.trains_vision());
        std::thread::scope(|scope| {
            let mut clips = Clips::start(scope, viewer, own_rows.map(|row| inputs.examples[row].media.as_ref()));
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
                self.step(&Vec::from_iter(batch.into_iter().map(|row| &inputs.examples[row])), &mut clips)?;
                self.report(tracker);
                health::check_finite(&self.state.history, self.plan.steps)?;
            }
            Ok(())
        })
    }

    fn step(&mut self, batch: &[&Example], clips: &mut Clips) -> Result<()> {
        let (started, step) = (Instant::now(), self.state.step());
        let mut totals = self.update(batch, clips, 0)?;
        for update in 1..self.objective.updates() {
            if totals.metrics.contains_key(health::SKIPPED) {
                (self.team.rank()..batch.len()).step_by(self.team.ranks()).for_each(|_| drop(clips.next_visual()));
            } else {
                // A checkpoint holds no samples, so it can't be taken between a step's updates.
                self.state.optimiser.torn = true;
                totals = self.update(batch, clips, update)?;
            }
        }
        self.state.optimiser.torn = false;
        totals.metrics.insert("seconds".into(), started.elapsed().as_secs_f64());
        self.state.history.push(totals.metrics);
        for mut sample in totals.samples {
            sample["step"] = (step + 1).into();
            self.state.samples += &format!("{sample}\n");
        }
        Ok(())
    }

    fn update(&mut self, batch: &[&Example], clips: &mut Clips, update: u32) -> Result<Totals> {
        if self.running_update != self.state.optimiser.updates {
            self.tuned.refresh(&self.state.optimiser, self.team)?;
            self.running_update = self.state.optimiser.updates;
        }
        let (own, gradients) = self.run_rows(batch, clips, update)?;
        let mut rows: Vec<RowResult<O::Outcome>> = self.team.exchange(own)?.into_iter().flatten().collect();
        rows.sort_by_key(|(index, _)| *index);

        let (step, ops) = (self.state.step(), self.model.ops());
        let (rate, mut totals) = (self.plan.learning_rate(step), Totals::of::<String>([]));
        let (mut loss, mut length) = (f64::NAN, f64::NAN);
        if let Some((losses, outcomes)) = rows.into_iter().map(|(_, row)| row).collect::<Option<(Vec<_>, Vec<_>)>>() {
            totals = self.objective.end(&outcomes)?;
            loss = totals.scale * losses.iter().sum::<f64>();
            length = self.state.optimiser.update(ops, self.team, (gradients, totals.scale), rate, self.job.training)?;
        }
        if !length.is_finite() {
            tracing::warn!("step {} is skipped: its loss or gradient is not finite", step + 1);
            totals.metrics.insert(health::SKIPPED.into(), 1.0);
        }
        totals.metrics.extend(Totals::of([("loss", loss), ("gradNorm", length), ("learningRate", rate)]).metrics);
        Ok(totals)
    }

    fn run_rows(&mut self, batch: &[&Example], clips: &mut Clips, update: u32) -> Result<Finished<O::Outcome>> {
        let (rank, ranks) = (self.team.rank(), self.team.ranks());
        let policy = self.tuned.policy(self.model).map_err(model_failure)?;
        let mut rows = Rows {
            batch,
            step: self.state.step(),
            update,
            work: self.job.work,
            model: self.model,
            prompts: &self.job.inputs.prompts,
            clips,
            own: (rank..batch.len()).step_by(ranks),
            reducer: Reducer::new(self.team, self.model.ops().device(), &self.state.optimiser.parameters),
            of_adapter: match &self.tuned {
                Tuned::Lora { trained, .. } => Some((trained, Gradients::default())),
                Tuned::Full { .. } => None,
            },
            results: Vec::new(),
            stop: self.stop,
        };
        self.objective.run(&policy, &mut rows)?;
        rows.finish(batch.len().div_ceil(ranks))
    }
}
