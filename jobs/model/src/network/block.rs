//! One transformer layer, of a decoder or a vision tower.

use std::ops::Range;

use candle_core::Tensor;
use reelproof_kernels::{Activation, Angles, Heads, LowRank, Ops, Span};

use super::layers::{Norm, NormSpec, Projection, ProjectionSpec};
use crate::{Gradients, Parameter, Result, Source};

const QKV: usize = 0;
const OUT: usize = 1;
const UP: usize = 2;
const DOWN: usize = 3;

#[derive(Clone)]
pub struct BlockSpec {
    /// Before attention, and before the MLP.
    pub norms: [NormSpec; 2],
    /// Queries, keys and values; attention's output; the MLP's way up, with its gate if it has one; its way down.
    pub projections: [ProjectionSpec; 4],
    /// For each head of the queries, and of the keys; or none.
    pub head_norms: Vec<NormSpec>,
    pub heads: Heads,
    pub causal: bool,
}

impl BlockSpec {
    pub fn parameters(&self) -> Vec<Parameter> {
        let norms = self.norms.iter().chain(&self.head_norms).flat_map(NormSpec::parameters);
        self.projections.iter().flat_map(ProjectionSpec::parameters).chain(norms).collect()
    }

    pub fn load(&self, ops: &Ops, source: Source) -> Result<Block> {
        Ok(Block {
            projections: self.projections.iter().map(|spec| spec.load(ops, source)).collect::<Result<_>>()?,
            norms: self.norms.iter().map(|spec| spec.load(ops, source)).collect::<Result<_>>()?,
            head_norms: self.head_norms.iter().map(|spec| spec.load(ops, source)).collect::<Result<_>>()?,
            activation: if self.projections[UP].parts.len() == 2 { Activation::GatedSilu } else { Activation::Gelu },
            heads: self.heads,
            causal: self.causal,
            ops: ops.clone(),
        })
    }
}

pub struct Block {
    norms: Vec<Norm>,
    projections: Vec<Projection>,
    head_norms: Vec<Norm>,
    activation: Activation,
    pub heads: Heads,
    causal: bool,
    ops: Ops,
}

/// One block at work on some rows. A forward pass is `enter`, then `attend` once the keys are stored, then `leave`.
pub struct Pass<'a> {
    pub block: &'a Block,
    pub x: &'a Tensor,
    pub angles: Option<&'a Angles>,
    /// A term for each projection.
    pub lora: Option<&'a [LowRank]>,
}

pub struct Entered {
    pub qkv: Tensor,
    before_head_norms: Option<Tensor>,
}

/// With [`Entered`], all that the backward pass needs. Norms and the MLP's activation are cheap, and are redone.
pub struct Attended {
    mixed: Tensor,
    middle: Tensor,
    wide: Tensor,
}

/// What going back through attention and the MLP has found.
pub struct Unwound {
    pub d_qkv: Tensor,
    /// What reaches the input along the residual connection.
    pub skipped: Option<Tensor>,
}

impl Pass<'_> {
    fn project(&self, which: usize, input: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        Ok(self.block.projections[which].linear.forward_with(input, self.lora.map(|lora| &lora[which]), residual)?)
    }

    fn project_back(&self, which: usize, input: &Tensor, dy: &Tensor, found: &mut Gradients) -> Result<Tensor> {
        self.block.projections[which].backward(input, dy, self.lora.map(|lora| &lora[which]), found)
    }

    /// Norms are trained only where the weights are.
    fn for_norms<'a>(&self, found: &'a mut Gradients) -> Option<&'a mut Gradients> {
        self.lora.is_none().then_some(found)
    }

    /// Queries, keys and values, apart.
    fn split(&self, qkv: &Tensor) -> Result<[Tensor; 3]> {
        let (queries, keys) = (self.block.heads.query_width(), self.block.heads.key_value_width() / 2);
        let part = |first, width| qkv.narrow(1, first, width)?.contiguous();
        Ok([part(0, queries)?, part(queries, keys)?, part(queries + keys, keys)?])
    }

    pub fn enter(&self) -> Result<Entered> {
        let Block { norms, head_norms, heads, ops, .. } = self.block;
        let mut qkv = self.project(QKV, &norms[0].forward(self.x)?, None)?;
        let before_head_norms = (!head_norms.is_empty()).then(|| qkv.clone());
        if let [of_queries, of_keys] = &head_norms[..] {
            let [queries, keys, values] = self.split(&qkv)?;
            qkv = Tensor::cat(&[of_queries.forward(&queries)?, of_keys.forward(&keys)?, values], 1)?;
        }
        if let Some(angles) = self.angles {
            qkv = ops.rotate(&qkv, *heads, angles)?;
        }
        Ok(Entered { qkv, before_head_norms })
    }

    pub fn attend(&self, entered: &Entered, spans: &[Span]) -> Result<Attended> {
        let Block { heads, causal, ops, .. } = self.block;
        self.widen(ops.attention(&entered.qkv, *heads, spans, *causal)?)
    }

    /// A whole forward pass that keeps nothing, for runs of rows that see all of their own run.
    pub fn run_within(&self, lengths: &[usize]) -> Result<Tensor> {
        let Block { heads, ops, .. } = self.block;
        let mixed = ops.attention_within(&self.enter()?.qkv, *heads, lengths)?;
        let finish = |rows: Range<usize>| {
            let [x, mixed] = [self.x, &mixed].map(|all| all.narrow(0, rows.start, rows.len()));
            let own = Pass { x: &x?, angles: None, ..*self };
            own.leave(&own.widen(mixed?)?)
        };
        Ok(Tensor::cat(&ops.map(ops.cache_sized(mixed.dim(0)?), finish)?, 0)?)
    }

    fn widen(&self, mixed: Tensor) -> Result<Attended> {
        let middle = self.project(OUT, &mixed, Some(self.x))?;
        Ok(Attended { wide: self.project(UP, &self.block.norms[1].forward(&middle)?, None)?, mixed, middle })
    }

    pub fn leave(&self, attended: &Attended) -> Result<Tensor> {
        let (Block { projections, activation, ops, .. }, lora) = (self.block, self.lora.map(|lora| &lora[DOWN]));
        Ok(projections[DOWN].linear.forward_activated(
            (ops, *activation, &attended.wide),
            lora,
            Some(&attended.middle),
        )?)
    }

    /// Goes back through `leave` and `attend`. Also returns the gradient of the shared prefix's keys and values.
    pub fn unwind(
        &self,
        entered: &Entered,
        Attended { mixed, middle, wide }: Attended,
        spans: &[Span],
        dy: &Tensor,
        found: &mut Gradients,
    ) -> Result<(Unwound, Option<Tensor>)> {
        let Block { norms, activation, heads, causal, ops, .. } = self.block;
        let d_active = self.project_back(DOWN, &ops.activate(*activation, &wide)?, dy, found)?;
        let d_wide = ops.activate_backward(*activation, &wide, &d_active)?;
        drop((wide, d_active));
        let d_normed = self.project_back(UP, &norms[1].forward(&middle)?, &d_wide, found)?;
        drop(d_wide);
        let d_middle = norms[1].backward(&middle, &d_normed, Some(dy), self.for_norms(found))?;
        let d_mixed = self.project_back(OUT, &mixed, &d_middle, found)?;
        let gradients = ops.attention_backward(&entered.qkv, *heads, spans, *causal, &d_mixed)?;
        Ok((Unwound { d_qkv: gradients.qkv, skipped: Some(d_middle) }, gradients.shared))
    }

    /// Goes back through `enter`, and returns the gradient of the input.
    pub fn back_out(
        &self,
        entered: &Entered,
        Unwound { mut d_qkv, skipped }: Unwound,
        found: &mut Gradients,
    ) -> Result<Tensor> {
        let Block { norms, head_norms, heads, ops, .. } = self.block;
        if let Some(angles) = self.angles {
            d_qkv = ops.rotate(&d_qkv, *heads, &angles.reversed()?)?;
        }
        if let Some(before) = &entered.before_head_norms {
            let mut parts = self.split(&d_qkv)?;
            for ((norm, input), part) in head_norms.iter().zip(self.split(before)?).zip(&mut parts) {
                *part = norm.backward(&input, part, None, self.for_norms(found))?;
            }
            d_qkv = Tensor::cat(&parts, 1)?;
        }
        let d_normed = self.project_back(QKV, &norms[0].forward(self.x)?, &d_qkv, found)?;
        norms[0].backward(self.x, &d_normed, skipped.as_ref(), self.for_norms(found))
    }
}
