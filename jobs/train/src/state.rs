//! All that training needs to go on, and its form in a checkpoint.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Error, Result, Tensor};
use reelproof_kernels::Moments;
use reelproof_model::Model;
use reelproof_spec::Metrics;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Optimiser;

const VERSION: u32 = 1;
const HEADER: &str = "state.json";
const TENSORS: &str = "state.safetensors";
const METRICS: &str = "metrics.jsonl";
const PARTS: [&str; 3] = ["weights", "first_moment", "second_moment"];

#[derive(Clone)]
pub struct State {
    pub optimiser: Optimiser,
    /// One entry for each step taken.
    pub history: Vec<Metrics>,
    /// PEFT's name for each tensor.
    names: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    step: u64,
    updates: u64,
}

impl State {
    pub fn new(optimiser: Optimiser, model: &Model) -> Self {
        Self { optimiser, history: Vec::new(), names: model.adapter_tensor_names() }
    }

    pub fn step(&self) -> u64 {
        self.history.len() as u64
    }

    pub fn write_metrics(&self, folder: &Path) -> std::io::Result<()> {
        let line = |(metrics, step): (&Metrics, u64)| {
            let mut line = json!(metrics);
            line["step"] = step.into();
            format!("{line}\n")
        };
        std::fs::write(folder.join(METRICS), self.history.iter().zip(1..).map(line).collect::<String>())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let Optimiser { adapter, moments, updates } = &self.optimiser;
        let mut tensors = HashMap::new();
        for ((name, weights), Moments { first, second }) in
            self.names.iter().zip(adapter.tensors()).zip(moments.clone())
        {
            tensors.extend(PARTS.map(|part| format!("{part}.{name}")).into_iter().zip([weights, first, second]));
        }
        candle_core::safetensors::save(&tensors, folder.join(TENSORS))?;
        std::fs::write(
            folder.join(HEADER),
            json!(Header { version: VERSION, step: self.step(), updates: *updates }).to_string(),
        )?;
        Ok(self.write_metrics(folder)?)
    }

    /// Takes a checkpoint's values in place of its own.
    pub fn restore(&mut self, folder: &Path, model: &Model) -> reelproof_spec::Result<()> {
        let header: Header =
            reelproof_store::parse_stored("the checkpoint", &std::fs::read(folder.join(HEADER))?, VERSION)?;
        self.read(folder, model, header.updates).map_err(reelproof_feed::model_failure)
    }

    fn read(&mut self, folder: &Path, model: &Model, updates: u64) -> Result<()> {
        let mut tensors = candle_core::safetensors::load(folder.join(TENSORS), model.ops().device())?;
        let [weights, first, second] = PARTS.map(|part| -> Result<Vec<Tensor>> {
            let take = |name| {
                tensors.remove(&format!("{part}.{name}")).ok_or_else(|| Error::msg(format!("no {part} for {name}")))
            };
            self.names.iter().map(take).collect()
        });
        let moments = first?.into_iter().zip(second?).map(|(first, second)| Moments { first, second }).collect();
        self.optimiser = Optimiser { adapter: self.optimiser.adapter.with_tensors(&weights?), moments, updates };

        let step = |line: &str| {
            let fields: HashMap<String, Value> = serde_json::from_str(line).map_err(Error::wrap)?;
            // JSON has only null for what isn't finite.
            let metrics = fields.into_iter().map(|(name, value)| (name, value.as_f64().unwrap_or(f64::NAN)));
            Ok(metrics.filter(|(name, _)| name != "step").collect())
        };
        self.history = std::fs::read_to_string(folder.join(METRICS))?.lines().map(step).collect::<Result<_>>()?;
        Ok(())
    }
}
