//! The LoRA term of a linear layer. A fused layer has one pair of factors for each run of its outputs.

use candle_core::{Result, Tensor, bail};

use crate::Ops;
use crate::cpu::low_rank::Tuned;

/// `a` is rank × inputs and `b` is outputs × rank, as PEFT stores them.
#[derive(Clone, Debug)]
pub struct Factors {
    pub a: Tensor,
    pub b: Tensor,
}

pub struct LowRank {
    parts: Vec<Factors>,
    scale: f64,
    tuned: Option<Tuned>,
}

impl Ops {
    pub fn low_rank(&self, parts: &[Factors], scale: f64) -> Result<LowRank> {
        let tuned = self.packed_format().map(|_| Tuned::new(parts, scale as f32)).transpose()?;
        Ok(LowRank { parts: parts.to_vec(), scale, tuned })
    }
}

impl LowRank {
    pub(crate) fn tuned(&self) -> Result<&Tuned> {
        let Some(tuned) = &self.tuned else { bail!("these LoRA factors were prepared for other operations") };
        Ok(tuned)
    }

    pub(crate) fn add_forward(&self, y: Tensor, x: &Tensor) -> Result<Tensor> {
        let term = |part: &Factors| (x.matmul(&part.a.t()?)? * self.scale)?.matmul(&part.b.t()?);
        y + Tensor::cat(&self.parts.iter().map(term).collect::<Result<Vec<_>>>()?, 1)?
    }

    pub(crate) fn add_backward(&self, mut dx: Tensor, x: &Tensor, dy: &Tensor) -> Result<(Tensor, Vec<Factors>)> {
        let (mut gradients, mut column) = (Vec::new(), 0);
        for Factors { a, b } in &self.parts {
            let dy = dy.narrow(1, column, b.dim(0)?)?.contiguous()?;
            column += b.dim(0)?;
            let inner = (x.matmul(&a.t()?)? * self.scale)?;
            let d_inner = (dy.matmul(b)? * self.scale)?;
            dx = (dx + d_inner.matmul(a)?)?;
            gradients.push(Factors { a: d_inner.t()?.matmul(x)?, b: dy.t()?.matmul(&inner)? });
        }
        Ok((dx, gradients))
    }
}
