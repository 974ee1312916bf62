//! The two stages of a job.

use std::path::Path;
use std::sync::atomic::AtomicBool;

use reelproof_feed::{Inputs, Tracker, media_failure};
use reelproof_scoring::EndpointJudge;
use reelproof_spec::{JobSpec, Order, Outcome, Reason, Report, Result, Summary};
use reelproof_store::{Access, Cache, Commit, Place, Secrets};
use serde_json::json;

use crate::data::{self, DataPin};
use crate::pins::Pins;
use crate::{ModelPin, compute};

/// What the process that runs a job provides.
pub struct Host<'a> {
    pub secrets: Secrets,
    pub cache: Cache,
    pub on_progress: &'a (dyn Fn(&Report) + Sync),
    /// Once set, the job saves and ends as interrupted.
    pub stop: &'a AtomicBool,
}

pub fn carry_out(order: &Order, host: Host) -> Summary {
    let mut tracker = Tracker::new(host.on_progress, host.stop);
    let result = Stage::open(&order.spec, host.secrets).and_then(|stage| match &order.pins {
        None => stage.prepare(),
        Some(name) => stage.work(&Pins::load(&stage.storage, name)?, host.cache, &mut tracker),
    });
    result.unwrap_or_else(|failure| Summary { outcome: Outcome::Failed(failure), report: tracker.latest })
}

pub struct Stage<'a> {
    pub spec: &'a JobSpec,
    pub access: Access,
    pub storage: Place,
}

fn finished(commit: &Commit) -> Summary {
    let report = serde_json::from_value(commit.details().clone()).ok();
    Summary { outcome: Outcome::Finished { output: commit.folder().uri() }, report }
}

impl<'a> Stage<'a> {
    fn open(spec: &'a JobSpec, secrets: Secrets) -> Result<Self> {
        let access = Access::new(&spec.common, secrets);
        let storage = spec
            .common
            .storage
            .as_ref()
            .ok_or_else(|| Reason::InvalidSpec.because("storage is not set; set storage.uri"))?;
        Ok(Self { spec, storage: access.open(&storage.uri).map_err(|failure| failure.at("storage"))?, access })
    }

    fn output(&self, pins: &Pins) -> Place {
        self.storage.join(&format!("outputs/{}", pins.key(self.spec)))
    }

    /// An output whose files have been removed is made again.
    fn finished_output(&self, pins: &Pins) -> Result<Option<Summary>> {
        match Commit::find(&self.output(pins))? {
            Some(commit) if commit.is_complete()? => Ok(Some(finished(&commit))),
            Some(_) => Commit::retract(&self.output(pins)).map(|()| None),
            None => Ok(None),
        }
    }

    pub fn publish(&self, pins: &Pins, folder: &Path, tracker: &Tracker) -> Result<Summary> {
        Commit::write(&self.output(pins), folder, json!(tracker.latest)).map(|commit| finished(&commit))
    }

    /// Once it has answered a question.
    pub fn endpoint_judge(&self) -> Result<Option<EndpointJudge>> {
        let Some(judge) = self.spec.work.judge() else { return Ok(None) };
        let key = judge.secret_ref.as_ref().map(|secret| self.access.secrets.require(secret, "OPENAI_API_KEY"));
        let judge = EndpointJudge::new(judge, key.transpose()?)?;
        judge.iter().try_for_each(EndpointJudge::probe).map(|()| judge)
    }

    /// Needs no weights and no GPU: pins the references, checks the rows and the judge, and looks for the output.
    fn prepare(&self) -> Result<Summary> {
        let JobSpec { common, work, .. } = self.spec;
        let model = common.model.as_ref().ok_or_else(|| Reason::InvalidSpec.because("model is not set; set it"))?;
        let model = ModelPin::resolve(&self.access, model).map_err(|failure| failure.at("model"))?;
        let judge =
            work.judge().and_then(|judge| judge.model.as_ref()).map(|judge| ModelPin::resolve(&self.access, judge));
        let judge = judge.transpose().map_err(|failure| failure.at("judge.model"))?;
        let (mut pinned, mut has_video) = (Vec::new(), false);
        for (entry, source) in work.sources().iter().enumerate() {
            let (pin, examples) = DataPin::resolve(&self.access, source, common.seed(), entry)?;
            examples.iter().try_for_each(|example| data::check(work, model.sees, example))?;
            has_video |= examples.iter().any(|example| example.media.is_some() && !example.row.has_image());
            pinned.push(pin);
        }
        let pins = Pins::new(model, judge, pinned);
        if let Some(summary) = self.finished_output(&pins)? {
            return Ok(summary);
        }
        if has_video {
            reelproof_media::check_installed().map_err(media_failure)?;
        }
        self.endpoint_judge()?;
        Ok(Summary { outcome: Outcome::Prepared { pins: pins.store(&self.storage)? }, report: None })
    }

    fn work(&self, pins: &Pins, cache: Cache, tracker: &mut Tracker) -> Result<Summary> {
        // An earlier attempt may have finished without being heard.
        if let Some(summary) = self.finished_output(pins)? {
            return Ok(summary);
        }
        let (common, mut examples) = (self.spec.common.clone(), Vec::new());
        for (entry, (pin, source)) in pins.data.iter().zip(self.spec.work.sources()).enumerate() {
            examples.extend(pin.read(&self.access, &source, common.seed(), entry)?);
        }
        let inputs = Inputs { common, model: pins.model.fetch(&self.access)?, examples, cache };
        compute::run(self, pins, &inputs, tracker)
    }
}
