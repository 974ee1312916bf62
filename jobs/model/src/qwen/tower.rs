//! The two generations' vision towers, from their settings.

use reelproof_kernels::Heads;

use super::Generation;
use crate::network::block::BlockSpec;
use crate::network::layers::{NormKind, NormSpec, ProjectionSpec};
use crate::network::patches::Geometry;
use crate::network::tower::{Lookup, MergerSpec, TowerSpec};
use crate::settings::Settings;
use crate::{Parameter, Result};

const MODULE: &str = "model.visual";

/// The table's corners lie on the frame's.
fn bilinear(index: usize, count: usize, side: usize) -> [(usize, f32); 2] {
    let place = (index * (side - 1)) as f32 / (count - 1).max(1) as f32;
    [(place as usize, 1.0 - place.fract()), ((place as usize + 1).min(side - 1), place.fract())]
}

pub fn spec(generation: Generation, config: &Settings, images: &Settings, outputs: usize) -> Result<TowerSpec> {
    let third = generation == Generation::Three;
    let (hidden, wide, depth, patch, activation) =
        if third { (1152, 4304, 27, 16, "gelu_pytorch_tanh") } else { (3584, 3420, 32, 14, "silu") };
    let (hidden, wide) = (config.size("hidden_size", hidden)?, config.size("intermediate_size", wide)?);
    let (depth, count) = (config.few("depth", depth)?, config.few("num_heads", 16)?);
    let (patch, merge) = (config.few("patch_size", patch)?, config.few("spatial_merge_size", 2)?);
    let frames_per_slice = config.few("temporal_patch_size", 2)?;
    config.require(
        config.get("hidden_act", activation)? == activation,
        &format!("the tower's hidden_act must be {activation}"),
    )?;
    config.require(hidden.is_multiple_of(4 * count), "the tower's hidden_size must be a multiple of 4 × num_heads")?;

    let kind = if third { NormKind::Layer } else { NormKind::Rms };
    let norm = |module, width| NormSpec { module, width, kind, epsilon: 1e-6 };
    let block = |index: usize| {
        let layer = format!("{MODULE}.blocks.{index}");
        let project = |parts: &[&str], outputs, inputs| {
            ProjectionSpec::new(&layer, &Vec::from_iter(parts.iter().map(|&part| (part, outputs))), &[inputs], true)
        };
        let (up, down): (&[_], _) = if third {
            (&["mlp.linear_fc1"], "mlp.linear_fc2")
        } else {
            (&["mlp.gate_proj", "mlp.up_proj"], "mlp.down_proj")
        };
        BlockSpec {
            norms: [1, 2].map(|number| norm(format!("{layer}.norm{number}"), hidden)),
            projections: [
                project(&["attn.qkv"], 3 * hidden, hidden),
                project(&["attn.proj"], hidden, hidden),
                project(up, wide, hidden),
                project(&[down], hidden, wide),
            ],
            head_norms: Vec::new(),
            heads: Heads { query: count, key_value: count, size: hidden / count },
            causal: false,
        }
    };
    let joined = hidden * merge * merge;
    let merger = |module: String, after_block, norm_width| {
        let [own_norm, first, second] =
            if third { ["norm", "linear_fc1", "linear_fc2"] } else { ["ln_q", "mlp.0", "mlp.2"] };
        let projections =
            [(first, joined), (second, outputs)].map(|part| ProjectionSpec::new(&module, &[part], &[joined], true));
        MergerSpec {
            after_block,
            norm: norm(format!("{module}.{own_norm}"), norm_width),
            projections: projections.into(),
        }
    };
    let mut spec = TowerSpec {
        geometry: Geometry { patch, merge, window: None, frames_per_slice, colours: images.whole()? },
        embed: ProjectionSpec::new(
            MODULE,
            &[("patch_embed.proj", hidden)],
            &[3, frames_per_slice, patch, patch],
            third,
        ),
        table: None,
        rope_theta: Some(config.rope().get("rope_theta", 1e4)?),
        blocks: (0..depth).map(block).collect(),
        unwindowed: Vec::new(),
        mergers: vec![merger(format!("{MODULE}.merger"), depth - 1, hidden)],
    };
    if third {
        let table = Parameter::new(
            format!("{MODULE}.pos_embed.weight"),
            &[config.size("num_position_embeddings", 2304)?, hidden],
        );
        let deep: Vec<usize> = config.get("deepstack_visual_indexes", vec![8, 16, 24])?;
        config.require(
            deep.is_sorted_by(|a, b| a < b) && deep.iter().all(|&block| block < depth),
            "deepstack_visual_indexes must rise, and stay below the tower's depth",
        )?;
        let deep = deep.into_iter().enumerate();
        spec.mergers.extend(
            deep.map(|(index, block)| merger(format!("{MODULE}.deepstack_merger_list.{index}"), block, joined)),
        );
        spec.table = Some((table, bilinear as Lookup));
    } else {
        spec.geometry.window = Some((config.size("window_size", 112)? / (patch * merge)).max(1));
        spec.unwindowed = config.get("fullatt_block_indexes", vec![7, 15, 23, 31])?;
    }
    Ok(spec)
}
