//! The training loop, which every rank runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::thread::Scope;
use std::time::Instant;

use reelproof_feed::{Clips, Example, Inputs, Loaded, Tracker, Viewer, model_failure};
use reelproof_model::{Gradients, Model};
use reelproof_spec::{Reason, Result, Summary, Training, Work};
use reelproof_store::Part;
use reelproof_team::Team;

use crate::curves::Curves;
use crate::events::{FILE_PREFIX, events};
use crate::reducer::Reducer;
use crate::rows::{Finished, RowResult};
use crate::saver::{Saver, Saving};
use crate::state::State;
use crate::tuned::Tuned;
use crate::turn::Prompter;
use crate::validation::Validator;
use crate::{Objective, Plan, Rows, Totals, health, validation};

const FULL_TUNING_RATE: f64 = 1e-6;

pub struct Job<'a> {
    pub inputs: &'a Inputs,
    pub start: &'a Loaded,
    pub work: &'a Work,
    pub training: &'a Training,
    pub saving: Saving,
}

impl<'a> Job<'a> {
    fn viewer(&self) -> Viewer<'a> {
        self.inputs.viewer(self.start, !self.training.tuning.trains_vision())
    }

    fn prompter(&self) -> Prompter<'a> {
        Prompter { work: self.work, model: &self.start.model, prompts: &self.inputs.prompts }
    }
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
    // The clip readers end with this scope, so a slow one never keeps a stopped job from saving.
    std::thread::scope(|scope| {
        let result = trainer.run(scope, &mut saver, tracker).and_then(|()| {
            let (folder, Trainer { tuned, state, team, model, .. }) = (tempfile::tempdir()?, &mut trainer);
            tuned.write(folder.path(), model, &job.start.base_name, &state.optimiser, team)?;
            team.lead(|| {
                state.write_records(folder.path())?;
                std::fs::write(folder.path().join(format!("{FILE_PREFIX}.reelproof")), events(&state.history, 0))?;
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
    })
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
        let plan = Plan::new(job.training, seed, &job.inputs.examples.counts(), default_rate);
        Ok(Self { job, model, team, objective, plan, tuned, state, running_update: 0, stop })
    }

    fn report(&self, tracker: &mut Tracker) {
        let history = &self.state.history;
        let latest = validation::latest(history, self.job.training.validation.as_ref());
        tracker.report(self.state.step(), self.plan.steps, latest, health::no_learning_signal(history));
    }

    fn run<'s>(&mut self, scope: &'s Scope<'s, '_>, saver: &mut Saver, tracker: &mut Tracker) -> Result<()>
    where
        'a: 's,
    {
        self.report(tracker);
        self.validate()?;
        let mut curves = self.team.is_leader().then(|| Curves::new(&self.job.saving.checkpoints.place));
        let (inputs, rank, ranks) = (self.job.inputs, self.team.rank(), self.team.ranks());
        let updates = self.objective.updates() as usize;
        let own_rows = self
            .plan
            .batches_from(self.state.step())
            .flat_map(move |batch| Vec::from_iter(batch.into_iter().skip(rank).step_by(ranks)).repeat(updates));
        let mut clips = Clips::start(scope, self.job.viewer(), own_rows.map(|row| Ok(inputs.examples.get(row)?.media)));
        // Loads the base while the first clip is decoded, so that the first step's time is its own.
        self.team.patiently(|| self.tuned.load(self.model))?;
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
            self.step(&batch.into_iter().map(|row| inputs.examples.get(row)).collect::<Result<Vec<_>>>()?, &mut clips)?;
            self.report(tracker);
            health::check_finite(&self.state.history, self.plan.steps)?;
            self.validate()?;
            curves.iter_mut().for_each(|curves| curves.follow(&self.state.history));
        }
        self.report(tracker);
        curves.iter_mut().for_each(|curves| curves.finish(&self.state.history));
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        if self.running_update != self.state.optimiser.updates {
            self.tuned.refresh(&self.state.optimiser, self.team)?;
            self.running_update = self.state.optimiser.updates;
        }
        Ok(())
    }

    fn validate(&mut self) -> Result<()> {
        let settings = self.job.training.validation.as_ref();
        if settings.is_some_and(|settings| validation::is_due(settings, &self.state.history, self.plan.steps)) {
            self.refresh()?;
            let policy = &self.tuned.policy(self.model).map_err(model_failure)?;
            let validator =
                Validator { objective: &self.objective, policy, prompter: self.job.prompter(), stop: self.stop };
            let metrics = validator.run(&self.job.inputs.held_out, self.job.viewer(), self.team)?;
            self.state.history.last_mut().into_iter().for_each(|step| step.extend(metrics.clone()));
        }
        Ok(())
    }

    fn step(&mut self, batch: &[Example], clips: &mut Clips) -> Result<()> {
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

    fn update(&mut self, batch: &[Example], clips: &mut Clips, update: u32) -> Result<Totals> {
        self.refresh()?;
        let (own, gradients) = self.run_rows(batch, clips, update)?;
        let (mut losses, mut outcomes, mut causes) = (Vec::new(), Vec::new(), Vec::new());
        for result in BTreeMap::from_iter(self.team.exchange(own)?.into_iter().flatten()).into_values() {
            match result {
                RowResult::Learned(loss, outcome) => {
                    losses.push(loss);
                    outcomes.push(outcome);
                }
                RowResult::NotFinite => {}
                RowResult::Unusable(cause) => causes.push(cause),
            }
        }
        let (step, ops, training) = (self.state.step(), self.model.ops(), self.job.training);
        let rows = self.plan.rows_through_epoch(step);
        let skipped_rows =
            health::count_skips(&self.state.history, &causes, rows, self.job.work.max_skipped_percent())?;
        causes
            .iter()
            .filter(|_| update == 0 && self.team.is_leader())
            .for_each(|cause| tracing::warn!("a row is skipped: {cause}"));

        let (rate, mut totals) = (self.plan.learning_rate(step), Totals::of::<String>([]));
        let (mut loss, mut length, usable) = (f64::NAN, f64::NAN, batch.len() - causes.len());
        if usable > 0 && outcomes.len() == usable {
            totals = self.objective.end(&outcomes, batch.len())?;
            loss = totals.scale * losses.iter().sum::<f64>();
            length = self.state.optimiser.update(ops, self.team, (gradients, totals.scale), rate, training)?;
        }
        if usable > 0 && !length.is_finite() {
            tracing::warn!("step {} is skipped: its loss or gradient is not finite", step + 1);
            totals.metrics.insert(health::SKIPPED.into(), 1.0);
        }
        totals.metrics.extend((skipped_rows > 0.0).then(|| (health::SKIPPED_ROWS.into(), skipped_rows)));
        totals.metrics.extend(Totals::of([("loss", loss), ("gradNorm", length), ("learningRate", rate)]).metrics);
        Ok(totals)
    }

    fn run_rows(&mut self, batch: &[Example], clips: &mut Clips, update: u32) -> Result<Finished<O::Outcome>> {
        let (rank, ranks) = (self.team.rank(), self.team.ranks());
        let policy = self.tuned.policy(self.model).map_err(model_failure)?;
        let mut rows = Rows {
            batch,
            step: self.state.step(),
            update,
            work: self.job.work,
            prompter: self.job.prompter(),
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
