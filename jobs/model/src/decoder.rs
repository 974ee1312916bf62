//! A Llama-style decoder, with its backward pass written out layer by layer.

use std::ops::Range;

use candle_core::{DType, Tensor};
use rayon::prelude::*;
use reelproof_kernels::{Angles, Factors, KeyValues, Linear, LowRank, Ops, Precision, Span};

use crate::architecture::{Architecture, DecoderConfig};
use crate::files::Weights;
use crate::{Adapter, Result, TARGETS};

/// Projections of one input run as one product. These are their places in [`TARGETS`].
const FUSED: [Range<usize>; 4] = [0..3, 3..4, 4..6, 6..7];

pub struct Decoder {
    pub config: DecoderConfig,
    pub name: &'static str,
    pub ops: Ops,
    pub head: Linear,
    embeddings: Tensor,
    layers: Vec<Layer>,
    final_gain: Tensor,
}

struct Layer {
    attention_gain: Tensor,
    mlp_gain: Tensor,
    /// Queries, keys and values; attention's output; gate and up; down.
    linears: Vec<Linear>,
}

/// An adapter made ready to run: for each layer, a term for each of its fused projections.
pub struct Lora(Vec<Vec<LowRank>>);

/// The keys and values of a run of tokens, in every layer.
pub struct Cache {
    layers: Vec<KeyValues>,
    pub tokens: usize,
}

/// Consecutive input rows that continue one sequence: its shared prefix, then its own past.
pub struct Lane<'a> {
    pub rows: usize,
    pub shared: Option<&'a Cache>,
    pub own: &'a mut Cache,
}

/// What the backward pass needs of a forward pass. Norms and the MLP's activation are cheap, and are redone.
#[derive(Default)]
pub struct Tape {
    angles: Option<Angles>,
    inputs: Vec<Tensor>,
    blocks: Vec<Saved>,
}

struct Saved {
    qkv: Tensor,
    attended: Tensor,
    middle: Tensor,
    gate_up: Tensor,
}

/// Where a backward pass starts.
pub enum Upstream<'a> {
    /// The gradient of the final hidden states.
    Hidden(&'a Tensor),
    /// For a prefix: the gradients of its keys and values, by layer.
    KeyValues(&'a [Tensor]),
}

pub struct Downstream {
    pub factors: Vec<Factors>,
    /// The gradients of the shared prefix's keys and values, by layer.
    pub shared: Vec<Tensor>,
}

impl Decoder {
    pub fn load(weights: &Weights, architecture: &Architecture, ops: Ops) -> Result<Self> {
        let (config, name) = (architecture.decoder.clone(), architecture.decoder_name);
        let (shapes, table) = (config.target_shapes(), [config.vocabulary, config.hidden]);
        let gain = |module: String| weights.get(&format!("{name}.{module}.weight"), &[config.hidden]);
        let layer = |index: usize| {
            let part = |target: usize| (format!("{name}.layers.{index}.{}", TARGETS[target]), shapes[target].0);
            let fuse = |targets: Range<usize>| {
                weights.fused(&ops, &targets.clone().map(part).collect::<Vec<_>>(), shapes[targets.start].1)
            };
            Ok(Layer {
                attention_gain: gain(format!("layers.{index}.input_layernorm"))?,
                mlp_gain: gain(format!("layers.{index}.post_attention_layernorm"))?,
                linears: FUSED.into_iter().map(fuse).collect::<Result<_>>()?,
            })
        };
        let embeddings_name = format!("{name}.embed_tokens.weight");
        let head_name = if architecture.tied_head { &embeddings_name } else { "lm_head.weight" };
        let stored = if ops.precision() == Precision::Bf16 { DType::BF16 } else { DType::F32 };
        Ok(Self {
            embeddings: weights.get(&embeddings_name, &table)?.to_dtype(stored)?,
            head: ops.linear(weights.get(head_name, &table)?, None)?,
            layers: (0..config.layers).into_par_iter().map(layer).collect::<Result<_>>()?,
            final_gain: gain("norm".into())?,
            config,
            name,
            ops,
        })
    }

    pub fn lora(&self, adapter: &Adapter) -> Result<Lora> {
        let layer = |factors: &[Factors]| {
            FUSED.into_iter().map(|targets| Ok(self.ops.low_rank(&factors[targets], adapter.scale)?)).collect()
        };
        Ok(Lora(adapter.factors.par_chunks(TARGETS.len()).map(layer).collect::<Result<_>>()?))
    }

    pub fn cache(&self) -> Cache {
        Cache { layers: self.layers.iter().map(|_| self.ops.key_values(self.config.heads)).collect(), tokens: 0 }
    }

    pub fn embed(&self, tokens: &[u32]) -> Result<Tensor> {
        Ok(self.embeddings.index_select(&Tensor::new(tokens, self.ops.device())?, 0)?.to_dtype(DType::F32)?)
    }

    /// Gives the lanes' rows their positions, and counts them as cached.
    fn advance(&self, lanes: &mut [Lane]) -> Result<Angles> {
        let half = self.config.heads.size / 2;
        let rates: Vec<f32> =
            (0..half).map(|pair| self.config.rope_theta.powf(pair as f32 / half as f32).recip()).collect();
        let mut radians = Vec::new();
        for lane in lanes {
            let first = lane.shared.map_or(0, |shared| shared.tokens) + lane.own.tokens;
            radians
                .extend((first..first + lane.rows).flat_map(|place| rates.iter().map(move |rate| place as f32 * rate)));
            lane.own.tokens += lane.rows;
        }
        Ok(Angles::new(&Tensor::from_vec(radians, ((), half), self.ops.device())?)?)
    }

    /// Caches the rows' keys and values, and stops there: a prefix needs no more of the last layer.
    pub fn fill(&self, x: Tensor, lanes: &mut [Lane], lora: Option<&Lora>, tape: Option<&mut Tape>) -> Result<()> {
        self.run_layers(x, lanes, lora, tape, false).map(drop)
    }

    /// Caches the rows' keys and values, and returns their final hidden states.
    pub fn forward(
        &self,
        x: Tensor,
        lanes: &mut [Lane],
        lora: Option<&Lora>,
        tape: Option<&mut Tape>,
    ) -> Result<Tensor> {
        let x = self.run_layers(x, lanes, lora, tape, true)?;
        Ok(self.ops.rms_norm(&x, &self.final_gain, self.config.norm_epsilon)?)
    }

    fn run_layers(
        &self,
        mut x: Tensor,
        lanes: &mut [Lane],
        lora: Option<&Lora>,
        mut tape: Option<&mut Tape>,
        to_the_end: bool,
    ) -> Result<Tensor> {
        let (ops, heads, epsilon) = (&self.ops, self.config.heads, self.config.norm_epsilon);
        let angles = self.advance(lanes)?;
        if let Some(tape) = &mut tape {
            tape.angles = Some(angles.reversed()?);
            tape.inputs.push(x.clone());
        }
        for (index, layer) in self.layers.iter().enumerate() {
            let project = |which: usize, input: &Tensor, residual: Option<&Tensor>| {
                layer.linears[which].forward_with(input, lora.map(|lora| &lora.0[index][which]), residual)
            };
            let qkv = project(0, &ops.rms_norm(&x, &layer.attention_gain, epsilon)?, None)?;
            let qkv = ops.rotate(&qkv, heads, &angles)?;
            let mut first = 0;
            for lane in lanes.iter_mut() {
                lane.own.layers[index].append(&qkv.narrow(0, first, lane.rows)?)?;
                first += lane.rows;
            }
            if index + 1 == self.layers.len() && !to_the_end {
                break;
            }
            let attended = ops.attention(&qkv, heads, &spans(lanes, index), true)?;
            let middle = project(1, &attended, Some(&x))?;
            let gate_up = project(2, &ops.rms_norm(&middle, &layer.mlp_gain, epsilon)?, None)?;
            x = project(3, &ops.gated_silu(&gate_up)?, Some(&middle))?;
            if let Some(tape) = &mut tape {
                tape.blocks.push(Saved { qkv, attended, middle, gate_up });
                tape.inputs.push(x.clone());
            }
        }
        Ok(x)
    }

    /// Walks back through the pass that wrote `tape`, freeing it on the way. Only the adapter gets gradients.
    pub fn backward(&self, mut tape: Tape, lanes: &[Lane], lora: &Lora, upstream: Upstream) -> Result<Downstream> {
        let (ops, heads, epsilon) = (&self.ops, self.config.heads, self.config.norm_epsilon);
        let (Some(angles), Some(last)) = (tape.angles, tape.inputs.last()) else {
            return Err(candle_core::Error::msg("the tape holds no forward pass").into());
        };
        let mut dx = last.zeros_like()?;
        if let Upstream::Hidden(d_hidden) = upstream {
            dx = ops.rms_norm_backward(last, &self.final_gain, epsilon, d_hidden, &dx)?;
        }
        let (mut factors, mut shared) = (Vec::new(), Vec::new());
        for (index, layer) in self.layers.iter().enumerate().rev() {
            tape.inputs.truncate(index + 1);
            let mut found: [Vec<Factors>; 4] = Default::default();
            let mut back = |which: usize, input: &Tensor, dy: &Tensor| -> Result<Tensor> {
                let (dx, gradients) = layer.linears[which].backward_with(input, dy, &lora.0[index][which])?;
                found[which] = gradients;
                Ok(dx)
            };
            let block = if tape.blocks.len() > index { tape.blocks.pop() } else { None };
            let mut d_qkv = match block {
                Some(Saved { qkv, attended, middle, gate_up }) => {
                    let d_gate_up = ops.gated_silu_backward(&gate_up, &back(3, &ops.gated_silu(&gate_up)?, &dx)?)?;
                    let d_normed = back(2, &ops.rms_norm(&middle, &layer.mlp_gain, epsilon)?, &d_gate_up)?;
                    dx = ops.rms_norm_backward(&middle, &layer.mlp_gain, epsilon, &d_normed, &dx)?;
                    let gradients =
                        ops.attention_backward(&qkv, heads, &spans(lanes, index), &back(1, &attended, &dx)?)?;
                    shared.extend(gradients.shared);
                    gradients.qkv
                }
                None => Tensor::zeros((dx.dim(0)?, layer.linears[0].outputs()), DType::F32, ops.device())?,
            };
            if let Upstream::KeyValues(from_branches) = upstream {
                d_qkv = (d_qkv + from_branches[index].pad_with_zeros(1, heads.query_width(), 0)?)?;
            }
            let x = &tape.inputs[index];
            let d_normed =
                back(0, &ops.rms_norm(x, &layer.attention_gain, epsilon)?, &ops.rotate(&d_qkv, heads, &angles)?)?;
            dx = ops.rms_norm_backward(x, &layer.attention_gain, epsilon, &d_normed, &dx)?;

            let mut found = found.concat();
            for target in found.len()..TARGETS.len() {
                found.push(self.zero_factors(target, found[0].a.dim(0)?)?);
            }
            factors.push(found);
        }
        shared.reverse();
        Ok(Downstream { factors: factors.into_iter().rev().flatten().collect(), shared })
    }

    fn zero_factors(&self, target: usize, rank: usize) -> Result<Factors> {
        let (outputs, inputs) = self.config.target_shapes()[target];
        let zeros = |shape| Tensor::zeros(shape, DType::F32, self.ops.device());
        Ok(Factors { a: zeros((rank, inputs))?, b: zeros((outputs, rank))? })
    }
}

fn spans<'a>(lanes: &'a [Lane], layer: usize) -> Vec<Span<'a>> {
    let span = |lane: &'a Lane| Span {
        rows: lane.rows,
        shared: lane.shared.map(|shared| &shared.layers[layer]),
        own: &lane.own.layers[layer],
    };
    lanes.iter().map(span).collect()
}
