//! The two stages of a job.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use reelproof_feed::{Tracker, media_failure, precision};
use reelproof_model::{Hardware, Sizes};
use reelproof_scoring::Prompts;
use reelproof_spec::{JobSpec, Order, Outcome, Owner, Problems, Reason, Reference, Report, Result, Summary, Work};
use reelproof_store::{Access, Cache, Commit, Place, Secrets};
use reelproof_team::Team;
use serde_json::json;

use crate::checkpoint::{Origin, Record};
use crate::claims::claim;
use crate::compute::Shared;
use crate::consultants::{ConsultantPins, probed_panel};
use crate::data::{Data, DataPin};
use crate::memory::{Capacity, MemoryPlan, Models};
use crate::pins::{BaselinePin, Pins};
use crate::ranks::Placement;
use crate::sizes::Texts;
use crate::{ModelPin, Site, evaluation, fitness, lineage, sizes};

/// What the process that runs a job provides.
pub struct Host<'a> {
    pub site: Site,
    pub secrets: Secrets,
    pub cache: Cache,
    pub on_progress: &'a (dyn Fn(&Report) + Sync),
    /// Once set, the job saves and ends as interrupted.
    pub stop: &'a AtomicBool,
}

/// A job that waits longer for its pods than this may find its checkpoint gone.
const HOLD: Duration = Duration::from_hours(7 * 24);

/// How long work that may hold unsaved steps waits for a store that is down.
const OUTAGE: Duration = Duration::from_mins(20);

pub fn carry_out(order: &Order, host: Host) -> Summary {
    let mut tracker = Tracker::new(host.on_progress, host.stop);
    let is_local = matches!(host.site, Site::Machine);
    let result = Stage::open(order, host.secrets, host.site).and_then(|stage| match &order.pins {
        None => stage.prepare(),
        Some(name) => stage.work(&Pins::load(&stage.storage, name)?, &host.cache, host.stop, &mut tracker),
    });
    result.unwrap_or_else(|mut failure| {
        // A cluster waits out a long outage, at no cost in retries. Someone at a terminal would rather be told.
        if is_local && failure.reason == Reason::StoreUnreachable {
            failure.reason = Reason::StorageUnavailable;
        }
        Summary::new(Outcome::Failed(failure), tracker.latest)
    })
}

#[derive(Clone)]
pub struct Stage<'a> {
    pub spec: &'a JobSpec,
    pub access: Arc<Access>,
    pub storage: Place,
    pub owner: Option<&'a Owner>,
    site: Site,
}

fn finished(commit: &Commit) -> Summary {
    let report = serde_json::from_value(commit.details().clone()).ok();
    Summary::new(Outcome::Finished { output: commit.folder().uri() }, report)
}

impl<'a> Stage<'a> {
    fn open(Order { spec, pins, owner }: &'a Order, secrets: Secrets, site: Site) -> Result<Self> {
        let mut access = Access::new(&spec.common, secrets);
        access.patience = if pins.is_some() { OUTAGE } else { Duration::ZERO };
        let (access, owner) = (Arc::new(access), owner.as_ref());
        let storage = spec
            .common
            .storage
            .as_ref()
            .ok_or_else(|| Reason::InvalidSpec.because("storage is not set; set storage.uri"))?;
        Ok(Self {
            spec,
            storage: access.open(&storage.uri).map_err(|failure| failure.at("storage"))?,
            access,
            owner,
            site,
        })
    }

    /// For another job in the same place.
    pub fn for_job<'b>(&self, spec: &'b JobSpec) -> Stage<'b> {
        Stage { spec, access: self.access.clone(), storage: self.storage.clone(), owner: None, site: self.site.clone() }
    }

    pub fn in_pod(&self) -> bool {
        matches!(self.site, Site::Pod { .. })
    }

    /// Where pods keep their copies of hub models.
    pub fn mirrors(&self) -> Option<&Place> {
        self.in_pod().then_some(&self.storage)
    }

    fn output(&self, key: &str) -> Place {
        self.storage.join(&format!("outputs/{key}"))
    }

    pub fn checkpoints(&self, pins: &Pins) -> Place {
        self.storage.join(&format!("checkpoints/{}", pins.key(self.spec)))
    }

    /// An output whose files have been removed is made again.
    pub fn finished_output(&self, key: &str) -> Result<Option<Summary>> {
        match Commit::find(&self.output(key))? {
            Some(commit) if commit.is_complete()? => Ok(Some(finished(&commit))),
            Some(_) => Commit::retract(&self.output(key)).map(|()| None),
            None => Ok(None),
        }
    }

    pub fn publish(&self, key: &str, folder: &Path, report: Option<&Report>) -> Result<Summary> {
        Commit::write(&self.output(key), folder, json!(report)).map(|commit| finished(&commit))
    }

    /// Needs no GPU: pins the references, checks the rows and the servers, and looks for the output.
    fn prepare(&self) -> Result<Summary> {
        let Self { spec, access, storage, .. } = self;
        let prompts = Prompts::new(spec.common.templates.as_ref())?;
        let model = ModelPin::of_job(spec, |model| ModelPin::resolve(access, model))?;
        if let Some(model) = model
            .as_ref()
            .filter(|model| model.has_passing_base() && spec.work.training().is_some() && !spec.work.tunes_fully())
        {
            let remedy = "an adapter needs a base that lasts, so train on what `reelproof export` makes of it";
            return Err(
                Reason::InvalidSpec.because(format!("model: {} is a checkpoint of full tuning; {remedy}", model.uri()))
            );
        }
        let consultants = ConsultantPins::resolve(spec, access, model.as_ref())?;
        let (entries, data) = pin_data(spec, access, (model.as_ref(), &consultants), &mut Problems::none())?;
        let mut pins = Pins::new(model, consultants, entries);
        evaluation::pin(self, &mut pins, &data.examples)?;
        claim(self, &pins, None)?;
        self.hold_checkpoints(&pins)?;
        let summary = self.reuse(&pins).transpose().unwrap_or_else(|| {
            self.check(&mut pins, &prompts, &data)?;
            Ok(Summary::new(Outcome::Prepared { pins: pins.name()? }, None))
        });
        let summary = self.settle(&pins, summary)?;
        // After the claim, as clean-up needs.
        if let Outcome::Prepared { pins: name } = &summary.outcome {
            pins.store(storage, name)?;
        }
        let Some((training, start)) = spec.work.training().zip(pins.model.as_ref()) else { return Ok(summary) };
        let (job, output) = (lineage::Job::new(spec, &pins, start), Reference(self.output(&pins.key(spec)).uri()));
        Record { start: start.clone(), tuning: training.tuning.clone(), job, output }
            .store(&self.checkpoints(&pins))?;
        Ok(Summary { checkpoints: Some(self.checkpoints(&pins).uri()), ..summary })
    }

    /// The job's result, if no model has to be run for it.
    fn reuse(&self, pins: &Pins) -> Result<Option<Summary>> {
        match self.spec.work {
            Work::Eval(_) => evaluation::conclude(self, pins),
            _ => self.finished_output(&pins.key(self.spec)),
        }
    }

    fn hold_checkpoints(&self, pins: &Pins) -> Result<()> {
        for (pin, owner) in self.holders(pins) {
            pin.hold(&self.access, &owner, HOLD)?;
            if !pin.still_exists(&self.access)? {
                return Err(
                    Reason::StorageUnavailable.because("the checkpoint was removed just as it was chosen; try again")
                );
            }
        }
        Ok(())
    }

    fn holders<'b>(&self, pins: &'b Pins) -> Vec<(&'b Origin, String)> {
        let origins = pins.models(self.spec).into_iter().filter_map(|pin| pin.origin.as_ref());
        origins.zip(0..).map(|(origin, index)| (origin, format!("{}-{index}", pins.key(self.spec)))).collect()
    }

    /// Brings the job's claim up to date, and gives up its holds if no attempt will follow.
    fn settle(&self, pins: &Pins, result: Result<Summary>) -> Result<Summary> {
        result.iter().try_for_each(|summary| claim(self, pins, Some(&summary.outcome)))?;
        let is_over = result.as_ref().map_or_else(
            |failure| failure.reason.is_final(),
            |summary| !matches!(summary.outcome, Outcome::Prepared { .. }),
        );
        for (origin, owner) in self.holders(pins).into_iter().filter(|_| is_over) {
            origin
                .release(&self.access, &owner)
                .unwrap_or_else(|failure| tracing::warn!("a checkpoint stays held for a week: {failure}"));
        }
        result
    }

    fn check(&self, pins: &mut Pins, prompts: &Prompts, data: &Data) -> Result<()> {
        let Self { spec, access, .. } = self;

        if let Err(missing) = reelproof_media::check_installed()
            && spec.watches_media()
            && data.each().flatten().flat_map(|example| example.media).any(|media| media.needs_ffmpeg())
        {
            return Err(media_failure(missing));
        }
        let consultants = &pins.consultants;
        let fitted = |model: Option<&ModelPin>| -> Result<Sizes> {
            let largest_row = |model: &ModelPin| {
                sizes::largest_row(
                    spec,
                    &model.architecture(access)?,
                    Some(Texts { prompts, chat: &model.chat(access)?, data }),
                    &mut Problems::none(),
                )
            };
            let sizes = model.map(largest_row).transpose()?.unwrap_or_default();
            // A pod that is too small for even this would be killed before it could say so.
            if let (0, capacity @ Capacity::Pod(_)) =
                (spec.common.gpus(), Capacity::of_host(&spec.common, self.in_pod()))
            {
                let models = Models::new(spec, model, consultants, sizes, |pin| pin.architecture(access))?;
                let hardware = Hardware::this_cpu(precision(spec.common.precision));
                MemoryPlan::new(&spec.work, &models, spec.common.ranks(), hardware, capacity).check()?;
            }
            Ok(sizes)
        };
        pins.sizes = fitted(pins.model.as_ref())?;
        if let Some(BaselinePin::Model(model, sizes)) = &mut pins.baseline {
            *sizes = fitted(Some(model)).map_err(|failure| failure.at("baseline.model"))?;
        }
        probed_panel(spec, access)?;
        self.mirrors()
            .map_or(Ok(()), |storage| pins.models(spec).into_iter().try_for_each(|pin| pin.mirror(access, storage)))
    }

    fn work(&self, pins: &Pins, cache: &Cache, stop: &AtomicBool, tracker: &mut Tracker) -> Result<Summary> {
        let (placement, baseline) =
            (&Placement::new(&self.spec.common, &self.site)?, evaluation::baseline_job(self.spec, pins));
        let shared = |stage, pins| Shared { stage, pins, placement, cache, fetched: Default::default() };
        let (first, own) =
            (baseline.as_ref().map(|(spec, pins)| shared(self.for_job(spec), pins)), shared(self.clone(), pins));
        let run = |own_rank, team: &mut Team, tracker: &mut Tracker| {
            first.as_ref().map(|baseline| baseline.run(own_rank, team, tracker)).transpose()?;
            let summary = own.run(own_rank, team, tracker)?;
            Ok(if self.spec.work.eval().is_some() {
                team.lead(|| evaluation::conclude(self, pins))?.unwrap_or(summary)
            } else {
                summary
            })
        };
        let unheard = |own_rank, team: &mut _| run(own_rank, team, &mut Tracker::new(&|_| {}, stop));
        self.settle(pins, placement.run(&self.spec.common, &self.storage, stop, |team| run(0, team, tracker), unheard))
    }
}

pub fn pin_data(
    spec: &JobSpec,
    access: &Access,
    (model, consultants): (Option<&ModelPin>, &ConsultantPins),
    problems: &mut Problems,
) -> Result<(Vec<DataPin>, Data)> {
    let watching = consultants.all(spec).into_iter().filter(|(role, ..)| role.watches());
    let mut watching = model
        .map(|pin| ("model".to_owned(), pin))
        .into_iter()
        .chain(watching.map(|(role, pin, _)| (role.to_string(), pin)));
    let blind = watching.find(|(_, pin)| !pin.sees).map(|(name, _)| name);
    let (mut pins, mut data) = (Vec::new(), Data::default());
    // Only `check` meets an earlier phase's output before it exists.
    for (entry, _) in spec.work.sources().iter().enumerate().filter(|(_, source)| !source.uri.is_pending()) {
        let pin = DataPin::resolve(access, (spec, entry), &mut data, problems);
        pins.extend(problems.note(pin)?);
    }
    for example in data.each() {
        problems.note(example.and_then(|example| fitness::check(&spec.work, blind.as_deref(), &example)))?;
    }
    Ok((pins, data))
}
