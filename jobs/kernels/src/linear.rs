//! A product with a weight matrix, with an optional LoRA term.

use std::sync::OnceLock;

use candle_core::{DType, Result, Tensor, bail};

use crate::cpu::packed::Packed;
use crate::low_rank::{Factors, LowRank};
use crate::{Ops, cpu};

pub struct Linear {
    weights: Weights,
    bias: Option<Tensor>,
    outputs: usize,
    inputs: usize,
}

enum Weights {
    Dense(Tensor),
    /// The transpose is packed at the first backward pass, so inference never holds it.
    Packed {
        forward: Packed,
        backward: OnceLock<Box<Packed>>,
    },
}

impl Ops {
    /// `weights` is outputs × inputs, of any float type. `bias` is f32.
    pub fn linear(&self, weights: Tensor, bias: Option<Tensor>) -> Result<Linear> {
        let (outputs, inputs) = weights.dims2()?;
        let weights = match self.packed_format() {
            Some(format) => Weights::Packed { forward: Packed::of(format, &weights)?, backward: OnceLock::new() },
            None => Weights::Dense(weights.to_dtype(self.operand_type())?),
        };
        Ok(Linear { weights, bias, outputs, inputs })
    }

    /// A CPU without a 16-bit kernel is fastest in f32.
    fn operand_type(&self) -> DType {
        if self.tuned { DType::F32 } else { self.stored_type() }
    }

    /// The gradient of the weights of a layer with the input `x`.
    pub fn weight_gradient(&self, x: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let Some(format) = self.packed_format() else {
            let operands = self.operand_type();
            return product(&dy.to_dtype(operands)?.t()?, &x.to_dtype(operands)?);
        };
        let ((rows, inputs), outputs) = (x.dims2()?, dy.dim(1)?);
        let x = Packed::new(format, &cpu::transpose(&cpu::values(x)?, inputs), rows);
        cpu::matrix(x.multiply(&cpu::transpose(&cpu::values(dy)?, outputs), None, None), inputs)
    }

    /// The sum of the rows: the gradient of a bias.
    pub fn sum_rows(&self, x: &Tensor) -> Result<Tensor> {
        Tensor::ones((1, x.dim(0)?), DType::F32, &self.device)?.matmul(x)?.flatten_all()
    }
}

/// In the type of `weights`, with an f32 result.
fn product(x: &Tensor, weights: &Tensor) -> Result<Tensor> {
    x.to_dtype(weights.dtype())?.matmul(weights)?.to_dtype(DType::F32)
}

impl Linear {
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward_with(x, None, None)
    }

    /// The product, plus the LoRA term and `residual`.
    pub fn forward_with(&self, x: &Tensor, low_rank: Option<&LowRank>, residual: Option<&Tensor>) -> Result<Tensor> {
        if x.dims2()?.1 != self.inputs {
            bail!("linear: expected {} inputs, got {:?}", self.inputs, x.shape());
        }
        match &self.weights {
            Weights::Dense(matrix) => {
                let mut y = product(x, &matrix.t()?)?;
                for term in self.bias.iter().chain(residual) {
                    y = y.broadcast_add(term)?;
                }
                match low_rank {
                    Some(low_rank) => low_rank.add_forward(y, x),
                    None => Ok(y),
                }
            }
            Weights::Packed { forward, .. } => {
                let bias = self.bias.as_ref().map(cpu::values).transpose()?;
                let residual = residual.map(cpu::values).transpose()?;
                let x = cpu::values(x)?;
                let mut y = forward.multiply(&x, bias.as_deref(), residual.as_deref());
                if let Some(low_rank) = low_rank {
                    low_rank.tuned()?.add_forward(&mut y, &x);
                }
                cpu::matrix(y, self.outputs)
            }
        }
    }

    /// The gradient of the input.
    pub fn backward(&self, dy: &Tensor) -> Result<Tensor> {
        match &self.weights {
            Weights::Dense(matrix) => product(dy, matrix),
            Weights::Packed { forward, backward } => {
                cpu::matrix(transposed(forward, backward).multiply(&cpu::values(dy)?, None, None), self.inputs)
            }
        }
    }

    /// The gradients of the input and of each pair of LoRA factors.
    pub fn backward_with(&self, x: &Tensor, dy: &Tensor, low_rank: &LowRank) -> Result<(Tensor, Vec<Factors>)> {
        match &self.weights {
            Weights::Dense(_) => low_rank.add_backward(self.backward(dy)?, x, dy),
            Weights::Packed { forward, backward } => {
                let dy = cpu::values(dy)?;
                let mut dx = transposed(forward, backward).multiply(&dy, None, None);
                let factors = low_rank.tuned()?.add_backward(&mut dx, &cpu::values(x)?, &dy)?;
                Ok((cpu::matrix(dx, self.inputs)?, factors))
            }
        }
    }
}

/// Not `get_or_init`: a pool thread that packs may take up other work that needs the same cell, and deadlock.
fn transposed<'a>(forward: &Packed, cell: &'a OnceLock<Box<Packed>>) -> &'a Packed {
    cell.get().unwrap_or_else(|| {
        let packed = Box::new(forward.transposed());
        cell.get_or_init(|| packed)
    })
}
