//! The exact inputs of a job, which every attempt uses, and the key of the output that they lead to.

use reelproof_model::Sizes;
use reelproof_spec::{
    Consultant, CustomReward, Eval, JobSpec, Reference, Result, Role, Server, Source, Template, Url, Work, to_json,
};
use reelproof_store::{Place, digest, digest_json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ModelPin;
use crate::consultants::{self, ConsultantPins};
use crate::data::DataPin;

const VERSION: u32 = 1;
/// Raise this when the same inputs and settings would give another result.
const COMPUTATION_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Pins {
    version: u32,
    /// None for a data job or a server's evaluation.
    pub model: Option<ModelPin>,
    pub consultants: ConsultantPins,
    pub data: Vec<DataPin>,
    /// Of the largest possible row.
    pub sizes: Sizes,
    pub baseline: Option<BaselinePin>,
    /// Random, for a server's evaluation: nothing tells whether it still has the weights that it had.
    pub occasion: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BaselinePin {
    Model(Box<ModelPin>, Sizes),
    Report(Reference),
}

fn place(storage: &Place, name: &str) -> Place {
    storage.join(&format!("pins/{name}.json"))
}

impl Pins {
    pub fn new(model: Option<ModelPin>, consultants: ConsultantPins, data: Vec<DataPin>) -> Self {
        Self { version: VERSION, model, consultants, data, sizes: Sizes::default(), baseline: None, occasion: None }
    }

    /// Every model that the job runs.
    pub fn models(&self, spec: &JobSpec) -> Vec<&ModelPin> {
        let baseline = if let Some(BaselinePin::Model(pin, _)) = &self.baseline { Some(&**pin) } else { None };
        self.consultants.all(spec).into_iter().map(|(_, pin, _)| pin).chain(&self.model).chain(baseline).collect()
    }

    /// What they are loaded by.
    pub fn name(&self) -> Result<String> {
        Ok(digest_json(self)?)
    }

    pub fn store(&self, storage: &Place, name: &str) -> Result<()> {
        place(storage, name).write_large_document(self)
    }

    pub fn load(storage: &Place, name: &str) -> Result<Self> {
        let pins: Self = place(storage, name).read_large_document(VERSION)?;
        let data = pins.data.into_iter().map(DataPin::identified).collect::<Result<_>>()?;
        Ok(Self { data, ..pins })
    }

    /// All that determines the result, with inputs known by their content. Where and how it runs stays out.
    pub fn recipe(&self, spec: &JobSpec) -> Value {
        let mut work = spec.work.clone();
        if let Some(training) = work.training_mut() {
            (training.tuning.lora, training.max_skipped_percent) = (training.tuning.lora(), None);
        }
        // URLs are kept as hashes: the recipe is stored with the output, and a URL may hold a password.
        let mut loss = None;
        if let Work::Grpo(grpo) = &mut work {
            loss = Some(std::mem::take(&mut grpo.loss).resolved());
            for CustomReward { endpoint, connection, .. } in &mut grpo.rewards.custom {
                (*endpoint, *connection) = (Url(digest(&endpoint.0)), Default::default());
            }
        }
        if let Work::Eval(eval) = &mut work {
            **eval = Eval { max_skipped_percent: 0.0, sampling: eval.sampling(), ..eval.by_itself() };
            if let Some(Server { endpoint, connection, .. }) = &mut eval.server {
                (*endpoint, *connection) = (Url(digest(&endpoint.0)), Default::default());
            }
        }
        let (sources, seats) = work.inputs_mut();
        for (source, pin) in sources.into_iter().zip(&self.data) {
            let Source { limit, hold_out, columns, delimiter, .. } = std::mem::take(source);
            *source =
                Source { uri: Reference(pin.id.clone()), limit, hold_out, columns, delimiter, ..Source::default() };
        }
        seats.into_iter().flat_map(|(_, set)| set).for_each(|consultant| *consultant = Consultant::default());
        let consulted = |(role, consultant): (Role, Consultant)| {
            let pin = self.consultants.get(role);
            let id =
                pin.map_or_else(|| digest(json!([consultant.endpoint, consultant.name]).to_string()), ModelPin::id);
            let video = role.watches().then(|| consultants::video(spec, (role, &consultant), pin));
            (role.to_string(), json!({"model": id, "video": video}))
        };
        let replaced = |&template: &Template| {
            let text = spec.common.templates.as_ref()?.get(template).filter(|_| spec.work.may_use(template))?;
            Some((template.name(), json!(text)))
        };
        to_json(&json!({
            "computation": COMPUTATION_VERSION,
            "model": self.model.as_ref().map(ModelPin::id),
            "occasion": self.occasion,
            "work": work,
            "loss": loss,
            "consultants": Value::Object(spec.consultants().into_iter().map(consulted).collect()),
            "templates": Value::Object(Template::ALL.iter().filter_map(replaced).collect()),
            "video": spec.common.video(),
            "seed": spec.common.seed(),
            "precision": spec.common.precision.unwrap_or_default(),
        }))
    }

    /// The same on any occasion, so that a server's evaluation resumes.
    pub fn journal_key(&self, spec: &JobSpec) -> String {
        let mut recipe = self.recipe(spec);
        recipe.as_object_mut().map(|fields| fields.remove("occasion"));
        digest(recipe.to_string())
    }

    pub fn key(&self, spec: &JobSpec) -> String {
        digest(self.recipe(spec).to_string())
    }
}

#[cfg(test)]
mod tests {
    use reelproof_spec::{Common, Order};
    use reelproof_store::{Access, Secrets};

    use super::Pins;

    /// A job that runs through an upgrade finds its checkpoints by its key.
    #[test]
    fn a_release_s_pins_lead_to_the_same_key() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released/0.1.0");
        let folder = Access::new(&Common::default(), Secrets::Environment).open(&folder.into()).unwrap();
        let order: Order = serde_json::from_slice(&folder.join("order.json").read(None).unwrap()).unwrap();
        assert_eq!(
            Pins::load(&folder, &order.pins.unwrap()).unwrap().key(&order.spec),
            "d5df9f8d3d540ff4918bddcf8cbe4952"
        );
    }
}
