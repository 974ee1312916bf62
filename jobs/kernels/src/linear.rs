//! A product with a frozen weight matrix, with an optional LoRA term.

use std::sync::OnceLock;

use candle_core::{DType, Result, Tensor, bail};

use crate::cpu::packed::Packed;
use crate::low_rank::{Factors, LowRank};
use crate::{Ops, Precision, cpu};

pub struct Linear {
    weights: Weights,
    bias: Option<Tensor>,
    outputs: usize,
    inputs: usize,
}

enum Weights {
    Dense {
        matrix: Tensor,
        operands: DType,
    },
    /// The transpose is packed at the first backward pass, so inference never holds it.
    Packed {
        forward: Packed,
        backward: OnceLock<Box<Packed>>,
    },
}

impl Ops {
    /// `weights` is f32, outputs × inputs.
    pub fn linear(&self, weights: Tensor, bias: Option<Tensor>) -> Result<Linear> {
        let (outputs, inputs) = weights.dims2()?;
        let weights = match self.packed_format() {
            Some(format) => Weights::Packed {
                forward: Packed::new(format, &cpu::values(&weights)?, inputs),
                backward: OnceLock::new(),
            },
            None => {
                let operands = if self.precision == Precision::Bf16 && !self.tuned { DType::BF16 } else { DType::F32 };
                Weights::Dense { matrix: rounded(&weights, operands)?, operands }
            }
        };
        Ok(Linear { weights, bias, outputs, inputs })
    }
}

fn rounded(x: &Tensor, dtype: DType) -> Result<Tensor> {
    x.to_dtype(dtype)?.to_dtype(DType::F32)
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
            Weights::Dense { matrix, operands } => {
                let mut y = rounded(x, *operands)?.matmul(&matrix.t()?)?;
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

    /// The gradient of the input. The weights are frozen and get none.
    pub fn backward(&self, dy: &Tensor) -> Result<Tensor> {
        match &self.weights {
            Weights::Dense { matrix, operands } => rounded(dy, *operands)?.matmul(matrix),
            Weights::Packed { forward, backward } => {
                cpu::matrix(transposed(forward, backward).multiply(&cpu::values(dy)?, None, None), self.inputs)
            }
        }
    }

    /// The gradients of the input and of each pair of LoRA factors.
    pub fn backward_with(&self, x: &Tensor, dy: &Tensor, low_rank: &LowRank) -> Result<(Tensor, Vec<Factors>)> {
        match &self.weights {
            Weights::Dense { .. } => low_rank.add_backward(self.backward(dy)?, x, dy),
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
