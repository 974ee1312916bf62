//! RMS and layer normalisation.

use candle_core::{Result, Tensor};

use crate::Ops;
use crate::cpu::vector::{dot, sum_by};
use crate::cpu::{map_rows, row, values};

fn inverse_rms(x: &Tensor, epsilon: f32) -> Result<Tensor> {
    (x.sqr()?.mean_keepdim(1)? + f64::from(epsilon))?.sqrt()?.recip()
}

fn centred(x: &Tensor) -> Result<Tensor> {
    x.broadcast_sub(&x.mean_keepdim(1)?)
}

impl Ops {
    pub fn rms_norm(&self, x: &Tensor, gain: &Tensor, epsilon: f32) -> Result<Tensor> {
        if !self.tuned {
            return x.broadcast_mul(&inverse_rms(x, epsilon)?)?.broadcast_mul(gain);
        }
        let (rows, width) = x.dims2()?;
        let (x, gain) = (&*values(x)?, &*values(gain)?);
        map_rows(
            rows,
            width,
            #[inline(always)]
            |index, out| {
                let x = row(x, index, width);
                let factor = (dot(x, x) / width as f32 + epsilon).sqrt().recip();
                for ((out, x), gain) in out.iter_mut().zip(x).zip(gain) {
                    *out = x * factor * gain;
                }
            },
        )
    }

    /// The gradient of `x`, plus `skipped`: the gradient that reached `x` along a residual connection.
    pub fn rms_norm_backward(
        &self,
        x: &Tensor,
        gain: &Tensor,
        epsilon: f32,
        dy: &Tensor,
        skipped: &Tensor,
    ) -> Result<Tensor> {
        if !self.tuned {
            let (factor, dy) = (inverse_rms(x, epsilon)?, dy.broadcast_mul(gain)?);
            let along = ((&dy * x)?.mean_keepdim(1)? * factor.sqr()?)?;
            return (dy - x.broadcast_mul(&along)?)?.broadcast_mul(&factor)? + skipped;
        }
        let (rows, width) = x.dims2()?;
        let (x, gain, dy, skipped) = (&*values(x)?, &*values(gain)?, &*values(dy)?, &*values(skipped)?);
        map_rows(
            rows,
            width,
            #[inline(always)]
            |index, out| {
                let x = row(x, index, width);
                let factor = (dot(x, x) / width as f32 + epsilon).sqrt().recip();
                for ((out, dy), gain) in out.iter_mut().zip(row(dy, index, width)).zip(gain) {
                    *out = dy * gain;
                }
                let along = dot(out, x) / width as f32 * factor * factor;
                for ((out, x), skipped) in out.iter_mut().zip(x).zip(row(skipped, index, width)) {
                    *out = (*out - x * along) * factor + skipped;
                }
            },
        )
    }

    /// As [`Self::rms_norm_backward`].
    pub fn layer_norm_backward(
        &self,
        x: &Tensor,
        gain: &Tensor,
        epsilon: f32,
        dy: &Tensor,
        skipped: &Tensor,
    ) -> Result<Tensor> {
        centred(&self.rms_norm_backward(&centred(x)?, gain, epsilon, dy, &x.zeros_like()?)?)? + skipped
    }

    pub fn layer_norm(&self, x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
        if !self.tuned {
            return self.rms_norm(&centred(x)?, gain, epsilon)?.broadcast_add(bias);
        }
        let (rows, width) = x.dims2()?;
        let (x, gain, bias) = (&*values(x)?, &*values(gain)?, &*values(bias)?);
        map_rows(
            rows,
            width,
            #[inline(always)]
            |index, out| {
                let x = row(x, index, width);
                let mean = sum_by(x, |x| x) / width as f32;
                let factor = (sum_by(x, |x| (x - mean) * (x - mean)) / width as f32 + epsilon).sqrt().recip();
                for (((out, x), gain), bias) in out.iter_mut().zip(x).zip(gain).zip(bias) {
                    *out = (x - mean) * factor * gain + bias;
                }
            },
        )
    }
}
