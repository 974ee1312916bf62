//! One prompt's replies, and the one loss of which GRPO's variants are settings.

use reelproof_model::{Completion, Policy, Prompt, Result, Sink, Softmax, TrainingPass};
use reelproof_spec::{Loss, Variant};
use serde::{Deserialize, Serialize};

/// Video-R1's bound on a token's log-ratio in the KL estimate.
const LARGEST_LOG_RATIO: f64 = 10.0;

pub struct Lesson {
    loss: Loss,
    /// The distinct replies that count.
    branches: Vec<Branch>,
    /// One for each reply.
    pub advantages: Vec<f64>,
}

/// Equal replies are computed once.
struct Branch {
    tokens: Vec<u32>,
    /// Their places in the group.
    replies: Vec<usize>,
    /// Log-probabilities under the reference, and under the policy that drew the reply.
    anchors: Option<Vec<f32>>,
    drawn: Option<Vec<f32>>,
}

/// Sums over a group's replies.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Learned {
    pub loss: f64,
    /// Of each reply's mean.
    pub kl: f64,
    pub tokens: usize,
    pub clipped_tokens: usize,
}

impl Lesson {
    pub fn new(loss: Loss, completions: &[Completion]) -> Self {
        let mut branches = Vec::<Branch>::new();
        for (index, Completion { tokens, stopped, .. }) in completions.iter().enumerate() {
            match branches.iter_mut().find(|branch| branch.tokens == *tokens) {
                _ if loss.mask_truncated && !stopped => {}
                Some(branch) => branch.replies.push(index),
                None => {
                    branches.push(Branch { tokens: tokens.clone(), replies: vec![index], anchors: None, drawn: None })
                }
            }
        }
        Self { loss, branches, advantages: Vec::new() }
    }

    pub fn anchor_to(&mut self, reference: &Policy, prompt: &Prompt, softmax: Softmax) -> Result<()> {
        let replies: Vec<_> = self.branches.iter().map(|branch| branch.tokens.as_slice()).collect();
        let anchors = reference.log_probs(prompt, &replies, softmax)?;
        self.branches.iter_mut().zip(anchors).for_each(|(branch, anchors)| branch.anchors = Some(anchors));
        Ok(())
    }

    /// Adds the gradient of `weight` times the mean over the replies. The first call's policy must be the one that
    /// drew them. Where the variant doesn't divide by a reply's own length, it divides by `longest`.
    pub fn learn(
        &mut self,
        pass: TrainingPass,
        softmax: Softmax,
        (weight, longest): (f64, usize),
        sink: &mut dyn Sink,
    ) -> Result<Learned> {
        let (mut learned, tokens) =
            (Learned::default(), Vec::from_iter(self.branches.iter().map(|one| one.tokens.clone())));
        let slopes = |index: usize, log_probs: &[f32]| {
            let Branch { replies, anchors, drawn, .. } = &mut self.branches[index];
            let by_own_length = matches!(self.loss.variant, Variant::Grpo | Variant::Gspo);
            let share = weight / (self.advantages.len() * if by_own_length { log_probs.len() } else { longest }) as f64;
            let ratios = ratios(self.loss.variant, log_probs, drawn.get_or_insert_with(|| log_probs.to_vec()));
            let slope = |((&log_prob, &anchor), ratio): ((&f32, &f32), f64)| {
                let ((kl, kl_slope), mut slope) = (kl_estimate(f64::from(anchor - log_prob)), 0.0);
                for advantage in replies.iter().map(|&reply| self.advantages[reply]) {
                    let bounded = ratio.clamp(1.0 - self.loss.clip_low, 1.0 + self.loss.clip_high);
                    let clipped = bounded * advantage < ratio * advantage;
                    learned.loss += share * (self.loss.beta * kl - advantage * if clipped { bounded } else { ratio });
                    learned.kl += kl / log_probs.len() as f64;
                    (learned.tokens, learned.clipped_tokens) =
                        (learned.tokens + 1, learned.clipped_tokens + usize::from(clipped));
                    slope += share * (self.loss.beta * kl_slope - if clipped { 0.0 } else { advantage * ratio });
                }
                slope as f32
            };
            log_probs.iter().zip(anchors.as_deref().unwrap_or(log_probs)).zip(ratios).map(slope).collect()
        };
        pass.backward(&Vec::from_iter(tokens.iter().map(Vec::as_slice)), softmax, slopes, sink)?;
        Ok(learned)
    }
}

/// Each token's probability over what it was when drawn. GSPO gives all of them the geometric mean.
fn ratios(variant: Variant, log_probs: &[f32], drawn: &[f32]) -> Vec<f64> {
    let gaps = log_probs.iter().zip(drawn).map(|(now, then)| f64::from(now - then));
    match variant {
        Variant::Gspo => vec![(gaps.sum::<f64>() / drawn.len() as f64).exp(); drawn.len()],
        _ => gaps.map(f64::exp).collect(),
    }
}

/// From the reference's log-probability minus the policy's. Returns its derivative by the policy's too.
fn kl_estimate(gap: f64) -> (f64, f64) {
    let bounded = gap.clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO);
    (bounded.exp_m1() - bounded, if bounded == gap { -gap.exp_m1() } else { 0.0 })
}
