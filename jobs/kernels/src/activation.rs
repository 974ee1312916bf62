//! The non-linear part of an MLP.

use candle_core::{Result, Tensor};

use crate::Ops;
use crate::cpu::vector::sigmoid;
use crate::cpu::{map_rows, row, values, vectorised};

/// 2·√(2/π), since (1 + tanh z) / 2 = sigmoid 2z.
const SLOPE: f32 = 1.595_769_2;
const BEND: f32 = 0.044_715;

#[derive(Clone, Copy, PartialEq)]
pub enum Activation {
    /// In its tanh approximation.
    Gelu,
    /// silu(gate) · up, where each row is the gate followed by the up projection.
    GatedSilu,
}

impl Activation {
    pub(crate) fn outputs(self, inputs: usize) -> usize {
        if self == Self::Gelu { inputs } else { inputs / 2 }
    }

    pub(crate) fn of_row(self, wide: &[f32], out: &mut [f32]) {
        vectorised(
            #[inline(always)]
            || match self {
                Self::Gelu => {
                    for (out, &x) in out.iter_mut().zip(wide) {
                        *out = x * sigmoid(x * (x * x).mul_add(SLOPE * BEND, SLOPE));
                    }
                }
                Self::GatedSilu => {
                    let (gate, up) = wide.split_at(out.len());
                    for ((out, &gate), up) in out.iter_mut().zip(gate).zip(up) {
                        *out = gate * sigmoid(gate) * up;
                    }
                }
            },
        );
    }
}

impl Ops {
    pub fn activate(&self, activation: Activation, wide: &Tensor) -> Result<Tensor> {
        let (rows, width) = wide.dims2()?;
        match activation {
            _ if self.tuned => {
                let wide = &*values(wide)?;
                map_rows(rows, activation.outputs(width), |index, out| activation.of_row(row(wide, index, width), out))
            }
            Activation::Gelu => wide.gelu(),
            Activation::GatedSilu => wide.narrow(1, 0, width / 2)?.silu()? * wide.narrow(1, width / 2, width / 2)?,
        }
    }

    pub fn activate_backward(&self, activation: Activation, wide: &Tensor, dy: &Tensor) -> Result<Tensor> {
        if activation == Activation::Gelu { self.gelu_backward(wide, dy) } else { self.gated_silu_backward(wide, dy) }
    }

    fn gelu_backward(&self, x: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (slope, bend, square) = (f64::from(SLOPE), f64::from(SLOPE * BEND), x.sqr()?);
        let open = ((square.affine(-bend, -slope)? * x)?.exp()? + 1.0)?.recip()?;
        let opening = ((&open * (1.0 - &open)?)? * square.affine(3.0 * bend, slope)?)?;
        (open + (opening * x)?)? * dy
    }

    pub fn exact_gelu(&self, x: &Tensor) -> Result<Tensor> {
        x.gelu_erf()
    }

    pub fn exact_gelu_backward(&self, x: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let below = (x * std::f64::consts::FRAC_1_SQRT_2)?.erf()?.affine(0.5, 0.5)?;
        let density = ((x.sqr()? * -0.5)?.exp()? / std::f64::consts::TAU.sqrt())?;
        (below + (density * x)?)? * dy
    }

    fn gated_silu_backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
        let (rows, width) = dy.dims2()?;
        if !self.tuned {
            let (gate, up) = (gate_up.narrow(1, 0, width)?, gate_up.narrow(1, width, width)?);
            let open = (gate.neg()?.exp()? + 1.0)?.recip()?;
            let d_up = ((&gate * &open)? * dy)?;
            let d_gate = ((((1.0 - &open)? * gate)? + 1.0)? * open)?;
            let d_gate = ((d_gate * up)? * dy)?;
            return Tensor::cat(&[d_gate, d_up], 1);
        }
        let (gate_up, dy) = (&*values(gate_up)?, &*values(dy)?);
        map_rows(
            rows,
            2 * width,
            #[inline(always)]
            |index, out| {
                let (gate, up) = row(gate_up, index, 2 * width).split_at(width);
                let (d_gate, d_up) = out.split_at_mut(width);
                let inputs = gate.iter().zip(up).zip(row(dy, index, width));
                for ((d_gate, d_up), ((&gate, up), dy)) in d_gate.iter_mut().zip(d_up).zip(inputs) {
                    let open = sigmoid(gate);
                    *d_gate = dy * up * (open + gate * open * (1.0 - open));
                    *d_up = dy * gate * open;
                }
            },
        )
    }
}
