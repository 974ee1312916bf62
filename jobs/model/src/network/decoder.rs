//! A Llama-style decoder over a shared prefix and its branches.

use candle_core::{DType, Tensor};
use reelproof_kernels::{Angles, KeyValues, Linear, LowRank, Ops, Span, add};

use super::block::{Attended, Block, BlockSpec, Entered, Pass, Unwound};
use super::layers::{Norm, NormSpec};
use crate::{Adapter, Gradients, Parameter, Result, Source};

/// A token's place in time, height and width. Text has the same place on all three.
pub type Position = [u32; 3];

#[derive(Clone)]
pub struct DecoderSpec {
    /// What its layers' names start with.
    pub module: String,
    pub embeddings: Parameter,
    /// The embeddings again, if the two are tied.
    pub head: Parameter,
    pub blocks: Vec<BlockSpec>,
    pub final_norm: NormSpec,
    /// For each pair of a head's values: the axis of the position that turns it, and by how many radians a place.
    pub rotary: Vec<(usize, f32)>,
    pub context: usize,
    /// PyTorch gives this token's embedding no gradient.
    pub padding: Option<u32>,
}

impl DecoderSpec {
    pub fn vocabulary(&self) -> usize {
        self.embeddings.shape[0]
    }

    pub fn hidden(&self) -> usize {
        self.embeddings.shape[1]
    }

    pub fn tied(&self) -> bool {
        self.head == self.embeddings
    }

    /// In the order that a backward pass finishes them.
    pub fn parameters(&self) -> Vec<Parameter> {
        let head = (!self.tied()).then(|| self.head.clone());
        let blocks = self.blocks.iter().rev().flat_map(BlockSpec::parameters);
        head.into_iter().chain(self.final_norm.parameters()).chain(blocks).chain([self.embeddings.clone()]).collect()
    }

    pub fn load(&self, ops: &Ops, source: &(impl Fn(&Parameter) -> Result<Tensor> + Sync)) -> Result<Decoder> {
        // The tables are the largest tensors, and are read by one thread.
        let (ends, blocks) = ops.join(
            || self.load_ends(ops, &mut |parameter| source(parameter)),
            || ops.map(&self.blocks, |block| block.load(ops, &mut |parameter| source(parameter))),
        );
        Ok(Decoder { ends: ends?, blocks: blocks?, spec: self.clone(), ops: ops.clone() })
    }

    fn load_ends(&self, ops: &Ops, source: Source) -> Result<Ends> {
        let table = source(&self.embeddings)?;
        let embeddings = table.to_dtype(ops.stored_type())?;
        let head = self.tied().then_some(table).map_or_else(|| source(&self.head), Ok)?;
        Ok(Ends { embeddings, head: ops.linear(head, None)?, final_norm: self.final_norm.load(ops, source)? })
    }
}

pub struct Decoder {
    pub spec: DecoderSpec,
    pub ops: Ops,
    pub ends: Ends,
    blocks: Vec<Block>,
}

/// What comes before and after the blocks.
pub struct Ends {
    embeddings: Tensor,
    pub final_norm: Norm,
    pub head: Linear,
}

/// An adapter made ready to run: for each block, a term for each of its projections.
pub struct Lora(Vec<Vec<LowRank>>);

/// The keys and values of a run of tokens, in every block.
pub struct Cache {
    layers: Vec<KeyValues>,
    pub tokens: usize,
    /// Where the text that follows begins.
    next_place: Option<u32>,
}

/// Consecutive input rows that continue one sequence: its shared prefix, then its own past.
pub struct Lane<'a> {
    pub rows: usize,
    pub shared: Option<&'a Cache>,
    pub own: &'a mut Cache,
}

pub struct Input<'a> {
    pub x: Tensor,
    /// Of the first rows of a single lane. All others are text.
    pub positions: &'a [Position],
    /// Added to the first blocks' outputs, one each.
    pub deep: Vec<Tensor>,
    /// How many of the last rows predict a token. The others stop at the last block's attention.
    pub predicting: usize,
}

/// What the backward pass needs of a forward pass.
pub struct Tape {
    /// Keeps only each block's input, and computes the rest again on the way back.
    recompute: bool,
    angles: Option<Angles>,
    inputs: Vec<Tensor>,
    kept: Vec<(Entered, Option<Attended>)>,
    /// The gradient of the output of the next block to go back through. A prefix starts with none.
    pub dx: Option<Tensor>,
}

impl Tape {
    pub fn new(recompute: bool) -> Self {
        Self { recompute, angles: None, inputs: Vec::new(), kept: Vec::new(), dx: None }
    }
}

impl Decoder {
    pub fn reload(&mut self, source: Source) -> Result<()> {
        self.ends = self.spec.load_ends(&self.ops, source)?;
        for (block, spec) in self.blocks.iter_mut().zip(&self.spec.blocks) {
            *block = spec.load(&self.ops, source)?;
        }
        Ok(())
    }

    pub fn lora(&self, adapter: &Adapter) -> Result<Lora> {
        let layers = self.spec.blocks.iter().zip(adapter.factors.chunks(adapter.factors.len() / self.blocks.len()));
        let layers = self.ops.map(layers, |(block, mut factors)| {
            let parts = block.projections.iter().flat_map(|projection| factors.split_off(..projection.parts.len()));
            parts.map(|parts| self.ops.low_rank(parts, adapter.scale)).collect()
        });
        Ok(Lora(layers?))
    }

    pub fn cache(&self) -> Cache {
        Cache {
            layers: self.blocks.iter().map(|block| self.ops.key_values(block.heads)).collect(),
            tokens: 0,
            next_place: None,
        }
    }

    pub fn text(&self, tokens: &[u32]) -> Result<Input<'static>> {
        let x = self.ends.embeddings.index_select(&Tensor::new(tokens, self.ops.device())?, 0)?;
        Ok(Input { x: x.to_dtype(DType::F32)?, positions: &[], deep: Vec::new(), predicting: tokens.len() })
    }

    /// Gives the lanes' rows their positions, and counts them as cached.
    fn advance(&self, lanes: &mut [Lane], given: &[Position]) -> Result<Angles> {
        let mut radians = Vec::new();
        for lane in lanes {
            let mut next = lane.own.next_place.or(lane.shared.and_then(|shared| shared.next_place)).unwrap_or(0);
            for row in 0..lane.rows {
                let position = given.get(row).copied().unwrap_or([next; 3]);
                next = position.into_iter().map(|place| place + 1).fold(next, u32::max);
                radians.extend(self.spec.rotary.iter().map(|&(axis, rate)| position[axis] as f32 * rate));
            }
            (lane.own.tokens, lane.own.next_place) = (lane.own.tokens + lane.rows, Some(next));
        }
        Ok(Angles::new(&Tensor::from_vec(radians, ((), self.spec.rotary.len()), self.ops.device())?)?)
    }

    fn pass<'a>(&'a self, index: usize, x: &'a Tensor, angles: Option<&'a Angles>, lora: Option<&'a Lora>) -> Pass<'a> {
        Pass { block: &self.blocks[index], x, angles, lora: lora.map(|lora| &lora.0[index][..]) }
    }

    /// Caches the rows' keys and values, and returns the last block's output for the rows that predict, before the
    /// final norm.
    pub fn forward(
        &self,
        input: Input,
        lanes: &mut [Lane],
        lora: Option<&Lora>,
        mut tape: Option<&mut Tape>,
    ) -> Result<Tensor> {
        let (mut x, angles) = (input.x, self.advance(lanes, input.positions)?);
        for index in 0..self.blocks.len() {
            let pass = self.pass(index, &x, Some(&angles), lora);
            let (entered, mut first) = (pass.enter()?, 0);
            for lane in lanes.iter_mut() {
                lane.own.layers[index].append(&entered.qkv.narrow(0, first, lane.rows)?)?;
                first += lane.rows;
            }
            let is_last = index + 1 == self.blocks.len();
            let rows = if is_last { input.predicting } else { first };
            let spans = Vec::from_iter(lanes.iter().map(|lane| span(lane.rows, lane.shared, lane.own, index)));
            let keep = tape.as_ref().is_some_and(|tape| !tape.recompute);
            let (output, attended) =
                (rows > 0).then(|| pass.leave(&pass.mix(&entered, &spans, rows)?, keep)).transpose()?.unzip();
            if let Some(tape) = &mut tape {
                tape.inputs.push(x.clone());
                tape.kept.extend(keep.then_some((entered, attended.flatten())));
            }
            x = match (output, input.deep.get(index)) {
                (None, _) => x.narrow(0, 0, 0)?,
                (Some(output), Some(more)) if !is_last => add(&output, more)?,
                (Some(output), _) => output,
            };
        }
        tape.into_iter().for_each(|tape| tape.angles = Some(angles.clone()));
        Ok(x)
    }

    /// Goes back through the last block that is still on the tape, and frees it. For a prefix, `from_branches` is the
    /// gradient of its keys and values in that block; branches return their share of it. Each run is a shared prefix
    /// and its own cache, all of whose tokens are on the tape.
    pub fn step_back(
        &self,
        tape: &mut Tape,
        runs: &[(Option<&Cache>, &Cache)],
        lora: Option<&Lora>,
        from_branches: Option<Tensor>,
        found: &mut Gradients,
    ) -> Result<Option<Tensor>> {
        let x = tape.inputs.pop().ok_or_else(|| candle_core::Error::msg("the tape has ended"))?;
        let index = tape.inputs.len();
        let spans = Vec::from_iter(runs.iter().map(|&(shared, own)| span(own.tokens, shared, own, index)));
        let pass = self.pass(index, &x, tape.angles.as_ref(), lora);
        let (entered, attended) = tape.kept.pop().map_or_else(|| pass.enter().map(|entered| (entered, None)), Ok)?;
        let (mut unwound, shared) = match tape.dx.take() {
            Some(dy) => {
                let attended = attended.map_or_else(|| pass.attend(&entered, &spans, dy.dim(0)?), Ok)?;
                pass.unwind(&entered, attended, &spans, &dy, found)?
            }
            None => (Unwound { d_qkv: entered.qkv.zeros_like()?, skipped: None }, None),
        };
        if let Some(from_branches) = from_branches {
            unwound.d_qkv = add(&unwound.d_qkv, &from_branches)?;
        }
        tape.dx = Some(pass.back_out(&entered, unwound, found)?);
        Ok(shared)
    }
}

fn span<'a>(rows: usize, shared: Option<&'a Cache>, own: &'a Cache, layer: usize) -> Span<'a> {
    Span { rows, shared: shared.map(|shared| &shared.layers[layer]), own: &own.layers[layer] }
}
