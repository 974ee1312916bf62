//! The frozen SigLIP encoder and the connector that turns its patches into the decoder's tokens.

use candle_core::Tensor;
use rayon::prelude::*;
use reelproof_kernels::{Heads, Linear, Ops, Span};
use serde::Deserialize;

use crate::Result;
use crate::files::Weights;

const NAME: &str = "model.vision_model";

#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
pub struct TowerConfig {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    image_size: usize,
    pub patch_size: usize,
    layer_norm_eps: f32,
}

/// transformers' defaults, which published configurations rely on.
impl Default for TowerConfig {
    fn default() -> Self {
        Self {
            hidden_size: 1152,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 16,
            image_size: 224,
            patch_size: 32,
            layer_norm_eps: 1e-6,
        }
    }
}

impl TowerConfig {
    /// Whether frames of this side are a whole number of tokens, each `merge` patches wide, and the heads are whole.
    pub fn fits(&self, side: usize, merge: usize) -> bool {
        let parts =
            [(side.checked_div(self.patch_size).unwrap_or(0), merge), (self.hidden_size, self.num_attention_heads)];
        side <= 4096 && parts.iter().all(|&(whole, part)| whole > 0 && whole.is_multiple_of(part))
    }
}

pub struct Tower {
    ops: Ops,
    config: TowerConfig,
    /// A token merges this many patches each way.
    merge: usize,
    embed: Linear,
    positions: Tensor,
    layers: Vec<Layer>,
    final_norm: Norm,
    connector: Linear,
}

struct Layer {
    attention_norm: Norm,
    qkv: Linear,
    out: Linear,
    mlp_norm: Norm,
    up: Linear,
    down: Linear,
}

struct Norm {
    gain: Tensor,
    bias: Tensor,
}

impl Tower {
    pub fn load(weights: &Weights, ops: &Ops, config: TowerConfig, merge: usize, outputs: usize) -> Result<Self> {
        let TowerConfig { hidden_size: hidden, intermediate_size: wide, patch_size: patch, .. } = config;
        let get = |name: &str, shape: &[usize]| weights.get(&format!("{NAME}.{name}"), shape);
        let norm = |name: &str| -> Result<Norm> {
            Ok(Norm {
                gain: get(&format!("{name}.weight"), &[hidden])?,
                bias: get(&format!("{name}.bias"), &[hidden])?,
            })
        };
        let layer = |index: usize| {
            let linear = |parts: &[&str], outputs: usize, inputs: usize| {
                let named = |part: &&str| (format!("{NAME}.encoder.layers.{index}.{part}"), outputs);
                weights.fused(ops, &parts.iter().map(named).collect::<Vec<_>>(), inputs)
            };
            Ok(Layer {
                attention_norm: norm(&format!("encoder.layers.{index}.layer_norm1"))?,
                qkv: linear(&["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"], hidden, hidden)?,
                out: linear(&["self_attn.out_proj"], hidden, hidden)?,
                mlp_norm: norm(&format!("encoder.layers.{index}.layer_norm2"))?,
                up: linear(&["mlp.fc1"], wide, hidden)?,
                down: linear(&["mlp.fc2"], hidden, wide)?,
            })
        };
        let filters = get("embeddings.patch_embedding.weight", &[hidden, 3, patch, patch])?.flatten_from(1)?;
        let connector = [("model.connector.modality_projection.proj".to_owned(), outputs)];
        Ok(Self {
            embed: ops.linear(filters, Some(get("embeddings.patch_embedding.bias", &[hidden])?))?,
            positions: get("embeddings.position_embedding.weight", &[(config.image_size / patch).pow(2), hidden])?,
            layers: (0..config.num_hidden_layers).into_par_iter().map(layer).collect::<Result<_>>()?,
            final_norm: norm("post_layernorm")?,
            connector: weights.fused(ops, &connector, hidden * merge * merge)?,
            ops: ops.clone(),
            config,
            merge,
        })
    }

    /// A smaller frame spreads over the trained grid. The f32 arithmetic is transformers', down to its ties.
    fn position_ids(&self, across: usize) -> Vec<u32> {
        let trained = self.config.image_size / self.config.patch_size;
        let bucket = |index: usize| {
            let place = index as f32 * (1.0 / across as f32);
            (1..trained).filter(|&boundary| (boundary as f64 / trained as f64) as f32 <= place).count()
        };
        (0..across * across).map(|patch| (bucket(patch / across) * trained + bucket(patch % across)) as u32).collect()
    }

    /// Each frame is a square grid of patches, and attends only to itself.
    pub fn forward(&self, frames: &[Tensor]) -> Result<Tensor> {
        let (ops, config, patches) = (&self.ops, &self.config, frames[0].dim(0)?);
        let (count, across) = (config.num_attention_heads, patches.isqrt());
        let heads = Heads { query: count, key_value: count, size: config.hidden_size / count };
        let norm = |x: &Tensor, norm: &Norm| ops.layer_norm(x, &norm.gain, &norm.bias, config.layer_norm_eps);

        let ids = Tensor::new(self.position_ids(across).repeat(frames.len()), ops.device())?;
        let mut x =
            self.embed.forward_with(&Tensor::cat(frames, 0)?, None, Some(&self.positions.index_select(&ids, 0)?))?;
        for layer in &self.layers {
            let qkv = layer.qkv.forward(&norm(&x, &layer.attention_norm)?)?;
            let mut stored: Vec<_> = frames.iter().map(|_| ops.key_values(heads)).collect();
            for (frame, stored) in stored.iter_mut().enumerate() {
                stored.append(&qkv.narrow(0, frame * patches, patches)?)?;
            }
            let spans: Vec<_> = stored.iter().map(|own| Span { rows: patches, shared: None, own }).collect();
            x = layer.out.forward_with(&ops.attention(&qkv, heads, &spans, false)?, None, Some(&x))?;
            let wide = ops.gelu(&layer.up.forward(&norm(&x, &layer.mlp_norm)?)?)?;
            x = layer.down.forward_with(&wide, None, Some(&x))?;
        }
        let (tokens_across, width) = (across / self.merge, self.merge * config.hidden_size);
        let blocks = norm(&x, &self.final_norm)?.reshape(((), self.merge, tokens_across, width))?.transpose(1, 2)?;
        Ok(self.connector.forward(&blocks.reshape(((), self.merge * width))?)?)
    }
}
