//! The gradient of a loss over several replies to one prompt, with the prompt computed once in each direction.
//!
//! Under LoRA, each micro-batch of replies but the last goes back through the decoder on its own. Under full tuning they
//! all wait for the prompt and go with it, block by block, so that a block's large gradient is handed on once and freed.

use candle_core::{DType, Tensor};
use reelproof_kernels::Softmax;

use crate::network::decoder::{Decoder, Tape};
use crate::network::tower::Piece;
use crate::parameters::accumulate;
use crate::policy::{Branches, by_reply};
use crate::{Gradients, Policy, Prefix, Prompt, Result, Sink};

pub struct TrainingPass<'a> {
    policy: &'a Policy<'a>,
    prompt: &'a Prompt,
    prefix: Prefix,
    tape: Tape,
    tower_tape: Vec<Piece>,
    /// For each block, the gradient of the prefix's keys and values so far.
    from_branches: Vec<Option<Tensor>>,
    /// The gradients of the terms that the prefix's first blocks took from the tower, from the last.
    d_deep: Vec<Option<Tensor>>,
}

impl Policy<'_> {
    pub fn training_pass<'a>(&'a self, prompt: &'a Prompt) -> Result<TrainingPass<'a>> {
        self.begin(prompt, 0).map(|(pass, _)| pass)
    }

    /// As [`TrainingPass::backward`] of one reply. It runs with its prompt, which saves reading the weights again.
    pub fn backward_alone(
        &self,
        prompt: &Prompt,
        reply: &[u32],
        slopes: impl FnOnce(&[f32]) -> Vec<f32> + Send,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let mut whole = prompt.clone();
        whole.tokens.extend(reply);
        self.decoder.ops.in_pool(|| {
            let ((mut pass, output), mut of_ends) = (self.begin(&whole, reply.len())?, Gradients::default());
            pass.tape.dx = pass.through_head(&output, reply, Softmax::PLAIN, slopes, &mut of_ends)?;
            pass.finish(Vec::new(), of_ends, sink)
        })
    }

    fn begin<'a>(&'a self, prompt: &'a Prompt, predicting: usize) -> Result<(TrainingPass<'a>, Tensor)> {
        let (mut tape, mut tower_tape) = (Tape::new(self.model.pace.recompute), Vec::new());
        let (prefix, output) =
            self.taped_prefix(prompt, prompt.tokens.len() - 1, predicting, Some(&mut tape), Some(&mut tower_tape))?;
        let (from_branches, d_deep) = (vec![None; self.decoder.spec.blocks.len()], Vec::new());
        Ok((TrainingPass { policy: self, prompt, prefix, tape, tower_tape, from_branches, d_deep }, output))
    }
}

impl TrainingPass<'_> {
    /// For sampling the replies from the same computation of the prompt.
    pub fn prefix(&self) -> &Prefix {
        &self.prefix
    }

    /// Hands `sink` the loss's gradient. `slopes` gets a reply's index and the log-probabilities of its tokens,
    /// and returns the loss's derivative with respect to each.
    pub fn backward(
        self,
        replies: &[&[u32]],
        softmax: Softmax,
        mut slopes: impl FnMut(usize, &[f32]) -> Vec<f32> + Send,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let (batches, mut indices) = (self.policy.batches(replies), 0..);
        let of_each = |replies: &[&[f32]]| {
            replies.iter().zip(&mut indices).flat_map(|(log_probs, index)| slopes(index, log_probs)).collect()
        };
        self.backward_in(batches, softmax, of_each, sink)
    }

    /// For a loss that compares replies. Each micro-batch's replies go to `slopes` together, which returns the
    /// derivatives end to end.
    pub fn backward_in<'r>(
        mut self,
        micro_batches: impl Iterator<Item = &'r [&'r [u32]]> + Send,
        softmax: Softmax,
        mut slopes: impl FnMut(&[&[f32]]) -> Vec<f32> + Send,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let policy = self.policy;
        policy.decoder.ops.in_pool(|| {
            let (mut waiting, mut of_ends) = (Vec::new(), Gradients::default());
            for replies in micro_batches {
                if policy.lora.is_some() && !waiting.is_empty() {
                    self.walk(&mut std::mem::take(&mut waiting), false, sink)?;
                }
                let slopes = |flat: &[f32]| slopes(&Vec::from_iter(by_reply(flat, replies)));
                let mut tape = Tape::new(policy.model.pace.recompute);
                let branches = policy.branches(self.prompt, &self.prefix, replies, Some(&mut tape))?;
                tape.dx = self.through_head(&branches.output, &replies.concat(), softmax, slopes, &mut of_ends)?;
                waiting.extend(tape.dx.is_some().then_some((branches, tape)));
            }
            self.finish(waiting, of_ends, sink)
        })
    }

    /// Takes the prompt back, with the micro-batches that wait for it.
    fn finish(mut self, mut waiting: Vec<(Branches, Tape)>, mut of_ends: Gradients, sink: &mut dyn Sink) -> Result<()> {
        if waiting.is_empty() && self.from_branches[0].is_none() && self.tape.dx.is_none() {
            return Ok(());
        }
        let tied = of_ends.0.remove(&self.policy.decoder.spec.embeddings.name);
        sink.take(of_ends)?;
        self.walk(&mut waiting, true, sink)?;
        if self.policy.lora.is_some() { Ok(()) } else { self.finish_inputs(waiting, tied, sink) }
    }

    /// The gradient of the last block's output, unless the loss doesn't depend on it.
    fn through_head(
        &self,
        output: &Tensor,
        targets: &[u32],
        softmax: Softmax,
        slopes: impl FnOnce(&[f32]) -> Vec<f32>,
        found: &mut Gradients,
    ) -> Result<Option<Tensor>> {
        let (Decoder { ops, ends, spec, .. }, adapted) = (self.policy.decoder, self.policy.lora.is_some());
        let hidden = ends.final_norm.forward(output)?;
        let (log_probs, directions) = ops.log_probs(&hidden, &ends.head, targets, softmax, adapted)?;
        let slopes = slopes(&log_probs);
        if slopes.iter().all(|&slope| slope == 0.0) {
            return Ok(None);
        }
        let d_hidden = match directions {
            Some(directions) => directions.broadcast_mul(&Tensor::new(slopes, ops.device())?.unsqueeze(1)?)?,
            None => {
                if !found.0.contains_key(&spec.head.name) {
                    found.add(&spec.head.name, Tensor::zeros(&spec.head.shape[..], DType::F32, ops.device())?)?;
                }
                ops.log_probs_backward((&hidden, &ends.head), targets, softmax, &slopes, &found.0[&spec.head.name])?
            }
        };
        ends.final_norm.backward(output, &d_hidden, None, (!adapted).then_some(found)).map(Some)
    }

    fn walk(&mut self, micro_batches: &mut [(Branches, Tape)], with_prefix: bool, sink: &mut dyn Sink) -> Result<()> {
        let (decoder, lora) = (self.policy.decoder, self.policy.lora.as_ref());
        let levels = self.policy.tower.filter(|_| !self.tower_tape.is_empty()).map_or(0, |tower| tower.deep_levels());
        let Self { prefix, tape, from_branches, d_deep, .. } = self;
        let prefix = &*prefix;
        let mut of_branches = |sum: &mut Option<Tensor>| -> Result<Gradients> {
            let mut found = Gradients::default();
            for (Branches { caches, .. }, tape) in micro_batches.iter_mut() {
                let runs = Vec::from_iter(caches.iter().map(|own| (Some(&prefix.cache), own)));
                decoder
                    .step_back(tape, &runs, lora, None, &mut found)?
                    .into_iter()
                    .try_for_each(|shared| accumulate(sum, shared))?;
            }
            Ok(found)
        };
        let mut ahead = None;
        for index in (0..from_branches.len()).rev() {
            let (lower, own) = from_branches.split_at_mut(index);
            let mut found = ahead.take().unwrap_or_else(|| of_branches(&mut own[0]))?;
            if with_prefix {
                let has_all_rows = index + 1 < decoder.spec.blocks.len();
                d_deep.extend((index < levels).then(|| tape.dx.clone().filter(|_| has_all_rows)));
                // An adapter's gradients are small, so the replies go a block ahead, and fill the prompt's waits.
                let (stepped, next) = decoder.ops.join(
                    || decoder.step_back(tape, &[(None, &prefix.cache)], lora, own[0].take(), &mut found),
                    || lower.last_mut().filter(|_| lora.is_some()).map(&mut of_branches),
                );
                ahead = stepped.map(|_| next)?;
            }
            sink.take(found)?;
        }
        Ok(())
    }

    /// Takes the gradient of the first block's input on to the embeddings and the tower.
    fn finish_inputs(
        &mut self,
        micro_batches: Vec<(Branches, Tape)>,
        tied: Option<Tensor>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Decoder { spec, ops, .. } = self.policy.decoder;
        let mut tokens = self.prompt.tokens[..self.prefix.cache.tokens].to_vec();
        let mut dx = Vec::from_iter(self.tape.dx.take());
        for (branches, tape) in micro_batches {
            tokens.extend(branches.tokens);
            dx.extend(tape.dx);
        }
        let (dx, placeholder) = (Tensor::cat(&dx, 0)?, self.prompt.visual.as_ref().map(|&(token, _)| token));
        let (visual, mut text): (Vec<u32>, Vec<u32>) =
            (0..tokens.len() as u32).partition(|&row| Some(tokens[row as usize]) == placeholder);
        text.retain(|&row| Some(tokens[row as usize]) != spec.padding);

        let d_table = tied.map_or_else(|| Tensor::zeros(&spec.embeddings.shape[..], DType::F32, ops.device()), Ok)?;
        let ids = Tensor::from_iter(text.iter().map(|&row| tokens[row as usize]), ops.device())?;
        let d_embeddings = d_table.index_add(&ids, &dx.index_select(&Tensor::new(text, ops.device())?, 0)?, 0)?;
        drop(d_table);
        sink.take(Gradients([(spec.embeddings.name.clone(), d_embeddings)].into()))?;

        let Some(tower) = self.policy.tower.filter(|_| !self.tower_tape.is_empty()) else { return Ok(()) };
        let rows = Tensor::new(visual, ops.device())?;
        let mut levels = vec![dx.index_select(&rows, 0)?];
        for _ in 0..tower.deep_levels() {
            levels.push(
                self.d_deep.pop().flatten().map_or_else(|| levels[0].zeros_like(), |dx| dx.index_select(&rows, 0))?,
            );
        }
        tower.backward(std::mem::take(&mut self.tower_tape), &Tensor::cat(&levels, 1)?, sink)
    }
}
