//! A model's weights with an adapter, or none. Any number of policies share one copy of the base weights.

use candle_core::Tensor;
use reelproof_kernels::Softmax;

use crate::network::decoder::{Cache, Decoder, Input, Lane, Lora, Tape};
use crate::network::tower::{Piece, Tower};
use crate::{Adapter, Content, Model, Network, Prompt, Result};

pub struct Policy<'a> {
    pub(crate) model: &'a Model,
    pub(crate) decoder: &'a Decoder,
    /// One that is being trained.
    pub(crate) tower: Option<&'a Tower>,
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
        let decoder = self.decoder()?;
        Ok(Policy {
            model: self,
            decoder,
            tower: None,
            lora: adapter.map(|adapter| decoder.lora(adapter)).transpose()?,
        })
    }

    pub fn policy_of<'a>(&'a self, network: &'a Network) -> Policy<'a> {
        Policy { model: self, decoder: &network.decoder, tower: network.tower.as_ref(), lora: None }
    }
}

impl Policy<'_> {
    /// Computes the first `count` tokens, which must take in all of the media. At least one must be left, since a
    /// prefix predicts nothing itself.
    pub fn prefix(&self, prompt: &Prompt, count: usize) -> Result<Prefix> {
        self.taped_prefix(prompt, count, 0, None, None).map(|(prefix, _)| prefix)
    }

    /// With the last block's output for the last `predicting` tokens.
    pub(crate) fn taped_prefix(
        &self,
        prompt: &Prompt,
        count: usize,
        predicting: usize,
        tape: Option<&mut Tape>,
        tower_tape: Option<&mut Vec<Piece>>,
    ) -> Result<(Prefix, Tensor)> {
        self.model.architecture.check_length(prompt.tokens.len())?;
        let mut cache = self.decoder.cache();
        let output = self.decoder.ops.in_pool(|| {
            let lanes = &mut [Lane { rows: count, shared: None, own: &mut cache }];
            let input = Input { predicting, ..self.embed(prompt, count, tower_tape)? };
            self.decoder.forward(input, lanes, self.lora.as_ref(), tape)
        })?;
        Ok((Prefix { cache }, output))
    }

    fn embed<'a>(&self, prompt: &'a Prompt, count: usize, tower_tape: Option<&mut Vec<Piece>>) -> Result<Input<'a>> {
        let (tokens, hidden) = (&prompt.tokens[..count], self.decoder.spec.hidden());
        let text = self.decoder.text(tokens)?;
        let Some((placeholder, visual)) = &prompt.visual else { return Ok(text) };
        let features = match (&visual.content, self.tower) {
            (Content::Frames(frames), Some(tower)) => tower.forward(frames, tower_tape)?,
            _ => self.model.features(visual)?,
        };
        let mut feature_rows = count as u32..;
        let source = |(&token, row)| if token == *placeholder { feature_rows.next() } else { Some(row) };
        let rows = Tensor::from_iter(tokens.iter().zip(0..).filter_map(source), features.device())?;
        if feature_rows.start as usize != count + features.dim(0)? {
            return Err(candle_core::Error::msg("the prompt's placeholders don't match its features").into());
        }
        let place = |level: usize, text: &Tensor| {
            Tensor::cat(&[text, &features.narrow(1, level * hidden, hidden)?.contiguous()?], 0)?.index_select(&rows, 0)
        };
        let deep = (1..features.dim(1)? / hidden).map(|level| place(level, &text.x.zeros_like()?));
        Ok(Input {
            deep: deep.collect::<candle_core::Result<_>>()?,
            x: place(0, &text.x)?,
            positions: &prompt.positions,
            ..text
        })
    }

    /// Feeds each sequence more tokens, and returns the logits that follow each one's last.
    pub(crate) fn step(&self, lanes: &mut [Lane], tokens: &[u32]) -> Result<Tensor> {
        let mut x = self.decoder.forward(self.decoder.text(tokens)?, lanes, self.lora.as_ref(), None)?;
        if tokens.len() > lanes.len() {
            let last_rows = lanes.iter().scan(0, |end, lane| {
                *end += lane.rows as u32;
                Some(*end - 1)
            });
            x = x.index_select(&Tensor::from_iter(last_rows, x.device())?, 0)?;
        }
        Ok(self.decoder.ends.head.forward(&self.decoder.ends.final_norm.forward(&x)?)?)
    }

    /// The logits of the token that follows each continuation of `prefix`.
    pub fn next_logits(&self, prefix: &Prefix, continuations: &[&[u32]]) -> Result<Tensor> {
        let mut logits = Vec::new();
        for continuations in self.batches(continuations) {
            let rows = continuations.iter().map(|tokens| tokens.len());
            self.model.architecture.check_length(prefix.cache.tokens + rows.clone().max().unwrap_or(0))?;
            let mut caches = self.caches(continuations.len());
            logits.push(
                self.decoder
                    .ops
                    .in_pool(|| self.step(&mut lanes(prefix, &mut caches, rows), &continuations.concat()))?,
            );
        }
        Ok(Tensor::cat(&logits, 0)?)
    }

    /// The log-probability of every token of each reply to `prompt`.
    pub fn log_probs(&self, prompt: &Prompt, replies: &[&[u32]], softmax: Softmax) -> Result<Vec<Vec<f32>>> {
        let (prefix, Decoder { ops, ends, .. }) = (self.prefix(prompt, prompt.tokens.len() - 1)?, self.decoder);
        let mut all = Vec::new();
        for replies in self.batches(replies) {
            let (flat, _) = ops.in_pool(|| -> Result<_> {
                let branches = self.branches(prompt, &prefix, replies, None)?;
                Ok(ops.log_probs(
                    &ends.final_norm.forward(&branches.output)?,
                    &ends.head,
                    &replies.concat(),
                    softmax,
                    false,
                )?)
            })?;
            all.extend(by_reply(&flat, replies).map(<[f32]>::to_vec));
        }
        Ok(all)
    }

    /// Each branch starts with the prompt's last token, so that its own rows predict all of its reply.
    pub(crate) fn branches(
        &self,
        prompt: &Prompt,
        prefix: &Prefix,
        replies: &[&[u32]],
        tape: Option<&mut Tape>,
    ) -> Result<Branches> {
        let (mut tokens, mut caches) = (Vec::new(), self.caches(replies.len()));
        for reply in replies {
            self.model.architecture.check_length(prompt.tokens.len() + reply.len())?;
            tokens.extend(prompt.tokens.last().into_iter().chain(*reply).take(reply.len()));
        }
        let lanes = &mut lanes(prefix, &mut caches, replies.iter().map(|reply| reply.len()));
        let output = self.decoder.forward(self.decoder.text(&tokens)?, lanes, self.lora.as_ref(), tape)?;
        Ok(Branches { tokens, caches, output })
    }

    fn caches(&self, count: usize) -> Vec<Cache> {
        (0..count).map(|_| self.decoder.cache()).collect()
    }

    /// Micro-batches of about equal size.
    pub(crate) fn batches<'a, 'b>(&self, replies: &'a [&'b [u32]]) -> std::slice::Chunks<'a, &'b [u32]> {
        let longest = replies.iter().map(|reply| reply.len()).max().unwrap_or(1);
        let count = replies.len().div_ceil(self.model.pace.replies_at_once(longest));
        replies.chunks(replies.len().div_ceil(count.max(1)).max(1))
    }
}

/// Some replies that have been run together.
pub(crate) struct Branches {
    pub tokens: Vec<u32>,
    pub caches: Vec<Cache>,
    pub output: Tensor,
}

fn lanes<'a>(prefix: &'a Prefix, caches: &'a mut [Cache], rows: impl Iterator<Item = usize>) -> Vec<Lane<'a>> {
    caches.iter_mut().zip(rows).map(|(own, rows)| Lane { rows, shared: Some(&prefix.cache), own }).collect()
}

pub(crate) fn by_reply<'a>(mut flat: &'a [f32], replies: &[&[u32]]) -> impl Iterator<Item = &'a [f32]> {
    replies.iter().filter_map(move |reply| flat.split_off(..reply.len()))
}
