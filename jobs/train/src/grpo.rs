//! GRPO with one update for each batch of samples, so the probability ratio is 1 and nothing is clipped.

use reelproof_feed::{Example, Loaded, caller_error, model_failure, rng, sampler};
use reelproof_model::{Model, ModelError, Policy, Prompt, Request, Sampler, Sink, Softmax, TrainingPass};
use reelproof_scoring::{Judge, Reply, Terms, advantages, question_text, score_group};
use reelproof_spec::{Grpo, Metrics, PromptStyle, Reason, Result, Training};
use serde::{Deserialize, Serialize};

use crate::{Objective, Turn, prompt_style};

/// A judge that gives no verdict in this many steps running is down.
const SILENT_STEPS: u32 = 3;
/// Video-R1's bound on a token's log-ratio in the KL estimate.
const LARGEST_LOG_RATIO: f64 = 10.0;

/// One prompt's replies with their advantages.
pub struct Group<'a> {
    pub prompt: &'a Prompt,
    pub replies: &'a [&'a [u32]],
    pub advantages: &'a [f64],
    pub softmax: Softmax<'a>,
    pub beta: f64,
    /// This group's share of the batch.
    pub weight: f64,
}

/// Adds the gradient of the mean, over replies and then over their tokens, of β·KL − advantage.
/// Returns that loss and the KL, both weighted.
pub fn add_group_gradient(
    pass: TrainingPass,
    reference: Option<&Policy>,
    group: Group,
    sink: &mut dyn Sink,
) -> Result<(f64, f64), ModelError> {
    // Equal replies are computed once, with their shares and advantages added up.
    let (mut distinct, mut shares) = (Vec::<&[u32]>::new(), Vec::<(f64, f64)>::new());
    for (reply, advantage) in group.replies.iter().zip(group.advantages) {
        let index = distinct.iter().position(|other| other == reply).unwrap_or_else(|| {
            distinct.push(reply);
            shares.push((0.0, 0.0));
            distinct.len() - 1
        });
        let share = group.weight / (group.replies.len() * reply.len()) as f64;
        shares[index] = (shares[index].0 + share, shares[index].1 + share * advantage);
    }
    let anchors = reference.map(|reference| reference.log_probs(group.prompt, &distinct, group.softmax)).transpose()?;
    let (mut gain, mut kl) = (0.0, 0.0);
    let slopes = |index: usize, log_probs: &[f32]| {
        let (share, advantage) = shares[index];
        let slope = |(&log_prob, &anchor): (&f32, &f32)| {
            let ratio = f64::from(anchor - log_prob);
            let bounded = ratio.clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO);
            gain += advantage;
            kl += share * (bounded.exp_m1() - bounded);
            let pull = if ratio.abs() > LARGEST_LOG_RATIO { 0.0 } else { ratio.exp_m1() };
            (-advantage - share * group.beta * pull) as f32
        };
        log_probs.iter().zip(anchors.as_ref().map_or(log_probs, |anchors| &anchors[index])).map(slope).collect()
    };
    pass.backward(&distinct, group.softmax, slopes, sink)?;
    Ok((group.beta * kl - gain, kl))
}

pub struct GrpoObjective<'a> {
    model: &'a Model,
    spec: &'a Grpo,
    seed: u32,
    sampler: Sampler,
    /// The model that the job started with, adapter included. Without a KL term it is never loaded.
    reference: Option<Policy<'a>>,
    judge: Option<&'a dyn Judge>,
    silent_steps: u32,
    batch_size: usize,
}

/// What one prompt added to a step.
#[derive(Serialize, Deserialize)]
pub struct Rollout {
    terms: Vec<Terms>,
    lengths: Vec<usize>,
    cut_short: usize,
    kl: f64,
}

impl<'a> GrpoObjective<'a> {
    pub fn new(start: &'a Loaded, spec: &'a Grpo, seed: u32, judge: Option<&'a dyn Judge>) -> Result<Self> {
        let reference =
            (spec.beta > 0.0).then(|| start.model.policy(start.adapter.as_ref())).transpose().map_err(model_failure)?;
        Ok(Self {
            model: &start.model,
            spec,
            seed,
            sampler: sampler(&spec.sampling, 1.0),
            reference,
            judge,
            silent_steps: 0,
            batch_size: 0,
        })
    }

    pub fn style(training: &Training, example: &Example) -> PromptStyle {
        prompt_style(training, example).unwrap_or(PromptStyle::Cot)
    }

    fn roll_out(&self, policy: &Policy, turn: &Turn, sink: &mut dyn Sink) -> Result<(f64, Rollout), ModelError> {
        let (row, style) = (&turn.example.row, Self::style(&self.spec.training, turn.example));
        let prompt = self.model.prompt(turn.visual.as_ref(), &question_text(row, style))?;
        let pass = policy.training_pass(&prompt)?;
        let request = |sample: u32| {
            let rng = rng(self.seed, "sample", &[turn.step, turn.index as u64, sample.into()]);
            Request { prefix: pass.prefix(), rest: pass.prefix().rest(&prompt), rng }
        };
        let completions = policy.generate((0..self.spec.group_size).map(request).collect(), self.sampler)?;
        let tokens: Vec<&[u32]> = completions.iter().map(|completion| completion.tokens.as_slice()).collect();

        let replies =
            tokens.iter().map(|tokens| self.model.text(tokens).map(|text| Reply { text, tokens: tokens.len() }));
        let replies = replies.collect::<Result<Vec<_>, _>>()?;
        let terms = score_group(row, style, &replies, &self.spec.rewards, self.judge).map_err(caller_error)?;
        let advantages = advantages(&terms.iter().map(|terms| terms.total).collect::<Vec<_>>());

        let (softmax, weight) = (self.sampler.softmax(self.model), 1.0 / self.batch_size as f64);
        let group =
            Group { prompt: &prompt, replies: &tokens, advantages: &advantages, softmax, beta: self.spec.beta, weight };
        let (loss, kl) = add_group_gradient(pass, self.reference.as_ref(), group, sink)?;
        let cut_short = completions.iter().filter(|completion| !completion.stopped).count();
        Ok((loss, Rollout { terms, lengths: tokens.iter().map(|tokens| tokens.len()).collect(), cut_short, kl }))
    }

    fn check_judge(&mut self, rollouts: &[Rollout]) -> Result<()> {
        let verdicts: Vec<_> =
            rollouts.iter().flat_map(|rollout| &rollout.terms).flat_map(|terms| &terms.verdict).collect();
        let cause = verdicts.iter().find_map(|verdict| verdict.as_ref().err());
        if verdicts.iter().any(|verdict| verdict.is_ok()) {
            self.silent_steps = 0;
        } else if cause.is_some() {
            self.silent_steps += 1;
        }
        let Some(cause) = cause else { return Ok(()) };
        if self.silent_steps >= SILENT_STEPS {
            let message = format!(
                "no verdict came in {SILENT_STEPS} steps running: {cause}; restore the judge, and training goes on from here"
            );
            return Err(Reason::JudgeUnavailable.because(message));
        }
        tracing::warn!("a verdict is missing, so its group gets no evidence reward: {cause}");
        Ok(())
    }

    fn metrics(&self, rollouts: &[Rollout]) -> Metrics {
        let replies = (rollouts.len() * self.spec.group_size as usize) as f64;
        let total = |part: fn(&Rollout) -> f64| rollouts.iter().map(part).sum::<f64>();
        let sum = |term: fn(&Terms) -> f64| rollouts.iter().flat_map(|rollout| &rollout.terms).map(term).sum::<f64>();
        let equal_groups =
            total(|rollout| rollout.terms.iter().all(|terms| terms.total == rollout.terms[0].total).into());
        let (always, judged) = (true, self.judge.is_some());
        let all = [
            ("kl", total(|rollout| rollout.kl), self.spec.beta > 0.0),
            ("reward", sum(|terms| terms.total) / replies, always),
            ("accuracy", sum(|terms| terms.accuracy) / replies, always),
            ("format", sum(|terms| terms.format) / replies, always),
            ("length", sum(|terms| terms.length) / replies, self.spec.rewards.length.is_some()),
            ("visualEvidence", sum(|terms| terms.visual_evidence) / replies, judged),
            ("missingVerdicts", sum(|terms| matches!(terms.verdict, Some(Err(_))).into()), judged),
            ("completionTokens", total(|rollout| rollout.lengths.iter().sum::<usize>() as f64) / replies, always),
            ("truncated", total(|rollout| rollout.cut_short as f64) / replies, always),
            (crate::health::EQUAL_GROUPS, equal_groups / rollouts.len() as f64, always),
        ];
        all.into_iter().filter(|&(_, _, shown)| shown).map(|(name, value, _)| (name.to_owned(), value)).collect()
    }
}

impl Objective for GrpoObjective<'_> {
    const DEFAULT_LEARNING_RATE: f64 = 1e-5;

    type Outcome = Rollout;

    fn begin(&mut self, batch: &[&Example]) -> Result<()> {
        self.batch_size = batch.len();
        Ok(())
    }

    fn run(&self, policy: &Policy, turn: &Turn, sink: &mut dyn Sink) -> Result<(f64, Rollout)> {
        self.roll_out(policy, turn, sink).map_err(|error| turn.example.failure(error))
    }

    fn end(&mut self, rollouts: &[Rollout]) -> Result<Metrics> {
        self.check_judge(rollouts)?;
        Ok(self.metrics(rollouts))
    }
}
