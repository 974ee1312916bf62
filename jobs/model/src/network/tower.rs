//! A vision transformer, and the mergers that turn its patches into the decoder's tokens.

use candle_core::{DType, Tensor};
use reelproof_kernels::{Angles, Ops, Span};
use reelproof_media::Frame;

use super::block::{Block, BlockSpec, Pass};
use super::layers::{Norm, NormSpec, Projection, ProjectionSpec};
use super::patches::{Geometry, Slice};
use crate::parameters::accumulate;
use crate::{Gradients, Parameter, Result, Sink, Source};

/// For a patch's index among `count` along one side: two places along that side of a learned table, with weights.
pub type Lookup = fn(index: usize, count: usize, table_side: usize) -> [(usize, f32); 2];

#[derive(Clone)]
pub struct TowerSpec {
    pub geometry: Geometry,
    pub embed: ProjectionSpec,
    /// A square table of learned positions.
    pub table: Option<(Parameter, Lookup)>,
    /// For rotary positions: half of a head's pairs turn with the row, and half with the column.
    pub rope_theta: Option<f32>,
    pub blocks: Vec<BlockSpec>,
    /// The blocks that attend across windows.
    pub unwindowed: Vec<usize>,
    /// The first gives the decoder's input, and each further one a term for one of its first blocks.
    pub mergers: Vec<MergerSpec>,
}

#[derive(Clone)]
pub struct MergerSpec {
    pub after_block: usize,
    pub norm: NormSpec,
    /// With an exact GELU between each and the next.
    pub projections: Vec<ProjectionSpec>,
}

impl TowerSpec {
    /// On a CPU, where each fills the other's waits.
    pub const PIECES_AT_ONCE: usize = 2;

    /// Enough rows to use the weights well, and on a CPU few enough that activations stay in its cache.
    pub fn patches_at_once(on_gpu: bool) -> usize {
        if on_gpu { 8192 } else { 1024 }
    }

    /// In the order that a backward pass finishes them.
    pub fn parameters(&self) -> Vec<Parameter> {
        let mut all = Vec::new();
        for (index, block) in self.blocks.iter().enumerate().rev() {
            for merger in self.mergers.iter().filter(|merger| merger.after_block == index) {
                all.extend(
                    merger.projections.iter().flat_map(ProjectionSpec::parameters).chain(merger.norm.parameters()),
                );
            }
            all.extend(block.parameters());
        }
        all.extend(self.embed.parameters().into_iter().chain(self.table.iter().map(|(table, _)| table.clone())));
        all
    }

    pub fn load(&self, ops: &Ops, source: &(impl Fn(&Parameter) -> Result<Tensor> + Sync)) -> Result<Tower> {
        let ends = self.load_ends(ops, &mut |parameter| source(parameter))?;
        let blocks = ops.map(&self.blocks, |block| block.load(ops, &mut |parameter| source(parameter)))?;
        Ok(Tower { ends, blocks, spec: self.clone(), ops: ops.clone() })
    }

    fn load_ends(&self, ops: &Ops, source: Source) -> Result<Ends> {
        let mut mergers = Vec::new();
        for MergerSpec { after_block, norm, projections } in &self.mergers {
            let projections = projections.iter().map(|spec| spec.load(ops, source)).collect::<Result<_>>()?;
            let patches = self.geometry.merge.pow(2);
            mergers.push(Merger {
                after_block: *after_block,
                patches,
                norm: norm.load(ops, source)?,
                projections,
                ops: ops.clone(),
            });
        }
        let table = self.table.as_ref().map(|(table, _)| source(table)).transpose()?;
        let table = table.map(|table| table.to_dtype(DType::F32)).transpose()?;
        Ok(Ends { embed: self.embed.load(ops, source)?, table, mergers })
    }
}

pub struct Tower {
    spec: TowerSpec,
    ops: Ops,
    ends: Ends,
    blocks: Vec<Block>,
}

struct Ends {
    embed: Projection,
    table: Option<Tensor>,
    mergers: Vec<Merger>,
}

struct Merger {
    after_block: usize,
    patches: usize,
    norm: Norm,
    projections: Vec<Projection>,
    ops: Ops,
}

impl Merger {
    /// Each projection's input and output.
    fn forward(&self, x: &Tensor) -> Result<Vec<(Tensor, Tensor)>> {
        let mut steps = Vec::<(Tensor, Tensor)>::new();
        for projection in &self.projections {
            let input = match steps.last() {
                None => self.norm.forward(x)?.reshape((x.dim(0)? / self.patches, ()))?,
                Some((_, output)) => self.ops.exact_gelu(output)?,
            };
            steps.push((input.clone(), projection.linear.forward(&input)?));
        }
        Ok(steps)
    }

    fn backward(&self, x: &Tensor, mut dy: Tensor, found: &mut Gradients) -> Result<Tensor> {
        let mut steps = self.forward(x)?;
        for projection in self.projections.iter().rev() {
            let Some((input, _)) = steps.pop() else { break };
            dy = projection.backward(&input, &dy, None, found)?;
            if let Some((_, output)) = steps.last() {
                dy = self.ops.exact_gelu_backward(output, &dy)?;
            }
        }
        self.norm.backward(x, &dy, None, Some(found))
    }
}

/// Some slices that run together. Slices never attend to each other.
pub struct Piece {
    slices: usize,
    /// The number of patches in each window of one slice.
    windows: Vec<usize>,
    pixels: Tensor,
    angles: Option<Angles>,
    /// Rows of the table for each patch, with their weights.
    taps: Vec<(Tensor, Tensor)>,
    /// For each token in the tower's order, its index in reading order.
    tokens: Vec<u32>,
    /// For training: the input of every block, and the last one's output. The rest is computed again.
    tape: Vec<Tensor>,
}

impl Tower {
    pub fn reload(&mut self, source: Source) -> Result<()> {
        self.ends = self.spec.load_ends(&self.ops, source)?;
        for (block, spec) in self.blocks.iter_mut().zip(&self.spec.blocks) {
            *block = spec.load(&self.ops, source)?;
        }
        Ok(())
    }

    /// How many of the decoder's blocks take a term from this tower.
    pub fn deep_levels(&self) -> usize {
        self.ends.mergers.len() - 1
    }

    fn piece(&self, frames: &[Frame], slice: &Slice) -> Result<Piece> {
        let (geometry, device) = (&self.spec.geometry, self.ops.device());
        let slices = frames.len().div_ceil(geometry.frames_per_slice);
        let places = slice.places.repeat(slices);
        let angles = self.spec.rope_theta.map(|theta| {
            let pairs = self.blocks[0].heads.size / 4;
            let rates: Vec<_> = (0..pairs).map(|pair| theta.powf(pair as f32 / pairs as f32).recip()).collect();
            let radians =
                places.as_flattened().iter().flat_map(|&place| rates.iter().map(move |rate| place as f32 * rate));
            Angles::new(&Tensor::from_iter(radians, device)?.reshape(((), 2 * pairs))?)
        });
        let mut taps = Vec::new();
        for ((table, lookup), corner) in
            self.spec.table.iter().flat_map(|table| (0..4).map(move |corner| (table, corner)))
        {
            let side = table.shape[0].isqrt();
            let tap = |&[row, column]: &[usize; 2]| {
                let (y, x) =
                    (lookup(row, slice.size[0], side)[corner / 2], lookup(column, slice.size[1], side)[corner % 2]);
                ((y.0 * side + x.0) as u32, y.1 * x.1)
            };
            let (rows, weights): (Vec<_>, Vec<_>) = places.iter().map(tap).unzip();
            if weights.iter().any(|&weight| weight != 0.0) {
                taps.push((Tensor::new(rows, device)?, Tensor::new(weights, device)?.unsqueeze(1)?));
            }
        }
        let tokens = (0..slices)
            .flat_map(|index| slice.tokens.iter().map(move |token| (index * slice.tokens.len() + token) as u32));
        Ok(Piece {
            pixels: Tensor::from_vec(geometry.pixels(frames, slice), (places.len(), ()), device)?,
            angles: angles.transpose()?,
            windows: slice.windows.clone(),
            tokens: tokens.collect(),
            tape: Vec::new(),
            slices,
            taps,
        })
    }

    /// With the lengths of the runs of rows that attend to each other there.
    fn pass<'a>(&'a self, index: usize, x: &'a Tensor, piece: &'a Piece) -> (Pass<'a>, Vec<usize>) {
        let whole = [piece.windows.iter().sum()];
        let lengths = if self.spec.unwindowed.contains(&index) { &whole[..] } else { &piece.windows };
        (
            Pass { block: &self.blocks[index], x, angles: piece.angles.as_ref(), lora: None },
            lengths.repeat(piece.slices),
        )
    }

    /// A row a token, with the mergers' outputs side by side.
    pub fn forward(&self, frames: &[Frame], mut tape: Option<&mut Vec<Piece>>) -> Result<Tensor> {
        let (geometry, mut features) = (&self.spec.geometry, Vec::new());
        let slice = geometry.slice(geometry.grid(frames));
        let slices_at_once = (TowerSpec::patches_at_once(self.ops.device().is_cuda()) / slice.places.len()).max(1);
        let taped = tape.is_some();
        let run = |frames: &[Frame]| {
            let mut piece = self.piece(frames, &slice)?;
            Result::Ok((self.forward_piece(&mut piece, taped)?, piece))
        };
        let pieces = Vec::from_iter(frames.chunks(slices_at_once * geometry.frames_per_slice));
        for together in pieces.chunks(TowerSpec::PIECES_AT_ONCE) {
            for (own, piece) in self.ops.map(together.iter().copied(), run)? {
                features.push(own);
                if let Some(tape) = &mut tape {
                    tape.push(piece);
                }
            }
        }
        Ok(Tensor::cat(&features, 0)?)
    }

    fn forward_piece(&self, piece: &mut Piece, taped: bool) -> Result<Tensor> {
        let (Ends { embed, table, mergers }, mut positions) = (&self.ends, None);
        for (table, (rows, weights)) in table.iter().flat_map(|table| piece.taps.iter().map(move |tap| (table, tap))) {
            accumulate(&mut positions, table.index_select(rows, 0)?.broadcast_mul(weights)?)?;
        }
        let mut x = embed.linear.forward_with(&piece.pixels, None, positions.as_ref())?;
        let mut merged = vec![None; mergers.len()];
        for index in 0..self.blocks.len() {
            piece.tape.extend(taped.then(|| x.clone()));
            let (pass, lengths) = self.pass(index, &x, piece);
            x = pass.run_within(&lengths)?;
            for (merger, slot) in mergers.iter().zip(&mut merged).filter(|(merger, _)| merger.after_block == index) {
                *slot = merger.forward(&x)?.pop().map(|(_, output)| output);
            }
        }
        piece.tape.extend(taped.then_some(x));
        let mut reading_order: Vec<u32> = (0..piece.tokens.len() as u32).collect();
        reading_order.sort_by_key(|&row| piece.tokens[row as usize]);
        let merged = Tensor::cat(&Vec::from_iter(merged.into_iter().flatten()), 1)?;
        Ok(merged.index_select(&Tensor::new(reading_order, self.ops.device())?, 0)?)
    }

    /// Takes all pieces back through one block before the next, so that each gradient is handed on once.
    pub fn backward(&self, mut pieces: Vec<Piece>, d_features: &Tensor, sink: &mut dyn Sink) -> Result<()> {
        let (Ends { embed, table, mergers }, mut first) = (&self.ends, 0);
        let (mut d_merged, mut dx) = (Vec::new(), vec![None; pieces.len()]);
        for Piece { tokens, .. } in &pieces {
            let rows = Tensor::from_iter(tokens.iter().map(|token| first + token), self.ops.device())?;
            d_merged.push(d_features.index_select(&rows, 0)?.chunk(mergers.len(), 1)?);
            first += tokens.len() as u32;
        }
        for index in (0..self.blocks.len()).rev() {
            let mut found = Gradients::default();
            for ((piece, d_merged), dx) in pieces.iter_mut().zip(&d_merged).zip(&mut dx) {
                for (merger, dy) in mergers.iter().zip(d_merged).filter(|(merger, _)| merger.after_block == index) {
                    accumulate(dx, merger.backward(&piece.tape[index + 1], dy.contiguous()?, &mut found)?)?;
                }
                piece.tape.truncate(index + 1);
                let Some(dy) = dx else { continue };
                let (pass, lengths) = self.pass(index, &piece.tape[index], piece);
                let entered = pass.enter()?;
                let stored = self.ops.key_values_of_runs(&entered.qkv, pass.block.heads, &lengths)?;
                let spans = Span::of_runs(&stored, &lengths);
                let attended = pass.attend(&entered, &spans, dy.dim(0)?)?;
                let (unwound, _) = pass.unwind(&entered, attended, &spans, dy, &mut found)?;
                *dy = pass.back_out(&entered, unwound, &mut found)?;
            }
            sink.take(found)?;
        }
        let mut found = Gradients::default();
        for (piece, dx) in pieces.iter().zip(dx.iter().flatten()) {
            embed.find_gradients(&piece.pixels, dx, &mut found)?;
            let Some(((parameter, _), table)) = self.spec.table.as_ref().zip(table.as_ref()) else { continue };
            for (rows, weights) in &piece.taps {
                found.add(&parameter.name, table.zeros_like()?.index_add(rows, &dx.broadcast_mul(weights)?, 0)?)?;
            }
        }
        sink.take(found)
    }
}
