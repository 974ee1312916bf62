//! What a model's `config.json` says it is.

use std::path::Path;

use reelproof_kernels::Heads;
use serde::Deserialize;
use serde_json::Value;

use crate::files::read_json;
use crate::vision::OpenVision;
use crate::{ModelError, Result, smolvlm};

pub struct Architecture {
    pub(crate) decoder: DecoderConfig,
    /// What the decoder's tensor names start with.
    pub(crate) decoder_name: &'static str,
    pub(crate) tied_head: bool,
    pub(crate) vision: Option<OpenVision>,
}

impl Architecture {
    /// Needs only `config.json`, so that a model is refused before its weights are fetched.
    pub fn of(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let config: Value = read_json(&path)?;
        let (decoder, decoder_name, vision) = match config["model_type"].as_str().unwrap_or("(none)") {
            "llama" => (&config, "model", None),
            "smolvlm" => (&config["text_config"], smolvlm::DECODER_NAME, Some(smolvlm::open as OpenVision)),
            other => {
                let problem = format!("the architecture {other} is not supported; use smolvlm, or llama for text");
                return Err(ModelError::Invalid(problem));
            }
        };
        let decoder =
            DecoderConfig::read(decoder).map_err(|problem| ModelError::Invalid(format!("config.json: {problem}")))?;
        Ok(Self { decoder, decoder_name, tied_head: config["tie_word_embeddings"] == true, vision })
    }

    pub fn sees(&self) -> bool {
        self.vision.is_some()
    }
}

#[derive(Clone)]
pub struct DecoderConfig {
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    pub heads: Heads,
    pub vocabulary: usize,
    pub context: usize,
    pub norm_epsilon: f32,
    pub rope_theta: f32,
}

impl DecoderConfig {
    /// Missing fields take the defaults of transformers' `LlamaConfig`, which published files rely on.
    fn read(config: &Value) -> std::result::Result<Self, String> {
        fn field<'a, T: Deserialize<'a>>(config: &'a Value, name: &str, default: T) -> std::result::Result<T, String> {
            let value = Option::deserialize(&config[name]).map_err(|error| format!("{name}: {error}"))?;
            Ok(value.unwrap_or(default))
        }
        let size = |name, default| match field(config, name, default)? {
            0 => Err(format!("{name} must be above 0")),
            size => Ok(size),
        };
        let rope = &config["rope_parameters"];
        if !config["rope_scaling"].is_null() || field(rope, "rope_type", "default")? != "default" {
            return Err("scaled rotary positions are not supported; use a model without rope_scaling".into());
        }
        if field(config, "model_type", "llama")? != "llama" || field(config, "hidden_act", "silu")? != "silu" {
            return Err("only a llama decoder with the silu activation is supported".into());
        }
        let (hidden, query) = (size("hidden_size", 4096)?, size("num_attention_heads", 32)?);
        let heads =
            Heads { query, key_value: size("num_key_value_heads", query)?, size: size("head_dim", hidden / query)? };
        if !query.is_multiple_of(heads.key_value) || !heads.size.is_multiple_of(2) {
            return Err("num_key_value_heads must divide num_attention_heads, and head_dim must be even".into());
        }
        Ok(Self {
            hidden,
            intermediate: size("intermediate_size", 11008)?,
            layers: size("num_hidden_layers", 32)?,
            heads,
            vocabulary: size("vocab_size", 32000)?,
            context: size("max_position_embeddings", 2048)?,
            norm_epsilon: field(config, "rms_norm_eps", 1e-6)?,
            rope_theta: field(rope, "rope_theta", field(config, "rope_theta", 10_000.0)?)?,
        })
    }

    /// Outputs and inputs of each of [`crate::TARGETS`].
    pub fn target_shapes(&self) -> [(usize, usize); 7] {
        let (queries, keys) = (self.heads.query_width(), self.heads.key_value_width() / 2);
        let (hidden, wide) = (self.hidden, self.intermediate);
        [
            (queries, hidden),
            (keys, hidden),
            (keys, hidden),
            (hidden, queries),
            (wide, hidden),
            (wide, hidden),
            (hidden, wide),
        ]
    }
}
