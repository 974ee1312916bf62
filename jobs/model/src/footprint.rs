//! How much memory one rank needs, from a model's settings alone.

use serde::{Deserialize, Serialize};

use crate::network::block::BlockSpec;
use crate::network::tower::TowerSpec;
use crate::{Architecture, Ops, Parameter, Precision};

const F32: usize = 4;

/// The trade of speed for memory in a pass.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pace {
    /// A micro-batch holds about this many tokens of replies, and at least one reply.
    pub tokens_at_once: usize,
    /// Whether a block's activations are computed again on the way back, in place of being kept.
    pub recompute: bool,
}

impl Pace {
    pub fn fastest(on_gpu: bool) -> Self {
        Self { tokens_at_once: if on_gpu { 8192 } else { 320 }, recompute: false }
    }

    /// From the fastest to the leanest. Small micro-batches cost less time than recomputing does.
    pub fn all(on_gpu: bool) -> impl Iterator<Item = Self> {
        let sizes =
            std::iter::successors(Some(Self::fastest(on_gpu).tokens_at_once), |&size| (size > 1).then_some(size / 2));
        let kept = sizes.clone().take(4).map(|tokens_at_once| Self { tokens_at_once, recompute: false });
        kept.chain(sizes.map(|tokens_at_once| Self { tokens_at_once, recompute: true }))
    }

    pub fn replies_at_once(&self, longest: usize) -> usize {
        (self.tokens_at_once / longest.max(1)).max(1)
    }
}

#[derive(Clone, Copy)]
pub struct Hardware {
    pub on_gpu: bool,
    weight_bytes: usize,
    /// Whether a backward pass needs the weights again, transposed.
    packed: bool,
}

impl Hardware {
    pub fn gpu(precision: Precision) -> Self {
        Self { on_gpu: true, weight_bytes: if precision == Precision::Bf16 { 2 } else { F32 }, packed: false }
    }

    pub fn this_cpu(precision: Precision) -> Self {
        let packed = Ops::tuned_cpu(precision).packs_weights();
        Self { on_gpu: false, weight_bytes: if packed { 2 } else { F32 }, packed }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trained {
    Nothing,
    Lora { rank: usize },
    Full { tower: bool },
}

/// The largest row that a job may meet, in tokens.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sizes {
    /// With the media.
    pub prompt: usize,
    pub reply: usize,
    pub media: usize,
    /// Of the media's largest slice.
    pub slice: usize,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub trained: Trained,
    pub ranks: usize,
    /// Of the adapter that the job starts with, or 0.
    pub starting_rank: usize,
    pub with_reference: bool,
    pub sizes: Sizes,
    /// To one prompt.
    pub replies: usize,
    /// The tokens whose keys and values are held while replies are sampled.
    pub sampling_tokens: usize,
    /// Whether the weights are read before anything else takes memory.
    pub preloaded: bool,
}

/// In bytes.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Footprint {
    /// Every copy that runs: the policy, its reference, the tower.
    pub weights: usize,
    /// This rank's share of the f32 weights, their two moments and their gradient.
    pub optimiser: usize,
    pub activations: usize,
}

impl Footprint {
    pub fn total(&self) -> usize {
        self.weights + self.optimiser + self.activations
    }
}

fn values(parameters: &[Parameter]) -> usize {
    parameters.iter().map(Parameter::values).sum()
}

/// The values that one row leaves on the tape in one block.
fn kept_per_row(block: &BlockSpec, recompute: bool) -> usize {
    let [qkv, hidden, wide, _] = block.projections.each_ref().map(|projection| projection.outputs());
    let qkv = if block.head_norms.is_empty() { qkv } else { 2 * qkv };
    hidden + if recompute { 0 } else { qkv + block.heads.query_width() + hidden + wide }
}

/// The values for one row that exist at once inside a block. The portable operations leave more behind them.
fn passing_per_row(block: &BlockSpec, hardware: Hardware, backward: bool) -> usize {
    let [qkv, hidden, wide, _] = block.projections.each_ref().map(|projection| projection.outputs());
    let copies = 2 + usize::from(backward) + usize::from(hardware.on_gpu);
    copies * (wide + qkv + hidden)
}

impl Architecture {
    pub fn footprint(&self, workload: &Workload, hardware: Hardware, pace: Pace) -> Footprint {
        let tower = self.vision.as_ref().map(|vision| vision.tower()).filter(|_| workload.sizes.media > 0);
        let (weights, optimiser) = self.held(workload, hardware, tower);
        Footprint { weights, optimiser, activations: F32 * self.passing(workload, hardware, pace, tower) }
    }

    fn held(&self, workload: &Workload, hardware: Hardware, tower: Option<&TowerSpec>) -> (usize, usize) {
        let table = self.decoder.embeddings.values();
        let products = values(&self.decoder.parameters()) - if self.decoder.tied() { 0 } else { table };
        let (decoder, of_tower) = (products + table, tower.map_or(0, |tower| values(&tower.parameters())));
        let (transposed, reference) = (usize::from(hardware.packed), usize::from(workload.with_reference));
        // An adapter is held as it is stored, and again in both directions as it runs.
        let factors = |rank: usize| self.adapted().map(|(_, outputs, inputs)| rank * (outputs + inputs)).sum::<usize>();
        let (copied, adapters, trained) = match workload.trained {
            Trained::Nothing => (decoder + of_tower, 3 * factors(workload.starting_rank), 0),
            Trained::Lora { rank } => {
                (decoder + of_tower + transposed * products, 4 * factors(rank + workload.starting_rank), factors(rank))
            }
            Trained::Full { tower: with_tower } => {
                let towers = if with_tower { 1 + reference + transposed } else { 1 };
                let copied = (1 + reference) * decoder + transposed * products + towers * of_tower;
                (copied, factors(workload.starting_rank), values(&self.parameters(with_tower)))
            }
        };
        (hardware.weight_bytes * copied + F32 * adapters, 4 * F32 * trained.div_ceil(workload.ranks))
    }

    /// The most f32 values that exist for a while.
    fn passing(&self, workload: &Workload, hardware: Hardware, pace: Pace, tower: Option<&TowerSpec>) -> usize {
        let Workload { trained, sizes, replies, .. } = *workload;
        let (block, layers, table) =
            (&self.decoder.blocks[0], self.decoder.blocks.len(), self.decoder.embeddings.values());
        let (backward, full) = (trained != Trained::Nothing, matches!(trained, Trained::Full { .. }));
        let micro_batch = if backward { pace.replies_at_once(sizes.reply).min(replies) * sizes.reply } else { 0 };
        let taped = if backward { sizes.prompt + if full { replies * sizes.reply } else { micro_batch } } else { 0 };
        // The gradient of the prompt's keys and values is as large as they are, and so is the reference's copy.
        let cached = (taped + sizes.prompt).max(sizes.prompt + workload.sampling_tokens);
        let mut held = layers * (taped * kept_per_row(block, pace.recompute) + cached * block.heads.key_value_width());

        let rows = sizes.prompt.max(micro_batch);
        let in_pieces = Ops::values_at_once(hardware.on_gpu) * if hardware.on_gpu { 6 } else { 2 };
        // A block's gradient, and the largest projection's while it is added to it.
        let gradients =
            if full { values(&block.parameters()) + 2 * values(&block.projections[2].parameters()) } else { 0 };
        let in_the_mlp = rows * passing_per_row(block, hardware, backward) + gradients;
        let in_attention = rows * 6 * block.heads.width() + in_pieces + gradients;
        // Loading a table, or adding the embeddings' gradient to it.
        let at_the_ends = table * if full { 2 } else { usize::from(!workload.preloaded) } + in_pieces;
        // A model that only answers has loaded its tables before it holds any keys or values.
        let at_the_ends = if backward { at_the_ends } else { at_the_ends.saturating_sub(held).max(in_pieces) };
        let mut passing = in_the_mlp.max(in_attention).max(at_the_ends);
        if let Some(tower) = tower {
            let (block, merged) = (&tower.blocks[0], tower.geometry.merge.pow(2));
            let (patches, with_tower) = (sizes.media * merged, trained == Trained::Full { tower: true });
            let at_once = TowerSpec::patches_at_once(hardware.on_gpu).min(patches).max(sizes.slice * merged);
            let at_once =
                patches.min(at_once * if hardware.on_gpu { 1 } else { TowerSpec::PIECES_AT_ONCE }).max(at_once);
            passing = passing.max(at_once * passing_per_row(block, hardware, with_tower) + in_pieces);
            held += 3 * tower.mergers.len() * sizes.media * self.decoder.hidden();
            if with_tower {
                let pixels: usize = tower.embed.inputs.iter().product();
                held += patches * (pixels + (tower.blocks.len() + 2) * kept_per_row(block, true));
            }
        }
        held + passing
    }
}
