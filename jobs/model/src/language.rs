//! The decoders of Llama, Qwen2 and Qwen3, from their settings.

use std::f32::consts::TAU;

use reelproof_kernels::Heads;

use crate::network::block::BlockSpec;
use crate::network::decoder::DecoderSpec;
use crate::network::layers::{NormKind, NormSpec, ProjectionSpec};
use crate::settings::Settings;
use crate::{Parameter, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Llama,
    Qwen2,
    /// Qwen2, with a run of each head's pairs for each of time, height and width.
    Qwen25Vl,
    /// With norms on each head, and the three axes taking turns.
    Qwen3Vl,
}

impl Language {
    pub fn decoder(self, config: &Settings, module: &str, tied: bool) -> Result<DecoderSpec> {
        config.require(config.get("hidden_act", "silu")? == "silu", "only the silu activation is supported")?;
        config.require(!config.get("use_sliding_window", false)?, "use_sliding_window is not supported")?;
        let (hidden, wide) = (config.size("hidden_size", 4096)?, config.size("intermediate_size", 11008)?);
        let query = config.few("num_attention_heads", 32)?;
        let size = config.few("head_dim", if self == Self::Qwen3Vl { 128 } else { hidden / query })?;
        let heads = Heads { query, key_value: config.few("num_key_value_heads", query)?, size };
        config.require(
            query.is_multiple_of(heads.key_value) && size.is_multiple_of(2),
            "num_key_value_heads must divide num_attention_heads, and head_dim must be even",
        )?;

        let (epsilon, mlp_bias) = (config.get("rms_norm_eps", 1e-6)?, config.get("mlp_bias", false)?);
        let (qkv_bias, out_bias) = match self {
            Self::Qwen2 | Self::Qwen25Vl => (true, false),
            Self::Llama | Self::Qwen3Vl => config.get("attention_bias", false).map(|bias| (bias, bias))?,
        };
        let norm = |module, width| NormSpec { module, width, kind: NormKind::Rms, epsilon };
        let (queries, keys) = (heads.query_width(), heads.key_value_width() / 2);
        let block = |index: usize| {
            let layer = format!("{module}.layers.{index}");
            let (attention, mlp) = (format!("{layer}.self_attn"), format!("{layer}.mlp"));
            let head_norms = ["q_norm", "k_norm"].into_iter().filter(|_| self == Self::Qwen3Vl);
            BlockSpec {
                norms: ["input_layernorm", "post_attention_layernorm"]
                    .map(|name| norm(format!("{layer}.{name}"), hidden)),
                projections: [
                    ProjectionSpec::new(
                        &attention,
                        &[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)],
                        &[hidden],
                        qkv_bias,
                    ),
                    ProjectionSpec::new(&attention, &[("o_proj", hidden)], &[queries], out_bias),
                    ProjectionSpec::new(&mlp, &[("gate_proj", wide), ("up_proj", wide)], &[hidden], mlp_bias),
                    ProjectionSpec::new(&mlp, &[("down_proj", hidden)], &[wide], mlp_bias),
                ],
                head_norms: head_norms.map(|name| norm(format!("{attention}.{name}"), size)).collect(),
                heads,
                causal: true,
            }
        };
        let embeddings =
            Parameter::new(format!("{module}.embed_tokens.weight"), &[config.size("vocab_size", 32000)?, hidden]);
        Ok(DecoderSpec {
            module: module.into(),
            head: if tied { embeddings.clone() } else { Parameter::new("lm_head.weight", &embeddings.shape) },
            embeddings,
            blocks: (0..config.few("num_hidden_layers", 32)?).map(block).collect(),
            final_norm: norm(format!("{module}.norm"), hidden),
            rotary: self.axes(&config.rope(), size / 2)?.into_iter().zip(self.rates(config, size / 2)?).collect(),
            context: config.get("max_position_embeddings", if self == Self::Llama { 2048 } else { 32768 })?,
            padding: config.fields["pad_token_id"].as_u64().map(|token| token as u32),
        })
    }

    fn axes(self, rope: &Settings, pairs: usize) -> Result<Vec<usize>> {
        Ok(match self {
            Self::Llama | Self::Qwen2 => vec![0; pairs],
            Self::Qwen25Vl => {
                let sections: [u16; 3] = rope.get("mrope_section", [16, 24, 24])?;
                let axes: Vec<_> = (0..3).flat_map(|axis| vec![axis; sections[axis].into()]).collect();
                rope.require(axes.len() == pairs, "mrope_section must add up to half of a head's size")?;
                axes
            }
            Self::Qwen3Vl => {
                let sections: [usize; 3] = rope.get("mrope_section", [24, 20, 20])?;
                (0..pairs).map(|pair| if pair / 3 < sections[pair % 3] { pair % 3 } else { 0 }).collect()
            }
        })
    }

    fn rates(self, config: &Settings, pairs: usize) -> Result<Vec<f32>> {
        let usual = match self {
            Self::Llama | Self::Qwen2 => 1e4,
            Self::Qwen25Vl => 1e6,
            Self::Qwen3Vl => 5e5,
        };
        let rope = config.rope();
        let theta: f32 = rope.get("rope_theta", config.get("rope_theta", usual)?)?;
        let rates = (0..pairs).map(|pair| theta.powf(pair as f32 / pairs as f32).recip());
        match rope.get("rope_type", rope.get("type", "default")?)? {
            "default" | "mrope" => Ok(rates.collect()),
            // Pairs that turn seldom within the trained length are slowed, those that turn often are not.
            "llama3" => {
                let (factor, trained) =
                    (rope.get("factor", 8.0)?, rope.get("original_max_position_embeddings", 8192.0)?);
                let (seldom, often): (f32, f32) =
                    (rope.get("low_freq_factor", 1.0)?, rope.get("high_freq_factor", 4.0)?);
                let kept = |rate: f32| ((trained * rate / TAU - seldom) / (often - seldom)).clamp(0.0, 1.0);
                Ok(rates.map(|rate| rate * (kept(rate) + (1.0 - kept(rate)) / factor)).collect())
            }
            other => Err(rope.invalid(format!("the rope type {other} is not supported; remove rope_scaling"))),
        }
    }
}
