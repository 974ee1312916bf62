//! Adapters in PEFT's file format.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use candle_core::{DType, Tensor};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::files::{Weights, read_json};
use crate::{Adapter, Model, ModelError, Result, TARGETS};

/// Settings that change what the factors mean. An adapter that sets one is refused.
const UNSUPPORTED: [&str; 7] = [
    "use_dora",
    "use_qalora",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "alora_invocation_tokens",
    "fan_in_fan_out",
];

/// The model that an adapter was trained on.
#[derive(Clone, Debug, Deserialize)]
pub struct BaseName {
    #[serde(rename = "base_model_name_or_path")]
    pub name: String,
    pub revision: Option<String>,
}

#[derive(Deserialize)]
pub struct PeftConfig {
    #[serde(flatten)]
    pub base: BaseName,
    peft_type: String,
    r: usize,
    lora_alpha: f64,
    #[serde(default)]
    use_rslora: bool,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl PeftConfig {
    pub const FILE: &str = "adapter_config.json";
    pub const WEIGHTS_FILE: &str = "adapter_model.safetensors";

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::FILE);
        let config: Self = read_json(&path)?;
        let unset = [Value::Null, json!(false), json!({}), json!([])];
        let setting =
            UNSUPPORTED.into_iter().find(|&name| config.rest.get(name).is_some_and(|value| !unset.contains(value)));
        match setting.or((config.peft_type != "LORA" || config.r == 0).then_some(&config.peft_type)) {
            Some(name) => Err(ModelError::in_file(&path, format!("{name} is not supported; merge it into its base"))),
            None => Ok(config),
        }
    }
}

impl Model {
    /// PEFT's name for each of [`Adapter::tensors`].
    pub fn adapter_tensor_names(&self) -> Vec<String> {
        let decoder = &self.decoder;
        let modules = (0..decoder.config.layers).flat_map(|layer| TARGETS.map(|target| format!("{layer}.{target}")));
        let name = |module: &str, side| format!("base_model.model.{}.layers.{module}.lora_{side}.weight", decoder.name);
        modules.flat_map(|module| [name(&module, 'A'), name(&module, 'B')]).collect()
    }
}

impl Adapter {
    /// A projection that the file leaves out gets factors of zero.
    pub fn load(folder: &Path, model: &Model) -> Result<Self> {
        let (config, device) = (PeftConfig::read(folder)?, model.ops().device());
        let weights = Weights::open(folder, [PeftConfig::WEIGHTS_FILE.to_owned()], device)?;
        let names = model.adapter_tensor_names();
        let known: BTreeSet<_> = names.iter().map(String::as_str).collect();
        if let Some(other) = weights.names().find(|name| !known.contains(name)) {
            let problem =
                format!("{other} is not a LoRA factor of this model's decoder; merge the adapter into its base");
            return Err(ModelError::in_file(folder, problem));
        }
        let rank = config.r;
        let shapes = model.decoder.config.target_shapes().map(|(outputs, inputs)| [[rank, inputs], [outputs, rank]]);
        let read = |(name, shape): (&String, &[usize; 2])| match weights.has(name) {
            true => weights.get(name, shape),
            false => Ok(Tensor::zeros(shape.as_slice(), DType::F32, device)?),
        };
        let tensors = names.iter().zip(shapes.as_flattened().iter().cycle()).map(read).collect::<Result<Vec<_>>>()?;
        let scale = config.lora_alpha / if config.use_rslora { (rank as f64).sqrt() } else { rank as f64 };
        Ok(Self { rank, scale, factors: Vec::new() }.with_tensors(&tensors))
    }

    pub fn save(&self, folder: &Path, model: &Model, base: &BaseName) -> candle_core::Result<()> {
        let tensors: HashMap<_, _> = model.adapter_tensor_names().into_iter().zip(self.tensors()).collect();
        candle_core::safetensors::save(&tensors, folder.join(PeftConfig::WEIGHTS_FILE))?;
        let targets = format!(r"{}.layers.\d+.({})", model.decoder.name, TARGETS.join("|")).replace('.', r"\.");
        let alpha = self.scale * self.rank as f64;
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base.name,
            "revision": base.revision,
            "r": self.rank,
            "lora_alpha": if alpha.fract() == 0.0 { json!(alpha as u64) } else { json!(alpha) },
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": targets,
        });
        Ok(std::fs::write(folder.join(PeftConfig::FILE), format!("{config:#}\n"))?)
    }
}
