//! One transformer layer, of a decoder or a vision tower.

use std::ops::Range;

use candle_core::Tensor;
use reelproof_kernels::{Activation, Angles, Heads, LowRank, Ops, Span};

use super::layers::{Norm, NormSpec, Projection, ProjectionSpec};
use crate::{Gradients, Parameter, Result, Sink, Source};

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

/// One block at work on some rows. A forward pass is `enter`, then `mix` once the keys are stored, then `leave`.
///
/// What follows attention is done a run of rows at a time, so that the MLP's wide activations stay in a CPU's cache.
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
pub struct Attended(Vec<Run>);

struct Run {
    rows: Range<usize>,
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

    /// Attention's result for the last so many rows, which are all that go on.
    pub fn mix(&self, entered: &Entered, spans: &[Span], rows: usize) -> Result<Tensor> {
        let Block { heads, causal, ops, .. } = self.block;
        Ok(last_rows(&ops.attention(&entered.qkv, *heads, spans, *causal)?, rows)?)
    }

    /// A whole forward pass that keeps nothing, for runs of rows that see all of their own run.
    pub fn run_within(&self, lengths: &[usize]) -> Result<Tensor> {
        let Block { heads, ops, .. } = self.block;
        Ok(self.leave(&ops.attention_within(&self.enter()?.qkv, *heads, lengths)?, false)?.0)
    }

    fn runs(&self, rows: usize, goes_back: bool) -> Vec<Range<usize>> {
        // Each run would have its own gradient of the weights, which is too large for that.
        let trains_weights = goes_back && self.lora.is_none();
        if trains_weights { std::iter::once(0..rows).collect() } else { self.block.ops.cache_sized(rows) }
    }

    fn widen(&self, mixed: &Tensor, rows: Range<usize>) -> Result<Run> {
        let [x, mixed] = [rows_of(&last_rows(self.x, mixed.dim(0)?)?, &rows)?, rows_of(mixed, &rows)?];
        let middle = self.project(OUT, &mixed, Some(&x))?;
        Ok(Run { wide: self.project(UP, &self.block.norms[1].forward(&middle)?, None)?, rows, mixed, middle })
    }

    /// The block's output, and on request what the backward pass needs.
    pub fn leave(&self, mixed: &Tensor, keep: bool) -> Result<(Tensor, Option<Attended>)> {
        let (Block { projections, activation, ops, .. }, lora) = (self.block, self.lora.map(|lora| &lora[DOWN]));
        let finish = |rows| {
            let (run, down) = (self.widen(mixed, rows)?, &projections[DOWN].linear);
            let output = down.forward_activated((ops, *activation, &run.wide), lora, Some(&run.middle))?;
            Result::Ok((output, keep.then_some(run)))
        };
        let (outputs, runs): (Vec<_>, Vec<_>) = ops.map(self.runs(mixed.dim(0)?, keep), finish)?.into_iter().unzip();
        Ok((Tensor::cat(&outputs, 0)?, runs.into_iter().collect::<Option<_>>().map(Attended)))
    }

    /// Computes again what `leave` didn't keep.
    pub fn attend(&self, entered: &Entered, spans: &[Span], rows: usize) -> Result<Attended> {
        let mixed = self.mix(entered, spans, rows)?;
        self.block.ops.map(self.runs(rows, true), |rows| self.widen(&mixed, rows)).map(Attended)
    }

    /// Goes back through `leave` and `mix`. Also returns the gradient of the shared prefix's keys and values.
    pub fn unwind(
        &self,
        entered: &Entered,
        Attended(runs): Attended,
        spans: &[Span],
        dy: &Tensor,
        found: &mut Gradients,
    ) -> Result<(Unwound, Option<Tensor>)> {
        let Block { projections, heads, causal, ops, .. } = self.block;
        projections.iter().for_each(|projection| projection.linear.prepare_backward());
        let (mut d_middle, mut d_mixed) = (Vec::new(), Vec::new());
        for (of_middle, of_mixed, of_parameters) in ops.map(runs, |run| self.unwind_run(run, dy))? {
            d_middle.push(of_middle);
            d_mixed.push(of_mixed);
            found.take(of_parameters)?;
        }
        let of_all_rows = |runs: Vec<Tensor>| Tensor::cat(&runs, 0)?.pad_with_zeros(0, self.x.dim(0)? - dy.dim(0)?, 0);
        let gradients = ops.attention_backward(&entered.qkv, *heads, spans, *causal, &of_all_rows(d_mixed)?)?;
        Ok((Unwound { d_qkv: gradients.qkv, skipped: Some(of_all_rows(d_middle)?) }, gradients.shared))
    }

    /// The gradients of a run's `middle`, of its `mixed`, and of the parameters.
    fn unwind_run(&self, Run { rows, mixed, middle, wide }: Run, dy: &Tensor) -> Result<(Tensor, Tensor, Gradients)> {
        let (Block { norms, activation, ops, .. }, dy) = (self.block, rows_of(dy, &rows)?);
        let mut found = Gradients::default();
        let d_active = self.project_back(DOWN, &ops.activate(*activation, &wide)?, &dy, &mut found)?;
        let d_wide = ops.activate_backward(*activation, &wide, &d_active)?;
        drop((wide, d_active));
        let d_normed = self.project_back(UP, &norms[1].forward(&middle)?, &d_wide, &mut found)?;
        drop(d_wide);
        let d_middle = norms[1].backward(&middle, &d_normed, Some(&dy), self.for_norms(&mut found))?;
        let d_mixed = self.project_back(OUT, &mixed, &d_middle, &mut found)?;
        Ok((d_middle, d_mixed, found))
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

fn rows_of(all: &Tensor, rows: &Range<usize>) -> candle_core::Result<Tensor> {
    all.narrow(0, rows.start, rows.len())
}

fn last_rows(all: &Tensor, count: usize) -> candle_core::Result<Tensor> {
    all.narrow(0, all.dim(0)? - count, count)
}
