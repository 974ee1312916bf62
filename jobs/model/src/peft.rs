//! Adapters in PEFT's file format.

use std::collections::BTreeSet;
use std::path::Path;

use candle_core::{DType, Tensor};
use reelproof_kernels::Factors;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::adapter::factor_names;
use crate::files::read_json;
use crate::{Adapter, Model, ModelError, Parameter, Result, TensorFiles, TensorWriter};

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
    pub r: usize,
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
        match setting
            .or((config.peft_type != "LORA" || !(1..=1 << 16).contains(&config.r)).then_some(&config.peft_type))
        {
            Some(name) => Err(ModelError::in_file(&path, format!("{name} is not supported; merge it into its base"))),
            None => Ok(config),
        }
    }
}

/// What PEFT puts before a factor's name.
const WRAPPER: &str = "base_model.model.";

impl Adapter {
    /// A projection that the file leaves out gets factors of zero.
    pub fn load(folder: &Path, model: &Model) -> Result<Self> {
        let (config, device) = (PeftConfig::read(folder)?, model.ops().device());
        let (files, rank) = (TensorFiles::open(folder, "adapter_model")?, config.r);
        let (mut modules, mut factors, mut known) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (module, outputs, inputs) in model.architecture.adapted() {
            let mut read = |name: &str, shape: [usize; 2]| -> Result<Tensor> {
                let name = files.choose(
                    model.architecture.stored_names(name).iter().map(|name| format!("{WRAPPER}{name}")).collect(),
                );
                known.insert(name.clone());
                match files.has(&name) {
                    true => Ok(files.get(&name, &shape, device)?.to_dtype(DType::F32)?),
                    false => Ok(Tensor::zeros(&shape, DType::F32, device)?),
                }
            };
            let [a, b] = factor_names(module);
            factors.push(Factors { a: read(&a, [rank, inputs])?, b: read(&b, [outputs, rank])? });
            modules.push(module.to_owned());
        }
        if let Some(other) = files.names().find(|&name| !known.contains(name)) {
            let problem =
                format!("{other} is not a LoRA factor of this model's decoder; merge the adapter into its base");
            return Err(ModelError::in_file(folder, problem));
        }
        let scale = config.lora_alpha / if config.use_rslora { (rank as f64).sqrt() } else { rank as f64 };
        Ok(Self { rank, scale, modules, factors })
    }

    pub fn save(&self, folder: &Path, model: &Model, base: &BaseName) -> Result<()> {
        let wrap = |Parameter { name, shape }| Parameter { name: format!("{WRAPPER}{name}"), shape };
        let parameters: Vec<_> = self.parameters().into_iter().map(wrap).collect();
        let mut writer = TensorWriter::create(folder, "adapter_model", &parameters, DType::F32)?;
        self.tensors().iter().try_for_each(|tensor| writer.push(tensor))?;

        let layers = format!("{}.layers.", model.architecture.decoder.module);
        let targets: Vec<_> =
            self.modules.iter().filter_map(|module| module.strip_prefix(&layers)?.strip_prefix("0.")).collect();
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
            "target_modules": format!(r"{layers}\d+.({})", targets.join("|")).replace('.', r"\."),
        });
        Ok(std::fs::write(folder.join(PeftConfig::FILE), format!("{config:#}\n"))?)
    }
}
