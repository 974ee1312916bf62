//! The non-linear part of an MLP.

use candle_core::{Result, Tensor};

use crate::Ops;
use crate::cpu::vector::sigmoid;
use crate::cpu::{map_rows, row, values};

/// 2·√(2/π), since (1 + tanh z) / 2 = sigmoid 2z.
const SLOPE: f32 = 1.595_769_2;
const BEND: f32 = 0.044_715;

impl Ops {
    /// GELU in its tanh approximation.
    pub fn gelu(&self, x: &Tensor) -> Result<Tensor> {
        if !self.tuned {
            return x.gelu();
        }
        let (rows, width) = x.dims2()?;
        let x = &*values(x)?;
        map_rows(
            rows,
            width,
            #[inline(always)]
            |index, out| {
                for (out, &x) in out.iter_mut().zip(row(x, index, width)) {
                    *out = x * sigmoid(x * (x * x).mul_add(SLOPE * BEND, SLOPE));
                }
            },
        )
    }

    pub fn gelu_backward(&self, x: &Tensor, dy: &Tensor) -> Result<Tensor> {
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

    /// silu(gate) · up, where each row of `gate_up` is the gate followed by the up projection.
    pub fn gated_silu(&self, gate_up: &Tensor) -> Result<Tensor> {
        let (rows, width) = (gate_up.dim(0)?, gate_up.dim(1)? / 2);
        if !self.tuned {
            return gate_up.narrow(1, 0, width)?.silu()? * gate_up.narrow(1, width, width)?;
        }
        let gate_up = &*values(gate_up)?;
        map_rows(
            rows,
            width,
            #[inline(always)]
            |index, out| {
                let (gate, up) = row(gate_up, index, 2 * width).split_at(width);
                for ((out, &gate), up) in out.iter_mut().zip(gate).zip(up) {
                    *out = gate * sigmoid(gate) * up;
                }
            },
        )
    }

    pub fn gated_silu_backward(&self, gate_up: &Tensor, dy: &Tensor) -> Result<Tensor> {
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
