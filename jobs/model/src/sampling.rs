//! Batched sampling. Each sequence has its own random numbers, so its text doesn't depend on the rest of the batch.

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use reelproof_kernels::{Softmax, in_pool, softmax};

use crate::decoder::{Cache, Lane};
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
    /// Under [`Sampler::softmax`].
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

    fn extend(&self, model: &Model, sequence: &mut Sequence, mut logits: Vec<f32>) -> Result<()> {
        let (distribution, completion, stops) = (self.softmax(model), &mut sequence.completion, &model.chat.stops);
        distribution.ban(&mut logits);
        let mut weights = logits.clone();
        if completion.tokens.len() < self.min_new_tokens {
            Softmax { banned: stops, ..distribution }.ban(&mut weights);
        }
        softmax(&mut weights, distribution.temperature);
        let token = match self.temperature > 0.0 {
            true => draw(&weights, self.top_p, &mut sequence.request.rng),
            false => most_likely(&weights),
        };
        let token = token.ok_or(ModelError::NotFinite)?;
        completion.log_probs.push(reelproof_kernels::log_softmax_at(&mut logits, distribution.temperature, token));
        completion.tokens.push(token as u32);
        completion.stopped = stops.contains(&(token as u32));
        Ok(())
    }
}

fn most_likely(probabilities: &[f32]) -> Option<usize> {
    let better =
        |best: (Option<usize>, f32), (token, &p): (usize, &f32)| if p > best.1 { (Some(token), p) } else { best };
    probabilities.iter().enumerate().fold((None, 0.0), better).0
}

/// Draws from the most likely tokens that together reach `top_p`, without sorting: a draw that falls outside them
/// rules out every token that is no likelier, and is made again.
fn draw(probabilities: &[f32], top_p: f32, rng: &mut ChaCha8Rng) -> Option<usize> {
    let above = |floor: f32| probabilities.iter().map(move |&p| if p > floor { f64::from(p) } else { 0.0 });
    let (mut floor, mut mass) = (0.0, above(0.0).sum::<f64>());
    loop {
        let (target, mut reached) = (rng.random::<f64>() * mass, 0.0);
        let token = above(floor).position(|p| {
            reached += p;
            reached > target
        })?;
        if top_p >= 1.0 {
            return Some(token);
        }
        floor = probabilities[token];
        mass = above(floor).sum();
        if mass < f64::from(top_p) {
            return Some(token);
        }
    }
}

impl Policy<'_> {
    /// A finished sequence leaves the batch.
    pub fn generate(&self, requests: Vec<Request>, sampler: Sampler) -> Result<Vec<Completion>> {
        let mut sequences = Vec::new();
        for request in requests {
            self.model.check_length(request.prefix.cache.tokens + request.rest.len() + sampler.max_new_tokens)?;
            sequences.push(Sequence { request, cache: self.model.decoder.cache(), completion: Completion::default() });
        }
        in_pool(|| {
            for _ in 0..sampler.max_new_tokens {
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
                let logits = self.step(&mut lanes, &tokens)?;
                let pairs = active.into_par_iter().zip(logits);
                pairs.try_for_each(|(sequence, logits)| sampler.extend(self.model, sequence, logits))?;
            }
            Ok(sequences.into_iter().map(|sequence| sequence.completion).collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn frequencies(probabilities: &[f32], top_p: f32) -> Vec<f32> {
        let (mut rng, mut counts) = (ChaCha8Rng::seed_from_u64(1), vec![0.0; probabilities.len()]);
        for _ in 0..40_000 {
            counts[draw(probabilities, top_p, &mut rng).unwrap()] += 1.0 / 40_000.0;
        }
        counts
    }

    #[test]
    fn draws_follow_the_nucleus() {
        let probabilities = [0.15, 0.5, 0.0, 0.05, 0.3];
        for (top_p, expected) in
            [(1.0, probabilities), (0.7, [0.0, 0.625, 0.0, 0.0, 0.375]), (1e-3, [0.0, 1.0, 0.0, 0.0, 0.0])]
        {
            for (got, expected) in frequencies(&probabilities, top_p).into_iter().zip(expected) {
                assert!(
                    (got - expected).abs() < 0.01 && (got == 0.0) == (expected == 0.0),
                    "{top_p}: {got} for {expected}"
                );
            }
        }
    }

    #[test]
    fn nothing_is_drawn_from_probabilities_that_are_not_numbers() {
        assert_eq!(draw(&[f32::NAN; 3], 0.9, &mut ChaCha8Rng::seed_from_u64(1)), None);
        assert_eq!(most_likely(&[f32::NAN; 3]), None);
    }
}
