//! One rank's part in a job: it opens the models on its device, and hands them to the code for the job's kind.

use std::sync::OnceLock;

use reelproof_consult::Rewarder;

use reelproof_feed::{Inputs, Loaded, ModelFiles, Tracker, model_failure};
use reelproof_model::{Architecture, Hardware, Ops, gpu};
use reelproof_scoring::Prompts;
use reelproof_spec::{Reason, Result, Summary, Training, Work};
use reelproof_store::{Cache, Checkpoints};
use reelproof_team::Team;
use reelproof_train::{GrpoObjective, Job, Objective, OrpoObjective, Saving, SftObjective};

use crate::data::Data;
use crate::memory::{Capacity, MemoryPlan, Models};
use crate::pins::Pins;
use crate::ranks::Placement;
use crate::stages::Stage;
use crate::{ModelPin, consultants, evaluation, lineage};

/// What the ranks of one process share.
pub struct Shared<'a> {
    pub stage: Stage<'a>,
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

/// Of a training job.
struct Rank<'a> {
    stage: &'a Stage<'a>,
    pins: &'a Pins,
    inputs: &'a Inputs,
    model: (&'a ModelPin, &'a ModelFiles),
    start: &'a Loaded,
    team: &'a mut Team,
    saves_in_memory: bool,
}

impl Shared<'_> {
    fn fetch(&self) -> Result<Fetched> {
        let Stage { spec, access, .. } = &self.stage;
        let Data { examples, held_out, roots } = Data::read(access, spec, &self.pins.data)?;
        let (storage, prompts) = (self.stage.mirrors(), Prompts::new(spec.common.templates.as_ref())?);
        let model = self.pins.model.as_ref().map(|pin| pin.fetch_through(access, storage, &[])).transpose()?;
        Ok(Fetched {
            inputs: Inputs {
                common: spec.common.clone(),
                prompts,
                examples,
                held_out,
                roots,
                cache: self.cache.clone(),
            },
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
        let (stage, spec, pins) = (&self.stage, self.stage.spec, self.pins);
        let key = pins.key(spec);
        // An earlier attempt may have finished without being heard.
        if let Some(summary) = team.lead(|| stage.finished_output(&key))? {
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

        if let Work::Eval(eval) = &spec.work {
            return evaluation::sit(stage, pins, (eval, inputs, &panel), start.as_ref(), team, tracker);
        }
        let Some((model, start)) = model.zip(start.as_ref()) else {
            let Work::Curate(curate) = &spec.work else {
                return Err(Reason::StorageDamaged.because("no model is pinned"));
            };
            let journal = stage.storage.join(&format!("journals/{key}"));
            let job = reelproof_curate::Job { spec: curate, inputs, panel: &panel, journal };
            return reelproof_curate::curate(&job, team, tracker, |folder, tracker| {
                stage.publish(&key, folder, tracker.latest.as_ref())
            });
        };
        let saves_in_memory =
            plan.has_room_to_save(Capacity::of_host(&spec.common, stage.in_pod()), self.placement.gpus.max(1));
        let rank = Rank { stage, pins, inputs, model, start, team, saves_in_memory };
        match &spec.work {
            Work::Sft(training) => rank.train(training, SftObjective::new(&start.model), tracker),
            Work::Orpo(orpo) => {
                rank.train(&orpo.training, OrpoObjective { model: &start.model, lambda: orpo.lambda }, tracker)
            }
            Work::Grpo(grpo) => {
                let rewarder = Rewarder { spec: grpo, prompts: &inputs.prompts, panel: &panel };
                let objective = rank.team.patiently(|| GrpoObjective::new(start, rewarder, spec.common.seed()))?;
                rank.train(&grpo.training, objective, tracker)
            }
            Work::Eval(_) | Work::Curate(_) => unreachable!("only training is left"),
        }
    }
}

impl Rank<'_> {
    fn train(self, training: &Training, objective: impl Objective, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage, pins, inputs, model, start, team, saves_in_memory: in_memory } = self;
        let settings = stage.spec.checkpoint.clone().unwrap_or_default();
        let checkpoints = Checkpoints { place: stage.checkpoints(pins), keep: settings.keep() };
        let saving =
            Saving { checkpoints, settings, in_memory, grace: stage.in_pod().then(|| stage.spec.common.grace()) };
        let job = Job { inputs, start, work: &stage.spec.work, training, saving };
        reelproof_train::train(&job, objective, team, tracker, |folder, tracker| {
            lineage::write(folder, model.1, lineage::Job::new(stage.spec, pins, model.0))?;
            stage.publish(&pins.key(stage.spec), folder, tracker.latest.as_ref())
        })
    }
}
