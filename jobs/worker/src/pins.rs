//! The exact inputs of a job, which every attempt uses, and the key of the output that they lead to.

use reelproof_model::Sizes;
use reelproof_spec::{JobSpec, Reference, Result, Source, to_json};
use reelproof_store::{Place, digest, parse_stored};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ModelPin;
use crate::data::DataPin;

const VERSION: u32 = 1;
/// Raise this when the same inputs and settings would give another result.
const COMPUTATION_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Pins {
    version: u32,
    pub model: ModelPin,
    pub judge: Option<ModelPin>,
    pub data: Vec<DataPin>,
    /// Of the largest possible row.
    pub sizes: Sizes,
}

fn place(storage: &Place, name: &str) -> Place {
    storage.join(&format!("pins/{name}.json"))
}

impl Pins {
    pub fn new(model: ModelPin, judge: Option<ModelPin>, data: Vec<DataPin>, sizes: Sizes) -> Self {
        Self { version: VERSION, model, judge, data, sizes }
    }

    /// Returns the name to load them by.
    pub fn store(&self, storage: &Place) -> Result<String> {
        let text = json!(self).to_string();
        let name = digest(&text);
        place(storage, &name).create(text.as_bytes())?;
        Ok(name)
    }

    pub fn load(storage: &Place, name: &str) -> Result<Self> {
        let place = place(storage, name);
        parse_stored(&place.uri(), &place.read(None)?, VERSION)
    }

    /// All that determines the result, with inputs known by their content. Where and how it runs stays out.
    pub fn recipe(&self, spec: &JobSpec) -> Value {
        let mut work = spec.work.clone();
        if let Some(training) = work.training_mut() {
            training.tuning.lora = training.tuning.lora();
        }
        let (sources, judge) = work.inputs_mut();
        for (source, pin) in sources.into_iter().zip(&self.data) {
            *source = Source { uri: Reference(pin.id()), limit: source.limit, ..Source::default() };
        }
        if let Some(judge) = judge {
            let model = self.judge.as_ref().map(|pin| Reference(pin.id()));
            // As a hash: the recipe is stored with the output, and a URL may hold a password.
            let name = judge.endpoint.as_ref().map(|endpoint| digest(json!([endpoint, judge.name]).to_string()));
            *judge = reelproof_spec::Judge { model, name, ..Default::default() };
        }
        to_json(&json!({
            "computation": COMPUTATION_VERSION,
            "model": self.model.id(),
            "work": work,
            "video": spec.common.video.clone().unwrap_or_default().explicit(),
            "seed": spec.common.seed(),
            "precision": spec.common.precision.unwrap_or_default(),
        }))
    }

    pub fn key(&self, spec: &JobSpec) -> String {
        digest(self.recipe(spec).to_string())
    }
}
