//! Projections and norms.

use candle_core::{DType, Tensor};
use reelproof_kernels::{Linear, LowRank, Ops};

use crate::adapter::factor_names;
use crate::{Gradients, Parameter, Result, Source};

/// One or more projections of one input, which run as one product.
#[derive(Clone)]
pub struct ProjectionSpec {
    /// Each module's name and outputs.
    pub parts: Vec<(String, usize)>,
    /// The shape of one output's weights. A convolution over whole patches has several dimensions.
    pub inputs: Vec<usize>,
    pub bias: bool,
}

impl ProjectionSpec {
    pub fn new(module: &str, parts: &[(&str, usize)], inputs: &[usize], bias: bool) -> Self {
        let parts = parts.iter().map(|(part, outputs)| (format!("{module}.{part}"), *outputs)).collect();
        Self { parts, inputs: inputs.to_vec(), bias }
    }

    pub fn outputs(&self) -> usize {
        self.parts.iter().map(|(_, outputs)| outputs).sum()
    }

    fn weights(&self) -> impl Iterator<Item = Parameter> {
        self.parts
            .iter()
            .map(|(name, outputs)| Parameter::new(format!("{name}.weight"), &[&[*outputs], &self.inputs[..]].concat()))
    }

    fn biases(&self) -> impl Iterator<Item = Parameter> {
        self.parts
            .iter()
            .filter(|_| self.bias)
            .map(|(name, outputs)| Parameter::new(format!("{name}.bias"), &[*outputs]))
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        self.weights().chain(self.biases()).collect()
    }

    pub fn load(&self, ops: &Ops, source: Source) -> Result<Projection> {
        let weights =
            self.weights().map(|weights| Ok(source(&weights)?.flatten_from(1)?)).collect::<Result<Vec<_>>>()?;
        let biases = self.biases().map(|bias| Ok(source(&bias)?.to_dtype(DType::F32)?)).collect::<Result<Vec<_>>>()?;
        let bias = self.bias.then(|| Tensor::cat(&biases, 0)).transpose()?;
        Ok(Projection { linear: ops.linear(Tensor::cat(&weights, 0)?, bias)?, spec: self.clone(), ops: ops.clone() })
    }
}

pub struct Projection {
    pub linear: Linear,
    spec: ProjectionSpec,
    ops: Ops,
}

impl Projection {
    /// Returns the gradient of `x`. The LoRA term is what is trained if there is one, and the weights if not.
    pub fn backward(&self, x: &Tensor, dy: &Tensor, lora: Option<&LowRank>, found: &mut Gradients) -> Result<Tensor> {
        let Some(lora) = lora else {
            self.find_gradients(x, dy, found)?;
            return Ok(self.linear.backward(dy)?);
        };
        let (dx, factors) = self.linear.backward_with(x, dy, lora)?;
        for ((module, _), factors) in self.spec.parts.iter().zip(factors) {
            let [a, b] = factor_names(module);
            found.add(&a, factors.a)?;
            found.add(&b, factors.b)?;
        }
        Ok(dx)
    }

    pub fn find_gradients(&self, x: &Tensor, dy: &Tensor, found: &mut Gradients) -> Result<()> {
        let mut share_out = |parts: &mut dyn Iterator<Item = Parameter>, whole: Tensor| {
            let mut first = 0;
            for Parameter { name, shape } in parts {
                found.add(&name, whole.narrow(0, first, shape[0])?.reshape(&shape[..])?)?;
                first += shape[0];
            }
            Ok(())
        };
        if self.spec.bias {
            share_out(&mut self.spec.biases(), self.ops.sum_rows(dy)?)?;
        }
        share_out(&mut self.spec.weights(), self.ops.weight_gradient(x, dy)?)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum NormKind {
    Rms,
    /// Centres its input, and has a bias.
    Layer,
}

#[derive(Clone)]
pub struct NormSpec {
    pub module: String,
    /// An input of another width is cut or joined into rows of this one.
    pub width: usize,
    pub kind: NormKind,
    pub epsilon: f32,
}

impl NormSpec {
    /// The gain, and any bias.
    pub fn parameters(&self) -> Vec<Parameter> {
        let names = &["weight", "bias"][..if self.kind == NormKind::Layer { 2 } else { 1 }];
        names.iter().map(|name| Parameter::new(format!("{}.{name}", self.module), &[self.width])).collect()
    }

    pub fn load(&self, ops: &Ops, source: Source) -> Result<Norm> {
        let read = |parameter: &Parameter| Ok(source(parameter)?.to_dtype(DType::F32)?);
        let mut tensors = self.parameters().iter().map(read).collect::<Result<Vec<_>>>()?;
        Ok(Norm { gain: tensors.remove(0), bias: tensors.pop(), spec: self.clone(), ops: ops.clone() })
    }
}

pub struct Norm {
    gain: Tensor,
    bias: Option<Tensor>,
    spec: NormSpec,
    ops: Ops,
}

impl Norm {
    fn rows(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        x.reshape(((), self.spec.width))
    }

    fn apply(&self, x: &Tensor, gain: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        Ok(match bias {
            Some(bias) => self.ops.layer_norm(&self.rows(x)?, gain, bias, self.spec.epsilon)?,
            None => self.ops.rms_norm(&self.rows(x)?, gain, self.spec.epsilon)?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.apply(x, &self.gain, self.bias.as_ref())?.reshape(x.shape())?)
    }

    /// The gradient of `x`, plus what reached it along a residual connection. `found` is given if the norm is trained.
    pub fn backward(
        &self,
        x: &Tensor,
        dy: &Tensor,
        skipped: Option<&Tensor>,
        found: Option<&mut Gradients>,
    ) -> Result<Tensor> {
        let dy = self.rows(dy)?;
        if let Some(found) = found {
            let no_bias = self.bias.as_ref().map(Tensor::zeros_like).transpose()?;
            let plain = self.apply(x, &self.gain.ones_like()?, no_bias.as_ref())?;
            for (parameter, terms) in self.spec.parameters().iter().zip([&(plain * &dy)?, &dy]) {
                found.add(&parameter.name, self.ops.sum_rows(terms)?)?;
            }
        }
        let skipped = skipped.map_or_else(|| dy.zeros_like(), |skipped| self.rows(skipped))?;
        let backward = if self.bias.is_some() { Ops::layer_norm_backward } else { Ops::rms_norm_backward };
        Ok(backward(&self.ops, &self.rows(x)?, &self.gain, self.spec.epsilon, &dy, &skipped)?.reshape(x.shape())?)
    }
}
