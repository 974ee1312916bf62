//! The SigLIP encoder and its connector, from their settings.

use reelproof_kernels::Heads;

use crate::network::block::BlockSpec;
use crate::network::layers::{NormKind, NormSpec, ProjectionSpec};
use crate::network::patches::Geometry;
use crate::network::tower::{MergerSpec, TowerSpec};
use crate::settings::Settings;
use crate::{Parameter, Result};

const MODULE: &str = "model.vision_model";

/// A smaller frame spreads over the trained grid. The f32 arithmetic is transformers', down to its ties.
fn bucket(index: usize, count: usize, side: usize) -> [(usize, f32); 2] {
    let place = index as f32 * (1.0 / count as f32);
    let bucket = (1..side).filter(|&boundary| (boundary as f64 / side as f64) as f32 <= place).count();
    [(bucket, 1.0), (bucket, 0.0)]
}

pub fn spec(model: &Settings, images: &Settings, outputs: usize) -> Result<TowerSpec> {
    let (config, merge) = (model.part("vision_config"), model.few("scale_factor", 2)?);
    let (hidden, wide) = (config.size("hidden_size", 1152)?, config.size("intermediate_size", 3072)?);
    let (count, patch) = (config.few("num_attention_heads", 16)?, config.few("patch_size", 32)?);
    let (layers, epsilon) = (config.few("num_hidden_layers", 12)?, config.get("layer_norm_eps", 1e-6)?);
    config.require(hidden.is_multiple_of(count), "the tower's num_attention_heads must divide its hidden_size")?;

    let norm = |module| NormSpec { module, width: hidden, kind: NormKind::Layer, epsilon };
    let block = |index: usize| {
        let layer = format!("{MODULE}.encoder.layers.{index}");
        let project = |parts: &[(&str, usize)], inputs| ProjectionSpec::new(&layer, parts, &[inputs], true);
        BlockSpec {
            norms: [1, 2].map(|number| norm(format!("{layer}.layer_norm{number}"))),
            projections: [
                project(
                    &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"].map(|part| (part, hidden)),
                    hidden,
                ),
                project(&[("self_attn.out_proj", hidden)], hidden),
                project(&[("mlp.fc1", wide)], hidden),
                project(&[("mlp.fc2", hidden)], wide),
            ],
            head_norms: Vec::new(),
            heads: Heads { query: count, key_value: count, size: hidden / count },
            causal: false,
        }
    };
    let places = (config.size("image_size", 224)? / patch).max(1).pow(2);
    let connector = ProjectionSpec::new(
        "model.connector.modality_projection",
        &[("proj", outputs)],
        &[hidden * merge * merge],
        false,
    );
    Ok(TowerSpec {
        geometry: Geometry { patch, merge, window: None, frames_per_slice: 1, colours: images.whole()? },
        embed: ProjectionSpec::new(MODULE, &[("embeddings.patch_embedding", hidden)], &[3, patch, patch], true),
        table: Some((
            Parameter::new(format!("{MODULE}.embeddings.position_embedding.weight"), &[places, hidden]),
            bucket,
        )),
        rope_theta: None,
        blocks: (0..layers).map(block).collect(),
        unwindowed: Vec::new(),
        mergers: vec![MergerSpec {
            after_block: layers - 1,
            norm: norm(format!("{MODULE}.post_layernorm")),
            projections: vec![connector],
        }],
    })
}
