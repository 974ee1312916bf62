//! Whole models in the layout that their family is published in, which transformers and vLLM read.

use std::path::Path;

use candle_core::DType;

use crate::files::read_json;
use crate::{Model, Parameter, Result, TensorWriter};

impl Model {
    /// The files beside the weights that a model may have.
    pub const SETTINGS_FILES: [&str; 14] = [
        "added_tokens.json",
        "chat_template.jinja",
        "chat_template.json",
        "config.json",
        "generation_config.json",
        "merges.txt",
        "preprocessor_config.json",
        "processor_config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer.model",
        "tokenizer_config.json",
        "video_preprocessor_config.json",
        "vocab.json",
    ];

    /// Copies the settings, and returns a writer for all of the architecture's parameters, in their order.
    pub fn writer(&self, folder: &Path, dtype: DType) -> Result<TensorWriter> {
        for name in Self::SETTINGS_FILES.into_iter().filter(|name| self.folder.join(name).exists()) {
            std::fs::write(folder.join(name), std::fs::read(self.folder.join(name))?)?;
        }
        let published =
            |Parameter { name, shape }| Parameter { name: self.architecture.stored_names(&name).swap_remove(0), shape };
        let parameters: Vec<_> = self.architecture.parameters(true).into_iter().map(published).collect();
        Ok(TensorWriter::create(folder, "model", &parameters, dtype)?)
    }

    /// Writes the model, by default in the type that its `config.json` names. Returns the type.
    pub fn export(&self, folder: &Path, dtype: Option<DType>) -> Result<DType> {
        const NAMES: [(DType, &str); 3] = [(DType::F32, "float32"), (DType::BF16, "bfloat16"), (DType::F16, "float16")];
        const FIELDS: [&str; 6] = [
            "/dtype",
            "/torch_dtype",
            "/text_config/dtype",
            "/text_config/torch_dtype",
            "/vision_config/dtype",
            "/vision_config/torch_dtype",
        ];
        let mut config: serde_json::Value = read_json(&self.folder.join("config.json"))?;
        let named = FIELDS.iter().find_map(|field| config.pointer(field)?.as_str());
        let fits = |&(candidate, name): &(DType, &str)| dtype.map_or(named == Some(name), |dtype| dtype == candidate);
        let (dtype, name) = NAMES.into_iter().find(fits).unwrap_or(NAMES[0]);

        let mut writer = self.writer(folder, dtype)?;
        for parameter in self.architecture.parameters(true) {
            writer.push(&self.read(&parameter)?)?;
        }
        FIELDS.iter().for_each(|field| config.pointer_mut(field).into_iter().for_each(|value| *value = name.into()));
        std::fs::write(folder.join("config.json"), format!("{config:#}\n"))?;
        Ok(dtype)
    }
}
