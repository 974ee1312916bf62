//! A model with an adapter, or none. Any number of policies share one copy of the base weights.

use candle_core::Tensor;
use reelproof_kernels::{Softmax, in_pool};

use crate::decoder::{Cache, Lane, Lora, Tape};
use crate::{Adapter, Model, Prompt, Result};

/// Branches are run together up to about this many tokens, which bounds a pass's memory.
const TOKENS_AT_ONCE: usize = 320;

pub struct Policy<'a> {
    pub(crate) model: &'a Model,
    pub(crate) lora: Option<Lora>,
}

/// The start of a prompt, computed once for all that continue it.
pub struct Prefix {
    pub(crate) cache: Cache,
}

impl Prefix {
    /// The tokens of `prompt` that come after this prefix.
    pub fn rest<'a>(&self, prompt: &'a Prompt) -> &'a [u32] {
        &prompt.tokens[self.cache.tokens..]
    }
}

impl Model {
    pub fn policy(&self, adapter: Option<&Adapter>) -> Result<Policy<'_>> {
        Ok(Policy { model: self, lora: adapter.map(|adapter| self.decoder.lora(adapter)).transpose()? })
    }
}

impl Policy<'_> {
    /// Computes the first `count` tokens. At least one must be left, since a prefix predicts nothing itself.
    pub fn prefix(&self, prompt: &Prompt, count: usize) -> Result<Prefix> {
        self.taped_prefix(prompt, count, None)
    }

    pub(crate) fn taped_prefix(&self, prompt: &Prompt, count: usize, tape: Option<&mut Tape>) -> Result<Prefix> {
        self.model.check_length(prompt.tokens.len())?;
        let (decoder, x) = (&self.model.decoder, self.model.embed(prompt, count)?);
        let mut cache = decoder.cache();
        in_pool(|| {
            decoder.fill(x, &mut [Lane { rows: count, shared: None, own: &mut cache }], self.lora.as_ref(), tape)
        })?;
        Ok(Prefix { cache })
    }

    /// Feeds each sequence more tokens, and returns the logits that follow each one's last.
    pub(crate) fn step(&self, lanes: &mut [Lane], tokens: &[u32]) -> Result<Vec<Vec<f32>>> {
        let decoder = &self.model.decoder;
        let hidden = decoder.forward(decoder.embed(tokens)?, lanes, self.lora.as_ref(), None)?;
        let last_rows = lanes.iter().scan(0, |end, lane| {
            *end += lane.rows as u32;
            Some(*end - 1)
        });
        let last = hidden.index_select(&Tensor::from_iter(last_rows, hidden.device())?, 0)?;
        Ok(decoder.head.forward(&last)?.to_vec2()?)
    }

    /// The logits of the token that follows each continuation of `prefix`.
    pub fn next_logits(&self, prefix: &Prefix, continuations: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let rows = continuations.iter().map(|tokens| tokens.len());
        self.model.check_length(prefix.cache.tokens + rows.clone().max().unwrap_or(0))?;
        let mut caches = self.caches(continuations.len());
        in_pool(|| self.step(&mut branches(prefix, &mut caches, rows), &continuations.concat()))
    }

    /// The log-probability of every token of each reply to `prompt`.
    pub fn log_probs(&self, prompt: &Prompt, replies: &[&[u32]], softmax: Softmax) -> Result<Vec<Vec<f32>>> {
        let prefix = self.prefix(prompt, prompt.tokens.len() - 1)?;
        let mut all = Vec::new();
        for replies in batches(replies) {
            let mut caches = self.caches(replies.len());
            let mut lanes = branches(&prefix, &mut caches, replies.iter().map(|reply| reply.len()));
            all.extend(in_pool(|| self.score(prompt, replies, &mut lanes, softmax, None))?.0);
        }
        Ok(all)
    }

    /// Each branch starts with the prompt's last token, so that its own rows predict all of its reply.
    /// With a tape, also returns each log-probability's gradient with respect to its hidden state.
    pub(crate) fn score(
        &self,
        prompt: &Prompt,
        replies: &[&[u32]],
        lanes: &mut [Lane],
        softmax: Softmax,
        tape: Option<&mut Tape>,
    ) -> Result<(Vec<Vec<f32>>, Option<Tensor>)> {
        let (decoder, with_gradient) = (&self.model.decoder, tape.is_some());
        let mut inputs = Vec::new();
        for reply in replies {
            self.model.check_length(prompt.tokens.len() + reply.len())?;
            inputs.extend(prompt.tokens.last().into_iter().chain(*reply).take(reply.len()));
        }
        let hidden = decoder.forward(decoder.embed(&inputs)?, lanes, self.lora.as_ref(), tape)?;
        let (flat, gradient) =
            decoder.ops.log_probs(&hidden, &decoder.head, &replies.concat(), softmax, with_gradient)?;
        let mut flat = flat.into_iter();
        Ok((replies.iter().map(|reply| flat.by_ref().take(reply.len()).collect()).collect(), gradient))
    }

    pub(crate) fn caches(&self, count: usize) -> Vec<Cache> {
        (0..count).map(|_| self.model.decoder.cache()).collect()
    }
}

pub(crate) fn branches<'a>(
    prefix: &'a Prefix,
    caches: &'a mut [Cache],
    rows: impl Iterator<Item = usize>,
) -> Vec<Lane<'a>> {
    caches.iter_mut().zip(rows).map(|(own, rows)| Lane { rows, shared: Some(&prefix.cache), own }).collect()
}

pub(crate) fn batches<'a, 'b>(replies: &'a [&'b [u32]]) -> impl Iterator<Item = &'a [&'b [u32]]> {
    let longest = replies.iter().map(|reply| reply.len()).max().unwrap_or(1);
    let count = replies.len().div_ceil((TOKENS_AT_ONCE / longest).max(1));
    replies.chunks(replies.len().div_ceil(count.max(1)).max(1))
}
