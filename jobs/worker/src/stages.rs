//! The two stages of a job.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use reelproof_feed::{Example, Media, Tracker, media_failure, precision};
use reelproof_model::Hardware;
use reelproof_scoring::Prompts;
use reelproof_spec::{JobSpec, Order, Outcome, Reason, Report, Result, Summary};
use reelproof_store::{Access, Cache, Commit, Place, Secrets};
use serde_json::json;

use crate::compute::Shared;
use crate::consultants::{ConsultantPins, probed_panel};
use crate::data::DataPin;
use crate::memory::{Capacity, MemoryPlan, Models};
use crate::pins::Pins;
use crate::ranks::Placement;
use crate::sizes::Texts;
use crate::{ModelPin, Site, fitness, sizes};

/// What the process that runs a job provides.
pub struct Host<'a> {
    pub site: Site,
    pub secrets: Secrets,
    pub cache: Cache,
    pub on_progress: &'a (dyn Fn(&Report) + Sync),
    /// Once set, the job saves and ends as interrupted.
    pub stop: &'a AtomicBool,
}

pub fn carry_out(order: &Order, host: Host) -> Summary {
    let mut tracker = Tracker::new(host.on_progress, host.stop);
    let result = Stage::open(&order.spec, host.secrets, host.site).and_then(|stage| match &order.pins {
        None => stage.prepare(),
        Some(name) => stage.work(&Pins::load(&stage.storage, name)?, &host.cache, host.stop, &mut tracker),
    });
    result.unwrap_or_else(|failure| Summary { outcome: Outcome::Failed(failure), report: tracker.latest })
}

pub struct Stage<'a> {
    pub spec: &'a JobSpec,
    pub access: Access,
    pub storage: Place,
    site: Site,
}

fn finished(commit: &Commit) -> Summary {
    let report = serde_json::from_value(commit.details().clone()).ok();
    Summary { outcome: Outcome::Finished { output: commit.folder().uri() }, report }
}

impl<'a> Stage<'a> {
    fn open(spec: &'a JobSpec, secrets: Secrets, site: Site) -> Result<Self> {
        let access = Access::new(&spec.common, secrets);
        let storage = spec
            .common
            .storage
            .as_ref()
            .ok_or_else(|| Reason::InvalidSpec.because("storage is not set; set storage.uri"))?;
        Ok(Self { spec, storage: access.open(&storage.uri).map_err(|failure| failure.at("storage"))?, access, site })
    }

    pub fn in_pod(&self) -> bool {
        matches!(self.site, Site::Pod { .. })
    }

    fn output(&self, pins: &Pins) -> Place {
        self.storage.join(&format!("outputs/{}", pins.key(self.spec)))
    }

    /// An output whose files have been removed is made again.
    pub fn finished_output(&self, pins: &Pins) -> Result<Option<Summary>> {
        match Commit::find(&self.output(pins))? {
            Some(commit) if commit.is_complete()? => Ok(Some(finished(&commit))),
            Some(_) => Commit::retract(&self.output(pins)).map(|()| None),
            None => Ok(None),
        }
    }

    pub fn publish(&self, pins: &Pins, folder: &Path, tracker: &Tracker) -> Result<Summary> {
        Commit::write(&self.output(pins), folder, json!(tracker.latest)).map(|commit| finished(&commit))
    }

    /// Needs no GPU: pins the references, checks the rows and the servers, and looks for the output.
    fn prepare(&self) -> Result<Summary> {
        let Self { spec, access, storage, .. } = self;
        let prompts = Prompts::new(spec.common.templates.as_ref())?;
        let model = ModelPin::of_job(spec, |model| ModelPin::resolve(access, model))?;
        let consultants = ConsultantPins::resolve(spec, access, model.as_ref())?;
        let (data, examples) = pin_data(spec, access, model.as_ref(), &consultants)?;
        let mut pins = Pins::new(model, consultants, data);
        if let Some(summary) = self.finished_output(&pins)? {
            return Ok(summary);
        }
        let watches = pins.model.is_some() || spec.consultants().iter().any(|(role, _)| role.watches());
        if watches && examples.iter().flat_map(|example| &example.media).any(Media::needs_ffmpeg) {
            reelproof_media::check_installed().map_err(media_failure)?;
        }
        if let Some(model) = &pins.model {
            let rows = Texts { prompts: &prompts, chat: &model.chat(access)?, examples: &examples };
            pins.sizes = sizes::largest_row(spec, &model.architecture(access)?, Some(rows))?;
        }
        // A pod that is too small for even this would be killed before it could say so.
        if let (0, capacity @ Capacity::Pod(_)) = (spec.common.gpus(), Capacity::of_host(&spec.common, self.in_pod())) {
            let models =
                Models::new(spec, pins.model.as_ref(), &pins.consultants, pins.sizes, |pin| pin.architecture(access))?;
            let hardware = Hardware::this_cpu(precision(spec.common.precision));
            MemoryPlan::new(&spec.work, &models, spec.common.ranks(), hardware, capacity).check()?;
        }
        probed_panel(spec, access)?;
        if self.in_pod() {
            let consulted = pins.consultants.all(spec).into_iter().map(|(_, pin, _)| pin);
            consulted.chain(&pins.model).try_for_each(|pin| pin.mirror(access, storage))?;
        }
        Ok(Summary { outcome: Outcome::Prepared { pins: pins.store(storage)? }, report: None })
    }

    fn work(&self, pins: &Pins, cache: &Cache, stop: &AtomicBool, tracker: &mut Tracker) -> Result<Summary> {
        let placement = &Placement::new(&self.spec.common, &self.site)?;
        let shared = Shared { stage: self, pins, placement, cache, fetched: Default::default() };
        let unheard = |own_rank, team: &mut _| shared.run(own_rank, team, &mut Tracker::new(&|_| {}, stop));
        placement.run(&self.spec.common, &self.storage, stop, |team| shared.run(0, team, tracker), unheard)
    }
}

pub fn pin_data(
    spec: &JobSpec,
    access: &Access,
    model: Option<&ModelPin>,
    consultants: &ConsultantPins,
) -> Result<(Vec<DataPin>, Vec<Example>)> {
    let watching = consultants.all(spec).into_iter().filter(|(role, ..)| role.watches());
    let mut watching = model
        .map(|pin| ("model".to_owned(), pin))
        .into_iter()
        .chain(watching.map(|(role, pin, _)| (role.to_string(), pin)));
    let blind = watching.find(|(_, pin)| !pin.sees).map(|(name, _)| name);
    let (mut pins, mut all) = (Vec::new(), Vec::new());
    // Only `check` meets an earlier phase's output before it exists.
    for (entry, source) in spec.work.sources().iter().enumerate().filter(|(_, source)| source.uri.phase().is_none()) {
        let (pin, examples) = DataPin::resolve(access, source, spec.common.seed(), entry)?;
        examples.iter().try_for_each(|example| fitness::check(&spec.work, blind.as_deref(), example))?;
        pins.push(pin);
        all.extend(examples);
    }
    Ok((pins, all))
}
