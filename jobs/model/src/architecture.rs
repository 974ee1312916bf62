//! What a model's settings say it is. They are enough to refuse it or plan its memory before any weights are fetched.

use std::path::Path;

use crate::language::Language;
use crate::network::decoder::DecoderSpec;
use crate::qwen::{Generation, Qwen};
use crate::settings::Settings;
use crate::smolvlm::SmolVlm;
use crate::{ModelError, Parameter, Result, Vision};

pub struct Architecture {
    pub(crate) decoder: DecoderSpec,
    pub(crate) vision: Option<Box<dyn Vision>>,
}

impl Architecture {
    /// The files that [`Self::of`] reads.
    pub const FILES: [&str; 3] = ["config.json", "preprocessor_config.json", "processor_config.json"];

    pub fn of(folder: &Path) -> Result<Self> {
        let config = Settings::read(folder, "config.json")?;
        let text = if config.fields["text_config"].is_object() { config.part("text_config") } else { config.clone() };
        let tied = config.get("tie_word_embeddings", false)?;
        // Qwen's files have it in either place.
        let qwen = |language: Language, generation| -> Result<Self> {
            let decoder =
                language.decoder(&text, "model.language_model", tied || text.get("tie_word_embeddings", false)?)?;
            let vision =
                Qwen::new(generation, &config.part("vision_config"), &Settings::of_images(folder)?, decoder.hidden())?;
            Ok(Self { decoder, vision: Some(Box::new(vision)) })
        };
        match config.fields["model_type"].as_str().unwrap_or("(none)") {
            "llama" => Ok(Self { decoder: Language::Llama.decoder(&config, "model", tied)?, vision: None }),
            "qwen2" => Ok(Self { decoder: Language::Qwen2.decoder(&config, "model", tied)?, vision: None }),
            "qwen2_5_vl" => qwen(Language::Qwen25Vl, Generation::TwoAndAHalf),
            "qwen3_vl" => qwen(Language::Qwen3Vl, Generation::Three),
            "smolvlm" => {
                text.require(text.get("model_type", "llama")? == "llama", "only a llama decoder is supported")?;
                let decoder = Language::Llama.decoder(&text, "model.text_model", tied)?;
                let vision = SmolVlm::new(&config, &Settings::of_images(folder)?, decoder.hidden())?;
                Ok(Self { decoder, vision: Some(Box::new(vision)) })
            }
            other => Err(config.invalid(format!(
                "the architecture {other} is not supported; use qwen2_5_vl, qwen3_vl or smolvlm, or qwen2 or llama for text"
            ))),
        }
    }

    pub fn sees(&self) -> bool {
        self.vision.is_some()
    }

    pub fn vision(&self) -> Result<&dyn Vision> {
        let blind = || ModelError::Invalid("this model reads only text; use a video-language model".into());
        self.vision.as_deref().ok_or_else(blind)
    }

    /// The most tokens of prompt and reply together.
    pub fn context(&self) -> usize {
        self.decoder.context
    }

    pub fn check_length(&self, tokens: usize) -> Result<()> {
        let limit = self.context();
        if tokens > limit { Err(ModelError::TooLong { tokens, limit }) } else { Ok(()) }
    }

    /// In the order that a backward pass finishes them.
    pub fn parameters(&self, with_tower: bool) -> Vec<Parameter> {
        let tower = self.vision.iter().filter(|_| with_tower).flat_map(|vision| vision.tower().parameters());
        self.decoder.parameters().into_iter().chain(tower).collect()
    }

    /// The names that a file may have for a tensor or module. The first is the family's published one.
    pub(crate) fn stored_names(&self, name: &str) -> Vec<String> {
        self.vision.as_ref().map_or_else(|| vec![name.into()], |vision| vision.stored_names(name))
    }
}
