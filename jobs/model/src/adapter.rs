//! LoRA adapters on the decoder's seven projections. Their weights are always f32.

use candle_core::Tensor;
use rand::{Rng, RngExt};
use reelproof_kernels::Factors;

use crate::{Architecture, Gradients, Model, Parameter, Result};

#[derive(Clone)]
pub struct Adapter {
    pub rank: usize,
    /// Multiplies each product of factors: alpha / rank.
    pub scale: f64,
    /// The name of the projection that each pair of factors adapts.
    pub(crate) modules: Vec<String>,
    pub(crate) factors: Vec<Factors>,
}

pub(crate) fn factor_names(module: &str) -> [String; 2] {
    ['A', 'B'].map(|side| format!("{module}.lora_{side}.weight"))
}

impl Architecture {
    /// The name, outputs and inputs of each projection that an adapter covers, block by block.
    pub(crate) fn adapted(&self) -> impl Iterator<Item = (&str, usize, usize)> {
        let projections = self.decoder.blocks.iter().flat_map(|block| &block.projections);
        projections
            .flat_map(|fused| fused.parts.iter().map(|(name, outputs)| (name.as_str(), *outputs, fused.inputs[0])))
    }
}

impl Adapter {
    /// Starts as PEFT does: `a` uniform within ±1/√inputs, and `b` zero.
    pub fn fresh(model: &Model, rank: usize, scale: f64, rng: &mut impl Rng) -> Result<Self> {
        let (device, mut adapter) =
            (model.ops().device(), Self { rank, scale, modules: Vec::new(), factors: Vec::new() });
        for (module, outputs, inputs) in model.architecture.adapted() {
            let bound = (inputs as f32).sqrt().recip();
            let a = (0..rank * inputs).map(|_| rng.random_range(-bound..bound)).collect();
            let b = Tensor::from_vec(vec![0.0_f32; outputs * rank], (outputs, rank), device)?;
            adapter.factors.push(Factors { a: Tensor::from_vec(a, (rank, inputs), device)?, b });
            adapter.modules.push(module.into());
        }
        Ok(adapter)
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
        Ok(Self { rank: lower.rank + self.rank, scale: self.scale, modules: self.modules.clone(), factors })
    }

    /// Every factor: `a`, then `b`, for each projection.
    pub fn tensors(&self) -> Vec<Tensor> {
        self.factors.iter().flat_map(|factors| [factors.a.clone(), factors.b.clone()]).collect()
    }

    /// One for each of [`Self::tensors`].
    pub fn parameters(&self) -> Vec<Parameter> {
        let names = self.modules.iter().flat_map(|module| factor_names(module));
        names.zip(self.tensors()).map(|(name, tensor)| Parameter::new(name, tensor.dims())).collect()
    }

    /// The same adapter with other values, in the order of [`Self::tensors`].
    pub fn with_tensors(&self, tensors: &[Tensor]) -> Self {
        let factors = tensors.as_chunks().0.iter().map(|[a, b]| Factors { a: a.clone(), b: b.clone() }).collect();
        Self { factors, modules: self.modules.clone(), ..*self }
    }

    /// What the adapter adds to a weight matrix, if it covers it.
    pub(crate) fn change_to(&self, parameter: &str) -> Option<candle_core::Result<Tensor>> {
        let index = self.modules.iter().position(|module| parameter.strip_suffix(".weight") == Some(module))?;
        let Factors { a, b } = &self.factors[index];
        Some((b * self.scale).and_then(|b| b.matmul(a)))
    }

    /// The gradients of [`Self::tensors`], from a pass that ran this adapter alone or on top of another.
    pub fn gradients(&self, found: &Gradients) -> Result<Vec<Tensor>> {
        let own = |(index, (parameter, tensor)): (usize, (Parameter, Tensor))| {
            let Some(gradient) = found.0.get(&parameter.name) else { return tensor.zeros_like() };
            let ranks_axis = index % 2;
            gradient.narrow(ranks_axis, gradient.dim(ranks_axis)? - self.rank, self.rank)?.contiguous()
        };
        Ok(self
            .parameters()
            .into_iter()
            .zip(self.tensors())
            .enumerate()
            .map(own)
            .collect::<candle_core::Result<_>>()?)
    }
}
