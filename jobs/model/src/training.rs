//! The gradient of a loss over several replies to one prompt, with the prompt computed once in each direction.

use candle_core::Tensor;
use reelproof_kernels::{Softmax, in_pool};

use crate::decoder::{Lane, Tape, Upstream};
use crate::policy::{batches, branches};
use crate::{Gradients, Policy, Prefix, Prompt, Result};

pub struct TrainingPass<'a> {
    policy: &'a Policy<'a>,
    prompt: &'a Prompt,
    prefix: Prefix,
    tape: Tape,
}

impl Policy<'_> {
    pub fn training_pass<'a>(&'a self, prompt: &'a Prompt) -> Result<TrainingPass<'a>> {
        let mut tape = Tape::default();
        let prefix = self.taped_prefix(prompt, prompt.tokens.len() - 1, Some(&mut tape))?;
        Ok(TrainingPass { policy: self, prompt, prefix, tape })
    }
}

impl TrainingPass<'_> {
    /// For sampling the replies from the same computation of the prompt.
    pub fn prefix(&self) -> &Prefix {
        &self.prefix
    }

    /// Adds the loss's gradient to `sum`. `slopes` gets a reply's index and the log-probabilities of its tokens,
    /// and returns the loss's derivative with respect to each.
    pub fn backward(
        self,
        replies: &[&[u32]],
        softmax: Softmax,
        mut slopes: impl FnMut(usize, &[f32]) -> Vec<f32> + Send,
        sum: &mut Gradients,
    ) -> Result<()> {
        let Self { policy, prompt, mut prefix, tape: prefix_tape } = self;
        let (decoder, no_adapter) = (&policy.model.decoder, || candle_core::Error::msg("training needs an adapter"));
        let lora = policy.lora.as_ref().ok_or_else(no_adapter)?;
        in_pool(|| {
            let (mut from_branches, mut indices) = (Vec::<Tensor>::new(), 0..);
            for replies in batches(replies) {
                let (mut caches, mut tape) = (policy.caches(replies.len()), Tape::default());
                let mut lanes = branches(&prefix, &mut caches, replies.iter().map(|reply| reply.len()));
                let (log_probs, directions) = policy.score(prompt, replies, &mut lanes, softmax, Some(&mut tape))?;
                let each = log_probs.iter().zip(&mut indices).flat_map(|(log_probs, index)| slopes(index, log_probs));
                let slopes: Vec<f32> = each.collect();
                let Some(directions) = directions.filter(|_| slopes.iter().any(|&slope| slope != 0.0)) else {
                    continue;
                };
                let d_hidden = directions.broadcast_mul(&Tensor::new(slopes, directions.device())?.unsqueeze(1)?)?;
                let mut found = decoder.backward(tape, &lanes, lora, Upstream::Hidden(&d_hidden))?;
                sum.add(found.factors)?;
                for (new, old) in found.shared.iter_mut().zip(&from_branches) {
                    *new = (&*new + old)?;
                }
                from_branches = found.shared;
            }
            if from_branches.is_empty() {
                return Ok(());
            }
            let lanes = [Lane { rows: prefix.cache.tokens, shared: None, own: &mut prefix.cache }];
            sum.add(decoder.backward(prefix_tape, &lanes, lora, Upstream::KeyValues(&from_branches))?.factors)
        })
    }
}
