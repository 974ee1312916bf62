//! Batched sampling. Each sequence has its own random numbers, so its text doesn't depend on the rest of the batch.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use reelproof_kernels::{Drawn, Softmax};

use crate::network::decoder::{Cache, Lane};
use crate::{Model, ModelError, Policy, Prefix, Result};

#[derive(Clone, Copy)]
pub struct Sampler {
    /// Zero is greedy.
    pub temperature: f32,
    pub top_p: f32,
    pub min_new_tokens: usize,
    pub max_new_tokens: usize,
}

pub struct Request<'a> {
    pub prefix: &'a Prefix,
    /// The prompt's tokens after the prefix.
    pub rest: &'a [u32],
    pub rng: ChaCha8Rng,
}

#[derive(Default)]
pub struct Completion {
    /// With the stop token, if the reply reached one.
    pub tokens: Vec<u32>,
    /// Under [`Sampler::softmax`], less the stop tokens while the reply is too short to stop.
    pub log_probs: Vec<f32>,
    pub stopped: bool,
}

struct Sequence<'a> {
    request: Request<'a>,
    cache: Cache,
    completion: Completion,
}

impl Sampler {
    /// The distribution that replies are drawn from, before `top_p` and `min_new_tokens` narrow it.
    pub fn softmax<'a>(&self, model: &'a Model) -> Softmax<'a> {
        Softmax { temperature: if self.temperature > 0.0 { self.temperature } else { 1.0 }, banned: model.banned() }
    }
}

impl Policy<'_> {
    /// A finished sequence leaves the batch.
    pub fn generate(&self, requests: Vec<Request>, sampler: Sampler) -> Result<Vec<Completion>> {
        let mut sequences = Vec::new();
        for request in requests {
            self.model
                .architecture
                .check_length(request.prefix.cache.tokens + request.rest.len() + sampler.max_new_tokens)?;
            sequences.push(Sequence { request, cache: self.decoder.cache(), completion: Completion::default() });
        }
        let (stops, softmax) = (&self.model.chat.stops, sampler.softmax(self.model));
        let too_early = [softmax.banned, stops].concat();
        self.decoder.ops.in_pool(|| {
            for length in 0..sampler.max_new_tokens {
                let mut active: Vec<_> = sequences.iter_mut().filter(|sequence| !sequence.completion.stopped).collect();
                if active.is_empty() {
                    break;
                }
                let (mut lanes, mut tokens) = (Vec::new(), Vec::new());
                for Sequence { request, cache, completion } in active.iter_mut().map(|sequence| &mut **sequence) {
                    let next = completion.tokens.last().map_or(request.rest, std::slice::from_ref);
                    tokens.extend_from_slice(next);
                    lanes.push(Lane { rows: next.len(), shared: Some(&request.prefix.cache), own: cache });
                }
                let (logits, ops) = (self.step(&mut lanes, &tokens)?, &self.decoder.ops);
                let softmax =
                    if length < sampler.min_new_tokens { Softmax { banned: &too_early, ..softmax } } else { softmax };
                let drawn = match sampler.temperature > 0.0 {
                    true => ops.draw(&logits, softmax, sampler.top_p, |row| active[row].request.rng.random())?,
                    false => ops.most_likely(&logits, softmax)?,
                };
                for (Sequence { completion, .. }, drawn) in active.into_iter().zip(drawn) {
                    let Drawn { token, log_prob } = drawn.ok_or(ModelError::NotFinite)?;
                    completion.tokens.push(token);
                    completion.log_probs.push(log_prob);
                    completion.stopped = stops.contains(&token);
                }
            }
            Ok(sequences.into_iter().map(|sequence| sequence.completion).collect())
        })
    }
}
