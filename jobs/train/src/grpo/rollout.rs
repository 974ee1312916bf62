//! What each prompt adds to a step's metrics and samples.

use std::collections::BTreeMap;

use reelproof_consult::Scored;
use reelproof_spec::{Grpo, Metrics, Reason, Result, Variant};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lesson::Learned;
use crate::{Totals, Turn, health};

/// A consultant that gives no opinion in this many steps running is down.
const SILENT_STEPS: u32 = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Rollout {
    pub scored: Scored,
    pub learned: Learned,
    pub tokens: usize,
    pub cut_short: usize,
    /// For the rewards, with nothing else to do.
    pub seconds_waited: f64,
    pub samples: Vec<Value>,
}

/// A group's best and worst replies.
pub fn samples(turn: &Turn, texts: &[String], scored: &Scored, advantages: &[f64]) -> Vec<Value> {
    let mut order: Vec<usize> = (0..texts.len()).collect();
    order.sort_by(|&a, &b| scored.terms[b].total.total_cmp(&scored.terms[a].total));
    let sample = |index: usize| {
        let (row, terms) = (&turn.example.row, &scored.terms[index]);
        json!({
            "id": row.id, "media": row.media_name(), "question": row.question, "options": row.options, "answer": row.answer,
            "completion": texts[index], "rewards": terms.values, "reward": terms.total, "advantage": advantages[index],
        })
    };
    vec![sample(order[0]), sample(order[order.len() - 1])]
}

pub fn totals(spec: &Grpo, rollouts: &[Rollout], consults: bool) -> Totals {
    let (loss, replies) = (spec.loss.resolved(), (rollouts.len() * spec.group_size as usize) as f64);
    let total = |part: fn(&Rollout) -> f64| rollouts.iter().map(part).sum::<f64>();
    let (learned_tokens, always) = (total(|one| one.learned.tokens as f64).max(1.0), true);
    let is_flat = |one: &Rollout| one.scored.terms.iter().all(|terms| terms.total == one.scored.terms[0].total).into();
    let missing = |one: &Rollout| one.scored.tallies.values().map(|tally| tally.missing.len() as f64).sum();
    let all = [
        ("kl", total(|one| one.learned.kl) / replies, loss.beta > 0.0),
        ("clipped", total(|one| one.learned.clipped_tokens as f64) / learned_tokens, loss.updates_per_batch > 1),
        ("missingVerdicts", total(missing), consults),
        ("rewardWaitSeconds", total(|one| one.seconds_waited), consults),
        ("completionTokens", total(|one| one.tokens as f64) / replies, always),
        ("truncated", total(|one| one.cut_short as f64) / replies, always),
        (health::EQUAL_GROUPS, total(is_flat) / rollouts.len() as f64, always),
    ];
    let mut sums = Metrics::new();
    for terms in rollouts.iter().flat_map(|one| &one.scored.terms) {
        for (name, value) in
            terms.values.iter().map(|(name, value)| (name.as_str(), value)).chain([("reward", &terms.total)])
        {
            *sums.entry(name.into()).or_default() += value;
        }
    }
    let shown = all.into_iter().filter(|&(_, _, shown)| shown).map(|(name, value, _)| (name.to_owned(), value));
    let most_tokens = replies * f64::from(spec.sampling.max_new_tokens);
    Totals {
        scale: if loss.variant == Variant::Dapo { most_tokens / learned_tokens } else { 1.0 },
        samples: rollouts.iter().flat_map(|one| one.samples.clone()).collect(),
        ..Totals::of(shown.chain(sums.into_iter().map(|(name, sum)| (name, sum / replies))))
    }
}

/// For each term, how many steps running it has asked and heard nothing.
#[derive(Default)]
pub struct Silence(BTreeMap<String, u32>);

impl Silence {
    pub fn check(&mut self, rollouts: &[Rollout]) -> Result<()> {
        let mut heard = BTreeMap::<&String, (usize, Option<&String>)>::new();
        for (term, tally) in rollouts.iter().flat_map(|one| &one.scored.tallies) {
            let (given, cause) = heard.entry(term).or_default();
            (*given, *cause) = (*given + tally.given, cause.or(tally.missing.first()));
        }
        for (term, (given, cause)) in heard {
            let steps = self.0.entry(term.clone()).or_default();
            *steps = if given > 0 { 0 } else { *steps + u32::from(cause.is_some()) };
            let Some(cause) = cause else { continue };
            if *steps >= SILENT_STEPS {
                return Err(Reason::JudgeUnavailable.because(format!(
                    "no verdict for {term} came in {SILENT_STEPS} steps running: {cause}; restore it, and training goes on from here"
                )));
            }
            tracing::warn!("a verdict is missing, so its group gets no {term} reward: {cause}");
        }
        Ok(())
    }
}
