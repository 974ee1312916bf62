//! One rank's part in a job: it opens the models on its device, and hands them to the code for the job's kind.

use std::sync::OnceLock;

use reelproof_consult::Rewarder;
use reelproof_eval::{Protocol, answer_all, write_report};
use reelproof_feed::{Inputs, Loaded, ModelFiles, Tracker, model_failure};
use reelproof_model::{Architecture, Hardware, Ops, gpu};
use reelproof_scoring::Prompts;
use reelproof_spec::{Eval, Reason, Result, Summary, Training, Work};
use reelproof_store::{Cache, Checkpoints};
use reelproof_team::Team;
use reelproof_train::{GrpoObjective, Job, Objective, OrpoObjective, SftObjective};

use crate::memory::{Capacity, MemoryPlan, Models};
use crate::pins::Pins;
use crate::ranks::Placement;
use crate::stages::Stage;
use crate::{ModelPin, consultants, lineage};

/// What the ranks of one process share.
pub struct Shared<'a> {
    pub stage: &'a Stage<'a>,
    pub pins: &'a Pins,
    pub placement: &'a Placement,
    pub cache: &'a Cache,
    pub fetched: OnceLock<Result<Fetched>>,
}

pub struct Fetched {
    inputs: Inputs,
    model: Option<ModelFiles>,
    consulted: Vec<ModelFiles>,
}

/// For a job that has a model of its own.
struct Rank<'a> {
    stage: &'a Stage<'a>,
    pins: &'a Pins,
    inputs: &'a Inputs,
    model: (&'a ModelPin, &'a ModelFiles),
    start: &'a Loaded,
    team: &'a mut Team,
}

impl Shared<'_> {
    fn fetch(&self) -> Result<Fetched> {
        let (Stage { spec, access, storage, .. }, mut examples, mut roots) = (self.stage, Vec::new(), Vec::new());
        for (entry, (pin, source)) in self.pins.data.iter().zip(spec.work.sources()).enumerate() {
            let mut own = pin.read(access, &source, spec.common.seed(), entry)?;
            own.iter_mut().flat_map(|example| &mut example.row.notes.root).for_each(|root| *root += roots.len());
            examples.extend(own);
            roots.extend(pin.roots.iter().cloned());
        }
        let (storage, prompts) =
            (self.stage.in_pod().then_some(storage), Prompts::new(spec.common.templates.as_ref())?);
        let model = self.pins.model.as_ref().map(|pin| pin.fetch_through(access, storage, &[])).transpose()?;
        Ok(Fetched {
            inputs: Inputs { common: spec.common.clone(), prompts, examples, roots, cache: self.cache.clone() },
            consulted: self.pins.consultants.fetch(spec, access, storage, model.as_ref())?,
            model,
        })
    }

    fn plan_memory(&self, ops: &Ops, fetched: &Fetched, ranks: usize) -> Result<MemoryPlan> {
        let Self { stage: Stage { spec, .. }, pins, .. } = *self;
        let (hardware, capacity) = match ops.device().is_cuda() {
            true => {
                (Hardware::gpu(ops.precision()), Capacity::Gpu(gpu::free_memory(ops.device()).map_err(model_failure)?))
            }
            false => (Hardware::this_cpu(ops.precision()), Capacity::of_host(&spec.common, self.stage.in_pod())),
        };
        let architecture = |pin: &ModelPin| {
            let files = fetched.model.iter().chain(&fetched.consulted).find(|files| files.base_id == pin.base_id());
            let unfetched = || Reason::WorkerCrashed.because(format!("{} was not fetched", pin.uri()));
            Architecture::of(&files.ok_or_else(unfetched)?.base).map_err(model_failure)
        };
        let models = Models::new(spec, pins.model.as_ref(), &pins.consultants, pins.sizes, architecture)?;
        let plan = MemoryPlan::new(&spec.work, &models, ranks, hardware, capacity);
        plan.check().map(|()| plan)
    }

    pub fn run(&self, own_rank: usize, team: &mut Team, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage: stage @ Stage { spec, .. }, pins, .. } = *self;
        // An earlier attempt may have finished without being heard.
        if let Some(summary) = team.lead(|| stage.finished_output(pins))? {
            return Ok(summary);
        }
        let ops = team.patiently(|| self.placement.ops(own_rank, &spec.common))?;
        team.use_device(ops.device())?;
        let fetched = team.patiently(|| self.fetched.get_or_init(|| self.fetch()).as_ref().map_err(Clone::clone))?;
        let (inputs, model) = (&fetched.inputs, pins.model.as_ref().zip(fetched.model.as_ref()));
        let start = model.map(|(pin, files)| pin.load(files, ops.clone())).transpose()?;
        let consulted = pins.consultants.load(spec, &fetched.consulted, &ops)?;
        let plan = self.plan_memory(&ops, fetched, team.ranks())?;
        if team.is_leader() && (start.is_some() || !consulted.is_empty()) {
            tracing::info!("{plan}");
        }
        let start = start.map(|mut start| {
            start.model.pace = plan.pace;
            if spec.work.tunes_fully() { start.merged() } else { start }
        });
        let mut panel = team.patiently(|| consultants::probed_panel(spec, &stage.access))?;
        let own = pins.model.as_ref().zip(start.as_ref());
        team.patiently(|| pins.consultants.seat(&mut panel, (spec, inputs), &consulted, own))?;

        let Some((model, start)) = model.zip(start.as_ref()) else {
            let Work::Curate(curate) = &spec.work else {
                return Err(Reason::StorageDamaged.because("no model is pinned"));
            };
            let journal = stage.storage.join(&format!("journals/{}", pins.key(spec)));
            let job = reelproof_curate::Job { spec: curate, inputs, panel: &panel, journal };
            return reelproof_curate::curate(&job, team, tracker, |folder, tracker| {
                stage.publish(pins, folder, tracker)
            });
        };
        let rank = Rank { stage, pins, inputs, model, start, team };
        match &spec.work {
            Work::Sft(training) => rank.train(training, SftObjective(&start.model), tracker),
            Work::Orpo(orpo) => {
                rank.train(&orpo.training, OrpoObjective { model: &start.model, lambda: orpo.lambda }, tracker)
            }
            Work::Grpo(grpo) => {
                let rewarder = Rewarder { spec: grpo, prompts: &inputs.prompts, panel: &panel };
                let objective = rank.team.patiently(|| GrpoObjective::new(start, rewarder, spec.common.seed()))?;
                rank.train(&grpo.training, objective, tracker)
            }
            Work::Eval(eval) => rank.evaluate(eval, tracker),
            Work::Curate(_) => unreachable!("a data job has only consultants"),
        }
    }
}

impl Rank<'_> {
    fn train(self, training: &Training, objective: impl Objective, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage, pins, inputs, model, start, team } = self;
        let checkpoint = stage.spec.checkpoint.clone().unwrap_or_default();
        let place = stage.storage.join(&format!("checkpoints/{}", pins.key(stage.spec)));
        let checkpoints = Checkpoints { place, keep: checkpoint.keep() };
        let job = Job { inputs, start, work: &stage.spec.work, training, checkpoints, checkpoint };
        reelproof_train::train(&job, objective, team, tracker, |folder, tracker| {
            lineage::write(folder, stage.spec, pins, model)?;
            stage.publish(pins, folder, tracker)
        })
    }

    fn evaluate(self, eval: &Eval, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage, pins, inputs, model: (model, _), start, team } = self;
        let predictions = answer_all(inputs, start, eval, team, tracker)?;
        let protocol = Protocol {
            model: model.uri().0.clone(),
            model_id: model.id(),
            data: pins.data.iter().map(|pin| (pin.uri.0.clone(), pin.hash.clone())).collect(),
            video: inputs.common.video(),
            templates: pins.recipe(stage.spec)["templates"].take(),
            seed: inputs.common.seed(),
            arithmetic: start.model.ops().arithmetic(),
        };
        team.lead(|| {
            let (folder, total) = (tempfile::tempdir()?, predictions.len() as u64);
            tracker.report(total, total, write_report(folder.path(), eval, &protocol, &predictions)?, false);
            stage.publish(pins, folder.path(), tracker)
        })
    }
}
