//! The models and servers that a job consults: their pins, their frames, and the panel that they make.

use std::collections::BTreeMap;

use reelproof_consult::{CustomEndpoint, Endpoint, Local, Panel};
use reelproof_feed::{Inputs, Loaded, ModelFiles, Viewer, model_failure};
use reelproof_model::Ops;
use reelproof_spec::{Consultant, JobSpec, Reason, Result, Role, Video};
use reelproof_store::{Access, Place};
use serde::{Deserialize, Serialize};

use crate::ModelPin;

/// Those that run in the process, by the names of their roles.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ConsultantPins(BTreeMap<String, ModelPin>);

/// A consultant's own settings come first, then an evaluator's from its training, or else the job's.
pub fn video(spec: &JobSpec, (role, consultant): (Role, &Consultant), pin: Option<&ModelPin>) -> Video {
    let trained = pin.and_then(|pin| pin.trained_video.clone()).filter(|_| role == Role::Evaluator);
    let defaults = trained.or(spec.common.video.clone()).unwrap_or_default();
    consultant.video.clone().unwrap_or_default().or(&defaults).explicit()
}

/// The model under test.
pub fn server(spec: &JobSpec, access: &Access, video: &Video) -> Result<Endpoint> {
    let (server, top_p) =
        spec.work.eval().and_then(|eval| Some((eval.server.as_ref()?.as_consultant(), eval.sampling.top_p))).unzip();
    let endpoint =
        Endpoint::new(Role::Server, &server.unwrap_or_default(), video.clone(), spec.common.seed(), &access.secrets)?;
    let mut endpoint = endpoint.ok_or_else(|| Reason::StorageDamaged.because("no model is pinned"))?;
    endpoint.top_p = top_p;
    Ok(endpoint)
}

/// With only the servers, each once it has answered a question.
pub fn probed_panel<'a>(spec: &JobSpec, access: &Access) -> Result<Panel<'a>> {
    let mut panel = Panel::default();
    for (role, consultant) in spec.consultants() {
        let video = video(spec, (role, &consultant), None);
        if let Some(endpoint) = Endpoint::new(role, &consultant, video, spec.common.seed(), &access.secrets)? {
            endpoint.probe()?;
            panel.advisers.insert(role, Box::new(endpoint));
        }
    }
    if spec.work.eval().is_some_and(|eval| eval.server.is_some()) {
        server(spec, access, &spec.common.video())?.probe()?;
    }
    for reward in spec.work.custom_rewards() {
        let endpoint = CustomEndpoint::new(reward, &access.secrets)?;
        endpoint.probe()?;
        panel.custom.push(endpoint);
    }
    Ok(panel)
}

impl ConsultantPins {
    /// `own` is the job's model, if that has been pinned.
    pub fn resolve(spec: &JobSpec, access: &Access, own: Option<&ModelPin>) -> Result<Self> {
        let (mut pins, mut known) = (Self::default(), Vec::from_iter(spec.common.model.clone().zip(own.cloned())));
        for (role, Consultant { model, endpoint, video, .. }) in spec.consultants() {
            let invalid = |problem: &str| Err(Reason::InvalidSpec.because(problem).at(role));
            match model {
                _ if video.is_some() && !role.watches() => return invalid("it is shown no frames; remove its video"),
                None if endpoint.is_none() => return invalid("it is not set, and nor is the job's model; set either"),
                None => {}
                Some(model) => {
                    let pin = known.iter().find(|(other, _)| *other == model).map(|(_, pin)| Ok(pin.clone()));
                    let pin = pin.unwrap_or_else(|| ModelPin::resolve(access, &model));
                    let pin = pin.map_err(|failure| failure.at(format!("{role}.model")))?;
                    pins.0.insert(role.to_string(), pin.clone());
                    known.push((model, pin));
                }
            }
        }
        Ok(pins)
    }

    pub fn get(&self, role: Role) -> Option<&ModelPin> {
        self.0.get(&role.to_string())
    }

    /// Each with its role and its frames.
    pub fn all(&self, spec: &JobSpec) -> Vec<(Role, &ModelPin, Video)> {
        let pinned = |(role, consultant): (Role, Consultant)| {
            self.get(role).map(|pin| (role, pin, video(spec, (role, &consultant), Some(pin))))
        };
        spec.consultants().into_iter().filter_map(pinned).collect()
    }

    /// In the order of [`Self::all`]. A base that is `own`'s, or an earlier one's, isn't fetched again.
    pub fn fetch(
        &self,
        spec: &JobSpec,
        access: &Access,
        storage: Option<&Place>,
        own: Option<&ModelFiles>,
    ) -> Result<Vec<ModelFiles>> {
        let mut fetched = Vec::new();
        for (_, pin, _) in self.all(spec) {
            fetched.push(pin.fetch_through(access, storage, &Vec::from_iter(own.into_iter().chain(&fetched)))?);
        }
        Ok(fetched)
    }

    pub fn load(&self, spec: &JobSpec, files: &[ModelFiles], ops: &Ops) -> Result<Vec<Loaded>> {
        self.all(spec).into_iter().zip(files).map(|((_, pin, _), files)| pin.load(files, ops.clone())).collect()
    }

    /// Weights are read on first use, so consultants with one base all run the first such model's, or `start`'s.
    pub fn seat<'a>(
        &self,
        panel: &mut Panel<'a>,
        (spec, inputs): (&JobSpec, &'a Inputs),
        loaded: &'a [Loaded],
        start: Option<(&ModelPin, &'a Loaded)>,
    ) -> Result<()> {
        for ((role, pin, video), own) in self.all(spec).into_iter().zip(loaded) {
            let alike = loaded.iter().find(|other| other.base_id == own.base_id).unwrap_or(own);
            let (host, adapter) = match start {
                Some((start_pin, start)) if start_pin.id() == pin.id() => (start, start.adapter.as_ref()),
                Some((start_pin, start)) if pin.runs_on(start_pin, &spec.work) => (start, own.adapter.as_ref()),
                _ => (alike, own.adapter.as_ref()),
            };
            // Reads the weights now, before training takes its memory.
            host.model.policy(None).map_err(model_failure)?;
            panel.advisers.insert(role, Box::new(Local::new(Viewer { video, ..inputs.viewer(host, true) }, adapter)));
        }
        Ok(())
    }
}
