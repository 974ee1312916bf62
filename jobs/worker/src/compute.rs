//! One rank's part in a job: it opens the models on its device, and hands them to the code for the job's kind.

use std::sync::OnceLock;

use reelproof_eval::{Protocol, answer_all, write_report};
use reelproof_feed::{Inputs, Loaded, ModelFiles, ModelJudge, Tracker, model_failure};
use reelproof_model::{Hardware, Ops, gpu};
use reelproof_scoring::Judge;
use reelproof_spec::{Eval, Result, Summary, Training, Work};
use reelproof_store::{Cache, Checkpoints};
use reelproof_team::Team;
use reelproof_train::{GrpoObjective, Job, Objective, SftObjective};

use crate::memory::{Capacity, MemoryPlan, Models};
use crate::pins::Pins;
use crate::ranks::Placement;
use crate::stages::Stage;
use crate::{ModelPin, lineage};

/// What the ranks of one process share.
pub struct Shared<'a> {
    pub stage: &'a Stage<'a>,
    pub pins: &'a Pins,
    pub placement: &'a Placement,
    pub cache: &'a Cache,
    /// The inputs, and the judge's files.
    pub fetched: OnceLock<Result<(Inputs, Option<ModelFiles>)>>,
}

struct Rank<'a> {
    stage: &'a Stage<'a>,
    pins: &'a Pins,
    inputs: &'a Inputs,
    start: &'a Loaded,
    team: &'a mut Team,
}

impl Shared<'_> {
    fn fetch(&self) -> Result<(Inputs, Option<ModelFiles>)> {
        let (Stage { spec, access, storage, .. }, mut examples) = (self.stage, Vec::new());
        for (entry, (pin, source)) in self.pins.data.iter().zip(spec.work.sources()).enumerate() {
            examples.extend(pin.read(access, &source, spec.common.seed(), entry)?);
        }
        let fetch = |pin: &ModelPin| pin.fetch_through(access, self.stage.in_pod().then_some(storage));
        let inputs = Inputs {
            common: spec.common.clone(),
            model: fetch(&self.pins.model)?,
            examples,
            cache: self.cache.clone(),
        };
        Ok((inputs, self.pins.judge.as_ref().map(fetch).transpose()?))
    }

    fn plan_memory(&self, ops: &Ops, start: &Loaded, judge: Option<&Loaded>, ranks: usize) -> Result<MemoryPlan> {
        let (hardware, capacity) = match ops.device().is_cuda() {
            true => {
                (Hardware::gpu(ops.precision()), Capacity::Gpu(gpu::free_memory(ops.device()).map_err(model_failure)?))
            }
            false => {
                (Hardware::this_cpu(ops.precision()), Capacity::of_host(&self.stage.spec.common, self.stage.in_pod()))
            }
        };
        let models = Models {
            trained: &start.model.architecture,
            starting_rank: start.adapter.as_ref().map_or(0, |adapter| adapter.rank),
            judge: judge.map(|judge| &judge.model.architecture),
        };
        let plan = MemoryPlan::new(&self.stage.spec.work, &models, self.pins.sizes, ranks, hardware, capacity);
        plan.check().map(|()| plan)
    }

    pub fn run(&self, own_rank: usize, team: &mut Team, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage, pins, .. } = *self;
        // An earlier attempt may have finished without being heard.
        if let Some(summary) = team.lead(|| stage.finished_output(pins))? {
            return Ok(summary);
        }
        let ops = team.patiently(|| self.placement.ops(own_rank, &stage.spec.common))?;
        team.use_device(ops.device())?;
        let (inputs, judge) =
            team.patiently(|| self.fetched.get_or_init(|| self.fetch()).as_ref().map_err(Clone::clone))?;
        let mut start = pins.model.load(&inputs.model, ops.clone())?;
        let judge = pins.judge.iter().zip(judge).map(|(pin, files)| pin.load(files, ops.clone())).next().transpose()?;
        let plan = self.plan_memory(&ops, &start, judge.as_ref(), team.ranks())?;
        if team.is_leader() {
            tracing::info!("{plan}");
        }
        start.model.pace = plan.pace;
        if stage.spec.work.training().is_some_and(|training| training.tuning.full.is_some()) {
            start = start.merged();
        }

        let rank = Rank { stage, pins, inputs, start: &start, team };
        match &stage.spec.work {
            Work::Sft(training) => rank.train(training, SftObjective::new(&start.model, training), tracker),
            Work::Grpo(grpo) => {
                let judge: Option<Box<dyn Judge>> = match judge {
                    Some(judge) => Some(Box::new(ModelJudge(judge))),
                    None => stage.endpoint_judge()?.map(|judge| Box::new(judge) as _),
                };
                let objective =
                    rank.team.patiently(|| GrpoObjective::new(&start, grpo, inputs.common.seed(), judge.as_deref()))?;
                rank.train(&grpo.training, objective, tracker)
            }
            Work::Eval(eval) => rank.evaluate(eval, tracker),
        }
    }
}

impl Rank<'_> {
    fn train(self, training: &Training, objective: impl Objective, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage, pins, inputs, start, team } = self;
        let checkpoint = stage.spec.checkpoint.clone().unwrap_or_default();
        let place = stage.storage.join(&format!("checkpoints/{}", pins.key(stage.spec)));
        let job =
            Job { inputs, start, training, checkpoints: Checkpoints { place, keep: checkpoint.keep() }, checkpoint };
        reelproof_train::train(&job, objective, team, tracker, |folder, tracker| {
            lineage::write(folder, stage.spec, pins, &inputs.model)?;
            stage.publish(pins, folder, tracker)
        })
    }

    fn evaluate(self, eval: &Eval, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage, pins, inputs, start, team } = self;
        let predictions = answer_all(inputs, start, eval, team, tracker)?;
        let protocol = Protocol {
            model: pins.model.uri().0.clone(),
            model_id: pins.model.id(),
            data: pins.data.iter().map(|pin| (pin.uri.0.clone(), pin.hash.clone())).collect(),
            video: inputs.common.video.clone().unwrap_or_default().explicit(),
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
