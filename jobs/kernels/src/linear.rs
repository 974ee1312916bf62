//! A product with a weight matrix, with an optional LoRA term.

use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{DType, Result, Tensor, bail};

use crate::cpu::packed::{Finish, Input, Packed, Terms};
use crate::low_rank::{Factors, LowRank};
use crate::{Activation, Ops, cpu};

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
        let x = Packed::of_columns(format, cpu::gemm::View::new(&cpu::values(x)?, inputs), inputs, rows);
        cpu::matrix(x.multiply(&cpu::transpose(&cpu::values(dy)?, outputs)), inputs)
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
                let (x, low_rank) = (&*cpu::values(x)?, low_rank.map(LowRank::tuned).transpose()?);
                let add = low_rank.map(|low_rank| {
                    move |rows: Range<usize>, y: &mut [f32]| {
                        low_rank.add_forward(y, &x[rows.start * self.inputs..rows.end * self.inputs])
                    }
                });
                self.packed_product(forward, Input::Rows(x), residual, add.as_ref().map(|add| add as Finish))
            }
        }
    }

    /// As [`Self::forward_with`] of the activation's result, which is never stored unless LoRA needs it.
    pub fn forward_activated(
        &self,
        (ops, activation, wide): (&Ops, Activation, &Tensor),
        low_rank: Option<&LowRank>,
        residual: Option<&Tensor>,
    ) -> Result<Tensor> {
        match (&self.weights, low_rank, wide.dims2()?) {
            (Weights::Packed { forward, .. }, None, (rows, width)) if activation.outputs(width) == self.inputs => {
                let wide = &*cpu::values(wide)?;
                let make = |index: usize, out: &mut [f32]| activation.of_row(cpu::row(wide, index, width), out);
                self.packed_product(forward, Input::Made(rows, &make), residual, None)
            }
            _ => self.forward_with(&ops.activate(activation, wide)?, low_rank, residual),
        }
    }

    fn packed_product(
        &self,
        weights: &Packed,
        x: Input,
        residual: Option<&Tensor>,
        finish: Option<Finish>,
    ) -> Result<Tensor> {
        let (bias, residual) =
            (self.bias.as_ref().map(cpu::values).transpose()?, residual.map(cpu::values).transpose()?);
        cpu::matrix(
            weights.multiply_with(x, Terms { bias: bias.as_deref(), residual: residual.as_deref(), finish }),
            self.outputs,
        )
    }

    /// Call it before backward passes that run side by side, or each may pack a transpose of its own.
    pub fn prepare_backward(&self) {
        if let Weights::Packed { forward, backward } = &self.weights {
            transposed(forward, backward);
        }
    }

    /// The gradient of the input.
    pub fn backward(&self, dy: &Tensor) -> Result<Tensor> {
        match &self.weights {
            Weights::Dense(matrix) => product(dy, matrix),
            Weights::Packed { forward, backward } => {
                cpu::matrix(transposed(forward, backward).multiply(&cpu::values(dy)?), self.inputs)
            }
        }
    }

    /// The gradients of the input and of each pair of LoRA factors.
    pub fn backward_with(&self, x: &Tensor, dy: &Tensor, low_rank: &LowRank) -> Result<(Tensor, Vec<Factors>)> {
        match &self.weights {
            Weights::Dense(_) => low_rank.add_backward(self.backward(dy)?, x, dy),
            Weights::Packed { forward, backward } => {
                let (x, dy, low_rank) = (&*cpu::values(x)?, &*cpu::values(dy)?, low_rank.tuned()?);
                // Side by side, so that each fills the other's waits.
                let (mut dx, (d_inner, factors)) =
                    rayon::join(|| transposed(forward, backward).multiply(dy), || low_rank.backward(x, dy));
                low_rank.add_backward(&mut dx, &d_inner);
                Ok((cpu::matrix(dx, self.inputs)?, factors?))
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
