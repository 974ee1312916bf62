//! LoRA adapters on the decoder's seven projections. Their weights are always f32.

use candle_core::Tensor;
use rand::{Rng, RngExt};
use rayon::prelude::*;
use reelproof_kernels::Factors;

use crate::{Model, Result};

/// The projections of each layer, in the order that factors are kept.
pub const TARGETS: [&str; 7] = [
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "mlp.gate_proj",
    "mlp.up_proj",
    "mlp.down_proj",
];

#[derive(Clone)]
pub struct Adapter {
    pub rank: usize,
    /// Multiplies each product of factors: alpha / rank.
    pub scale: f64,
    /// Layer by layer, one for each of [`TARGETS`].
    pub factors: Vec<Factors>,
}

impl Adapter {
    /// Starts as PEFT does: `a` uniform within ±1/√inputs, and `b` zero.
    pub fn fresh(model: &Model, rank: usize, scale: f64, rng: &mut impl Rng) -> Result<Self> {
        let (config, device) = (&model.decoder.config, model.ops().device());
        let mut factors = Vec::new();
        for (outputs, inputs) in std::iter::repeat_n(config.target_shapes(), config.layers).flatten() {
            let bound = (inputs as f32).sqrt().recip();
            let a = (0..rank * inputs).map(|_| rng.random_range(-bound..bound)).collect();
            let b = Tensor::from_vec(vec![0.0_f32; outputs * rank], (outputs, rank), device)?;
            factors.push(Factors { a: Tensor::from_vec(a, (rank, inputs), device)?, b });
        }
        Ok(Self { rank, scale, factors })
    }

    /// False if a projection's `a` is all zero, as for one that a file left out: no gradient would ever reach it.
    pub fn is_trainable(&self) -> bool {
        let length = |a: &Tensor| a.sqr()?.sum_all()?.to_scalar::<f32>();
        self.factors.iter().all(|factors| length(&factors.a).is_ok_and(|length| length != 0.0))
    }

    /// One adapter that does what both do. This one's factors come last.
    pub fn on_top_of(&self, lower: &Self) -> Result<Self> {
        let join = |(lower_part, part): (&Factors, &Factors)| {
            let lower_b = (&lower_part.b * (lower.scale / self.scale))?;
            Ok(Factors { a: Tensor::cat(&[&lower_part.a, &part.a], 0)?, b: Tensor::cat(&[&lower_b, &part.b], 1)? })
        };
        let factors = lower.factors.iter().zip(&self.factors).map(join).collect::<Result<_>>()?;
        Ok(Self { rank: lower.rank + self.rank, scale: self.scale, factors })
    }

    /// Every factor: `a`, then `b`, for each projection.
    pub fn tensors(&self) -> Vec<Tensor> {
        flatten(&self.factors)
    }

    /// The same adapter with other values, in the order of [`Self::tensors`].
    pub fn with_tensors(&self, tensors: &[Tensor]) -> Self {
        let factors = tensors.as_chunks().0.iter().map(|[a, b]| Factors { a: a.clone(), b: b.clone() }).collect();
        Self { factors, ..*self }
    }
}

fn flatten(factors: &[Factors]) -> Vec<Tensor> {
    factors.iter().flat_map(|factors| [factors.a.clone(), factors.b.clone()]).collect()
}

/// A running f32 sum of gradients, shaped like an adapter's factors once anything is added.
#[derive(Default)]
pub struct Gradients(Vec<Factors>);

impl Gradients {
    pub(crate) fn add(&mut self, more: Vec<Factors>) -> Result<()> {
        let sum = |(old, new): (&Factors, &Factors)| Ok(Factors { a: (&old.a + &new.a)?, b: (&old.b + &new.b)? });
        self.0 = if self.0.is_empty() { more } else { self.0.par_iter().zip(&more).map(sum).collect::<Result<_>>()? };
        Ok(())
    }

    /// The gradients of `trained`, which is the adapter that was run or the top of it, as [`Adapter::tensors`].
    pub fn of(&self, trained: &Adapter) -> Result<Vec<Tensor>> {
        if self.0.is_empty() {
            return Ok(trained.tensors().iter().map(Tensor::zeros_like).collect::<candle_core::Result<_>>()?);
        }
        let top = |Factors { a, b }: &Factors| {
            let first = a.dim(0)? - trained.rank;
            Ok(Factors { a: a.narrow(0, first, trained.rank)?, b: b.narrow(1, first, trained.rank)?.contiguous()? })
        };
        Ok(flatten(&self.0.iter().map(top).collect::<Result<Vec<_>>>()?))
    }
}
