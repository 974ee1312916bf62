//! GRPO: samples each row's replies, has them scored on other threads, and learns from them.

mod lesson;
mod rollout;

use std::collections::BTreeMap;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Instant;

use reelproof_consult::{Rewarder, Scored};
use reelproof_feed::{Loaded, caller_error, model_failure, rng, sampler};
use reelproof_model::{Completion, Model, ModelError, Policy, Prefix, Request, Sampler, Sink, TrainingPass};
use reelproof_scoring::{Group, Reply, advantages, mark};
use reelproof_spec::{Loss, Reason, Result};

pub use self::lesson::Lesson;
use self::rollout::{Rollout, Silence};
use crate::{Measure, Objective, Rows, Totals, Turn};

/// While servers score one row's replies, this many rows in all are sampled before any is learned from.
const ROWS_SAMPLED_TOGETHER: usize = 8;

pub struct GrpoObjective<'a> {
    model: &'a Model,
    rewarder: Rewarder<'a>,
    loss: Loss,
    seed: u32,
    sampler: Sampler,
    /// The model that the job started with, adapter included. Without a KL term it is never loaded.
    reference: Option<Policy<'a>>,
    /// This rank's rows of the step, for its later updates.
    kept: BTreeMap<usize, (Lesson, Rollout)>,
    silence: Silence,
    is_first_update: bool,
}

/// Replies whose rewards are on their way.
struct Sampled<'s> {
    completions: Vec<Completion>,
    texts: Vec<String>,
    scoring: ScopedJoinHandle<'s, Result<Scored>>,
}

impl<'a> GrpoObjective<'a> {
    pub fn new(Loaded { model, adapter, .. }: &'a Loaded, rewarder: Rewarder<'a>, seed: u32) -> Result<Self> {
        let (loss, sampler) = (rewarder.spec.loss.resolved(), sampler(&rewarder.spec.sampling, 1.0));
        let reference = (loss.beta > 0.0).then(|| model.policy(adapter.as_ref())).transpose().map_err(model_failure)?;
        let (kept, silence) = Default::default();
        Ok(Self { model, rewarder, loss, seed, sampler, reference, kept, silence, is_first_update: true })
    }

    fn sample<'s>(
        &'s self,
        scope: &'s Scope<'s, '_>,
        (policy, prefix): (&Policy, &Prefix),
        (step, turn): (u64, &'s Turn),
    ) -> Result<Sampled<'s>, ModelError> {
        let request = |sample: u32| {
            let rng = rng(self.seed, "sample", &[step, turn.index as u64, sample.into()]);
            Request { prefix, rest: prefix.rest(&turn.prompt), rng }
        };
        let completions = policy.generate((0..self.rewarder.spec.group_size).map(request).collect(), self.sampler)?;
        let texts = completions.iter().map(|one| self.model.text(&one.tokens)).collect::<Result<Vec<_>, _>>()?;
        let reply = |(one, text): (&Completion, &String)| Reply { text: text.clone(), tokens: one.tokens.len() };
        let replies = completions.iter().zip(&texts).map(reply).collect();
        let group = Group { row: &turn.example.row, style: turn.style, duration: turn.duration, replies };
        let (rewarder, media) = (&self.rewarder, turn.example.media.as_ref());
        Ok(Sampled { completions, texts, scoring: scope.spawn(move || rewarder.score(&group, media)) })
    }

    /// Does all that needs no rewards, and only then waits for them. It must never wait inside the compute pool, which
    /// a model that is consulted needs too.
    fn prepare(
        &self,
        turn: &Turn,
        sampled: Sampled,
        when_idle: impl FnOnce(),
    ) -> Result<(Lesson, Rollout), ModelError> {
        let Sampled { completions, texts, scoring } = sampled;
        let mut lesson = Lesson::new(self.loss, &completions);
        if let Some(reference) = &self.reference {
            lesson.anchor_to(reference, &turn.prompt, self.sampler.softmax(self.model))?;
        }
        if !scoring.is_finished() && !self.rewarder.panel.is_empty() {
            when_idle();
        }
        let since = Instant::now();
        let scored = scoring.join().unwrap_or_else(|_| Err(Reason::WorkerCrashed.because("scoring crashed")));
        let (scored, seconds_waited) = (scored.map_err(caller_error)?, since.elapsed().as_secs_f64());
        lesson.advantages =
            advantages(&Vec::from_iter(scored.terms.iter().map(|terms| terms.total)), self.loss.scale_rewards);
        let rollout = Rollout {
            samples: if turn.index == 0 {
                rollout::samples(turn, &texts, &scored, &lesson.advantages)
            } else {
                Vec::new()
            },
            tokens: completions.iter().map(|one| one.tokens.len()).sum(),
            cut_short: completions.iter().filter(|one| !one.stopped).count(),
            learned: Default::default(),
            seconds_waited,
            scored,
        };
        Ok((lesson, rollout))
    }

    fn learn(
        &self,
        pass: TrainingPass,
        (lesson, rollout): &mut (Lesson, Rollout),
        batch_size: usize,
        sink: &mut dyn Sink,
    ) -> Result<(f64, Rollout), ModelError> {
        let shares = (1.0 / batch_size as f64, self.sampler.max_new_tokens);
        let learned = lesson.learn(pass, self.sampler.softmax(self.model), shares, sink)?;
        Ok((learned.loss, Rollout { learned, ..rollout.clone() }))
    }

    /// The first turn's prompt is computed once for sampling and learning. Keeping the others' too would cost the
    /// memory of as many backward passes.
    fn run_together(
        &self,
        policy: &Policy,
        turns: &[Turn],
        rows: &mut Rows<Rollout>,
    ) -> Result<Vec<(usize, (Lesson, Rollout))>> {
        let (step, batch_size) = (rows.step, rows.batch.len());
        let first = policy.training_pass(&turns[0].prompt).map_err(|error| turns[0].example.failure(error))?;
        std::thread::scope(|scope| {
            let mut all = vec![self.sample(scope, (policy, first.prefix()), (step, &turns[0]))];
            for turn in &turns[1..] {
                let prefix = policy.prefix(&turn.prompt, turn.prompt.tokens.len() - 1);
                all.push(prefix.and_then(|prefix| self.sample(scope, (policy, &prefix), (step, turn))));
            }
            let (mut first, mut kept) = (Some(first), Vec::new());
            for (turn, sampled) in turns.iter().zip(all) {
                let pass = first.take().map_or_else(|| policy.training_pass(&turn.prompt), Ok);
                let prepared = sampled.and_then(|sampled| self.prepare(turn, sampled, || rows.work_ahead()));
                rows.learn(turn, |sink| {
                    let mut prepared = prepared?;
                    let result = self.learn(pass?, &mut prepared, batch_size, sink);
                    kept.extend((self.loss.updates_per_batch > 1).then_some((turn.index, prepared)));
                    result
                })?;
            }
            Ok(kept)
        })
    }
}

impl Objective for GrpoObjective<'_> {
    const DEFAULT_LEARNING_RATE: f64 = 1e-5;

    type Outcome = Rollout;

    fn updates(&self) -> u32 {
        self.loss.updates_per_batch
    }

    fn run(&mut self, policy: &Policy, rows: &mut Rows<Rollout>) -> Result<()> {
        self.is_first_update = rows.update == 0;
        let (mut kept, batch_size) = (std::mem::take(&mut self.kept), rows.batch.len());
        if self.is_first_update {
            kept.clear();
            let together = if self.rewarder.panel.has_remote() { ROWS_SAMPLED_TOGETHER } else { 1 };
            loop {
                let turns =
                    std::iter::from_fn(|| rows.next_turn().transpose()).take(together).collect::<Result<Vec<_>>>()?;
                if turns.is_empty() {
                    break;
                }
                kept.extend(self.run_together(policy, &turns, rows)?);
            }
        } else {
            while let Some(turn) = rows.next_turn()? {
                let Some(prepared) = kept.get_mut(&turn.index) else {
                    rows.leave_out(
                        turn.index,
                        format!("{}: it was unusable in this step's first update", turn.example.place()),
                    );
                    continue;
                };
                rows.learn(&turn, |sink| self.learn(policy.training_pass(&turn.prompt)?, prepared, batch_size, sink))?;
            }
        }
        self.kept = kept;
        Ok(())
    }

    fn end(&mut self, rollouts: &[Rollout], rows: usize) -> Result<Totals> {
        if self.is_first_update {
            self.silence.check(rollouts)?;
        }
        let totals = rollout::totals(self.rewarder.spec, rollouts, !self.rewarder.panel.is_empty());
        Ok(Totals { scale: totals.scale * (rows as f64 / rollouts.len() as f64), ..totals })
    }

    /// One greedy reply, marked without any judge.
    fn assess(&self, policy: &Policy, Turn { prompt, example, .. }: &Turn) -> Result<Vec<Measure>, ModelError> {
        let prefix = policy.prefix(prompt, prompt.tokens.len() - 1)?;
        let request = Request { prefix: &prefix, rest: prefix.rest(prompt), rng: rng(self.seed, "held out", &[]) };
        let reply = policy.generate(vec![request], Sampler { temperature: 0.0, ..self.sampler })?.remove(0);
        Ok(vec![("heldOutAccuracy".into(), mark(&example.row, &self.model.text(&reply.tokens)?, false).accuracy, 1.0)])
    }
}
