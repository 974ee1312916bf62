//! Prompts that are answered together. Those about one clip share the tokens that they start with.

use std::collections::BTreeSet;

use candle_core::Tensor;
use rand_chacha::ChaCha8Rng;

use crate::chat::Piece;
use crate::{Completion, Model, ModelError, Policy, Prefix, Prompt, Request, Result, Sampler};

pub struct Batch<'a> {
    policy: &'a Policy<'a>,
    prefixes: Vec<Prefix>,
    /// For each prompt, its prefix and the tokens after that.
    rests: Vec<(usize, Vec<u32>)>,
    tokens: usize,
}

/// The place in a reply where one of two words begins.
#[derive(Clone)]
pub struct Fork {
    /// The reply's tokens before that place.
    lead: Vec<u32>,
    /// For each word, the tokens that may begin it.
    sides: [Vec<u32>; 2],
}

fn common_length(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Model {
    /// For a reply that starts with `lead`. Each word may be in any letter case, with or without a space before it.
    pub fn fork(&self, lead: &str, words: [&str; 2]) -> Result<Fork> {
        let replies = [self.reply(&format!("{lead}{}", words[0]))?, self.reply(&format!("{lead}{}", words[1]))?];
        let length = common_length(&replies[0], &replies[1]);
        let mut sides = replies.each_ref().map(|reply| BTreeSet::from_iter(reply.get(length).copied()));
        for (side, word) in sides.iter_mut().zip(words) {
            for form in [word.into(), word.to_lowercase(), word.to_uppercase()] {
                for text in [format!(" {form}"), form] {
                    let tokens = self.chat.encode(&[Piece::Text(text)])?;
                    side.extend(tokens.first().filter(|_| tokens.len() == 1));
                }
            }
        }
        let sides = [Vec::from_iter(&sides[0] - &sides[1]), Vec::from_iter(&sides[1] - &sides[0])];
        if sides.iter().any(Vec::is_empty) {
            return Err(ModelError::Invalid(format!("the tokenizer doesn't tell {} from {}", words[0], words[1])));
        }
        Ok(Fork { lead: replies[0][..length].to_vec(), sides })
    }
}

impl Fork {
    /// The first word's probability over the sum of both's, from one row of logits.
    fn share(&self, logits: &Tensor) -> Result<f64> {
        let tokens = Tensor::new(self.sides.concat(), logits.device())?;
        let logits: Vec<f32> = logits.index_select(&tokens, 0)?.to_vec1()?;
        let most = logits.iter().copied().fold(f32::MIN, f32::max);
        let sum = |logits: &[f32]| logits.iter().map(|logit| f64::from(logit - most).exp()).sum::<f64>();
        Some(sum(&logits[..self.sides[0].len()]) / sum(&logits))
            .filter(|share| share.is_finite())
            .ok_or(ModelError::NotFinite)
    }
}

impl<'a> Batch<'a> {
    /// A batch is full at this many prompts, or when their keys and values would take this many tokens.
    pub const MOST_SEQUENCES: usize = 24;
    pub const MOST_TOKENS: usize = 8192;

    pub fn new(policy: &'a Policy<'a>) -> Self {
        Self { policy, prefixes: Vec::new(), rests: Vec::new(), tokens: 0 }
    }

    pub fn has_room_for(&self, prompts: usize) -> bool {
        self.rests.is_empty() || (self.rests.len() + prompts <= Self::MOST_SEQUENCES && self.tokens < Self::MOST_TOKENS)
    }

    /// Adds prompts that have the same media, or none. `new_tokens` is the most that each will be given.
    pub fn add(&mut self, prompts: &[Prompt], new_tokens: usize) -> Result<()> {
        let Some(first) = prompts.first() else { return Ok(()) };
        let shared = |prompt: &Prompt| common_length(&first.tokens, &prompt.tokens).min(prompt.tokens.len() - 1);
        // A template may have put a question's text before the media.
        let alike = prompts.iter().take_while(|prompt| shared(prompt) >= first.media_end.max(1)).count().max(1);
        let prefix = self.policy.prefix(first, prompts[..alike].iter().map(shared).min().unwrap_or(0))?;
        self.tokens += prefix.cache.tokens;
        for prompt in &prompts[..alike] {
            self.tokens += prefix.rest(prompt).len() + new_tokens / 4;
            self.rests.push((self.prefixes.len(), prefix.rest(prompt).to_vec()));
        }
        self.prefixes.push(prefix);
        self.add(&prompts[alike..], new_tokens)
    }

    /// Replies to some of the prompts, by the order in which they were added.
    pub fn generate(
        &self,
        wanted: impl IntoIterator<Item = (usize, ChaCha8Rng)>,
        sampler: Sampler,
    ) -> Result<Vec<Completion>> {
        let request = |(index, rng): (usize, _)| {
            let (prefix, rest) = &self.rests[index];
            Request { prefix: &self.prefixes[*prefix], rest, rng }
        };
        self.policy.generate(wanted.into_iter().map(request).collect(), sampler)
    }

    /// For some of the prompts, the probability of a fork's first word over the sum of both's.
    pub fn weigh(&self, wanted: &[(usize, Fork)]) -> Result<Vec<f64>> {
        let mut shares = Vec::new();
        for group in wanted.chunk_by(|(a, _), (b, _)| self.rests[*a].0 == self.rests[*b].0) {
            let rests: Vec<_> =
                group.iter().map(|(index, fork)| [&self.rests[*index].1, &fork.lead[..]].concat()).collect();
            let prefix = &self.prefixes[self.rests[group[0].0].0];
            let logits = self.policy.next_logits(prefix, &Vec::from_iter(rests.iter().map(Vec::as_slice)))?;
            for (row, (_, fork)) in group.iter().enumerate() {
                shares.push(fork.share(&logits.get(row)?)?);
            }
        }
        Ok(shares)
    }
}
