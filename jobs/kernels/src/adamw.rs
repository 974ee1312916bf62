//! AdamW as PyTorch defines it, on f32 weights and state.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use crate::Ops;
use crate::cpu::vector::dot;
use crate::cpu::{edit_values, values, vectorised};

const VALUES_PER_TASK: usize = 1 << 16;
const BETA1: f64 = 0.9;
const BETA2: f64 = 0.999;
const EPSILON: f64 = 1e-8;

/// The settings of one update.
#[derive(Clone, Copy)]
pub struct AdamW {
    pub learning_rate: f64,
    pub weight_decay: f64,
    /// Counts from 1.
    pub update: u64,
    /// Multiplies the gradient first, for clipping.
    pub gradient_scale: f64,
}

#[derive(Clone)]
pub struct Moments {
    pub first: Tensor,
    pub second: Tensor,
}

impl Ops {
    pub fn sum_of_squares(&self, x: &Tensor) -> Result<f64> {
        if !self.tuned {
            return Ok(x.sqr()?.sum_all()?.to_scalar::<f32>()?.into());
        }
        let square = |piece: &[f32]| {
            f64::from(vectorised(
                #[inline(always)]
                || dot(piece, piece),
            ))
        };
        // In pieces, since an f32 sum of millions stops growing.
        Ok(values(x)?.chunks(VALUES_PER_TASK).map(square).sum())
    }

    /// Updates the weights and moments, perhaps in place: other tensors that share their memory may change too.
    pub fn adamw(&self, weights: &mut Tensor, gradient: &Tensor, old: &mut Moments, step: AdamW) -> Result<()> {
        let keep = 1.0 - step.learning_rate * step.weight_decay;
        let rate = step.learning_rate / (1.0 - BETA1.powf(step.update as f64));
        let unbias = 1.0 / (1.0 - BETA2.powf(step.update as f64)).sqrt();
        if !self.tuned {
            let gradient = (gradient * step.gradient_scale)?;
            let first = ((&old.first * BETA1)? + (&gradient * (1.0 - BETA1))?)?;
            let second = ((&old.second * BETA2)? + (gradient.sqr()? * (1.0 - BETA2))?)?;
            let change = ((&first * rate)? / second.sqrt()?.affine(unbias, EPSILON)?)?;
            (*weights, *old) = (((&*weights * keep)? - change)?, Moments { first, second });
            return Ok(());
        }
        let [keep, rate, unbias, clip] = [keep, rate, unbias, step.gradient_scale].map(|value| value as f32);
        let update = |(weights, first, second, gradient): (&mut [f32], &mut [f32], &mut [f32], &[f32])| {
            vectorised(
                #[inline(always)]
                || {
                    for (((weight, first), second), raw) in weights.iter_mut().zip(first).zip(second).zip(gradient) {
                        let gradient = raw * clip;
                        *first = *first * BETA1 as f32 + gradient * (1.0 - BETA1) as f32;
                        *second = *second * BETA2 as f32 + gradient * gradient * (1.0 - BETA2) as f32;
                        *weight = *weight * keep - *first * rate / (second.sqrt() * unbias + EPSILON as f32);
                    }
                },
            );
        };
        let gradient = &*values(gradient)?;
        edit_values(weights, |weights| {
            edit_values(&old.first, |first| {
                edit_values(&old.second, |second| {
                    let [weights, first, second] =
                        [weights, first, second].map(|all| all.par_chunks_mut(VALUES_PER_TASK));
                    (weights, first, second, gradient.par_chunks(VALUES_PER_TASK)).into_par_iter().for_each(update);
                    Ok(())
                })
            })
        })
    }
}
