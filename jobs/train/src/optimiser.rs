//! AdamW over an adapter's f32 weights, with clipping.

use candle_core::{Result, Tensor};
use rayon::prelude::*;
use reelproof_kernels::{AdamW, Moments, Ops};
use reelproof_model::Adapter;
use reelproof_spec::Training;

#[derive(Clone)]
pub struct Optimiser {
    pub adapter: Adapter,
    /// One for each of the adapter's tensors.
    pub moments: Vec<Moments>,
    /// Fewer than the steps, if any were skipped.
    pub updates: u64,
}

impl Optimiser {
    pub fn new(adapter: Adapter) -> Result<Self> {
        let zeros = |tensor: &Tensor| tensor.zeros_like().map(|zeros| Moments { first: zeros.clone(), second: zeros });
        Ok(Self { moments: adapter.tensors().iter().map(zeros).collect::<Result<_>>()?, adapter, updates: 0 })
    }

    /// Returns the gradient's length before clipping. If that isn't finite, nothing has changed.
    pub fn update(&mut self, ops: &Ops, gradients: &[Tensor], learning_rate: f64, settings: &Training) -> Result<f64> {
        let squares = gradients.par_iter().map(|gradient| ops.sum_of_squares(gradient)).collect::<Result<Vec<_>>>()?;
        let length = squares.iter().sum::<f64>().sqrt();
        if length.is_finite() {
            let gradient_scale = (settings.max_grad_norm / (length + 1e-6)).min(1.0);
            let step =
                AdamW { learning_rate, weight_decay: settings.weight_decay, update: self.updates + 1, gradient_scale };
            let each = (self.adapter.tensors(), gradients, &self.moments).into_par_iter();
            let next = each.map(|(weights, gradient, moments)| ops.adamw(&weights, gradient, moments, step));
            let (weights, moments): (Vec<_>, Vec<_>) = next.collect::<Result<Vec<_>>>()?.into_iter().unzip();
            *self = Self { adapter: self.adapter.with_tensors(&weights), moments, updates: step.update };
        }
        Ok(length)
    }
}
