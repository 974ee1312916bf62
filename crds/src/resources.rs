//! The resources' specs.

use kube::CustomResource;
use reelproof_spec::{
    Checkpoint, Common, Curate, Eval, Grpo, JobSpec, Orpo, Promote, Training, Webhook, Work, spec_type, to_json,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{JobStatus, RunStatus, ScheduleStatus, Timing};

pub const GROUP: &str = "reelproof.io";
pub const VERSION: &str = "v1alpha1";
pub const MOST_PHASES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    pub plural: &'static str,
}

pub const RUN_KIND: Kind = Kind { name: "TrainingRun", plural: "trainingruns" };
pub const SCHEDULE_KIND: Kind = Kind { name: "EvalSchedule", plural: "evalschedules" };
pub const EVAL_KIND: Kind = Kind { name: "EvalJob", plural: "evaljobs" };
pub const JOB_KINDS: [Kind; 5] = [
    Kind { name: "SFTJob", plural: "sftjobs" },
    Kind { name: "GRPOJob", plural: "grpojobs" },
    Kind { name: "ORPOJob", plural: "orpojobs" },
    EVAL_KIND,
    Kind { name: "DataJob", plural: "datajobs" },
];

/// Phases that train and evaluate a model. Its other fields are defaults, which a phase may override.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "reelproof.io", version = "v1alpha1", kind = "TrainingRun", namespaced, status = "RunStatus")]
#[kube(doc = "A graph of phases that train and evaluate a video-language model.")]
pub struct RunSpec {
    #[serde(flatten)]
    pub common: Common,
    /// When training phases save their state.
    pub checkpoint: Option<Checkpoint>,
    /// A phase starts once the earlier phases that it names with phase:// have succeeded.
    #[schemars(length(min = 1, max = MOST_PHASES))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub phases: Vec<Phase>,
}

spec_type! {
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "[has(self.sft), has(self.grpo), has(self.orpo), has(self.eval), has(self.curate)].exists_one(named, named)",
            "message": "set exactly one of sft, grpo, orpo, eval and curate",
        },
        {"rule": "!has(self.ttlSecondsAfterFinished)", "message": "only a whole run can expire; move ttlSecondsAfterFinished to it"},
        {"rule": "!((has(self.eval) || has(self.curate)) && has(self.checkpoint))", "message": "only training has checkpoints; remove checkpoint"},
    ]))]
    pub struct Phase {
        /// Unique in the run: lower-case letters, digits and hyphens.
        #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
        pub name: String,
        #[serde(flatten)]
        pub common: Common,
        /// When this phase saves its state.
        pub checkpoint: Option<Checkpoint>,
        /// Supervised fine-tuning.
        pub sft: Option<Training>,
        /// Reinforcement learning with GRPO.
        pub grpo: Option<Box<Grpo>>,
        /// Preference training with ORPO.
        pub orpo: Option<Orpo>,
        /// Evaluation.
        pub eval: Option<Box<Eval>>,
        /// One step that makes training data.
        pub curate: Option<Box<Curate>>,
    }
}

/// What to fine-tune, and on what.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "reelproof.io", version = "v1alpha1", kind = "SFTJob", namespaced, status = "JobStatus")]
#[kube(doc = "Supervised fine-tuning of a video-language model.")]
pub struct SftSpec {
    #[serde(flatten)]
    common: Common,
    /// When training saves its state.
    checkpoint: Option<Checkpoint>,
    #[serde(flatten)]
    sft: Training,
}

/// What to train, on what, and with which rewards.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "reelproof.io", version = "v1alpha1", kind = "GRPOJob", namespaced, status = "JobStatus")]
#[kube(doc = "Reinforcement learning of a video-language model with GRPO.")]
pub struct GrpoSpec {
    #[serde(flatten)]
    common: Common,
    /// When training saves its state.
    checkpoint: Option<Checkpoint>,
    #[serde(flatten)]
    grpo: Box<Grpo>,
}

/// What to train, and on which preferences.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "reelproof.io", version = "v1alpha1", kind = "ORPOJob", namespaced, status = "JobStatus")]
#[kube(doc = "Preference training of a video-language model with ORPO, as for a Factual-Aware Evaluator.")]
pub struct OrpoSpec {
    #[serde(flatten)]
    common: Common,
    /// When training saves its state.
    checkpoint: Option<Checkpoint>,
    #[serde(flatten)]
    orpo: Orpo,
}

/// What to read, and what to make of it.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "reelproof.io", version = "v1alpha1", kind = "DataJob", namespaced, status = "JobStatus")]
#[kube(doc = "One step that makes training data.")]
pub struct DataSpec {
    #[serde(flatten)]
    common: Common,
    #[serde(flatten)]
    curate: Box<Curate>,
}

/// What to evaluate, and on what.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "reelproof.io", version = "v1alpha1", kind = "EvalJob", namespaced, status = "JobStatus")]
#[kube(doc = "Evaluation of a video-language model.")]
pub struct EvalSpec {
    #[serde(flatten)]
    common: Common,
    #[serde(flatten)]
    eval: Box<Eval>,
}

/// What to evaluate, and when.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "reelproof.io", version = "v1alpha1", kind = "EvalSchedule", namespaced, status = "ScheduleStatus")]
#[kube(doc = "Creates an EvalJob on a cron schedule, and raises Regressed when a score falls below its best.")]
pub struct ScheduleSpec {
    #[serde(flatten)]
    pub timing: Timing,
    /// Exports the best model so far.
    promote: Option<Promote>,
    /// Is called when a score regresses.
    webhook: Option<Webhook>,
    /// The spec of each EvalJob. Its references are looked up anew each time.
    template: EvalSpec,
}

impl ScheduleSpec {
    pub(crate) fn job(self) -> JobSpec {
        let EvalSpec { common, mut eval } = self.template;
        (eval.promote, eval.webhook) = (self.promote.or(eval.promote), self.webhook.or(eval.webhook));
        JobSpec { common, checkpoint: None, work: Work::Eval(eval) }
    }
}

impl Kind {
    pub fn of(work: &Work) -> Self {
        JOB_KINDS.into_iter().find(|kind| kind.name == work.kind()).expect("every kind of work has a resource")
    }

    pub(crate) fn read_job(self, spec: &Value) -> Result<JobSpec, serde_json::Error> {
        Ok(match self.name {
            "SFTJob" => {
                let SftSpec { common, checkpoint, sft } = Deserialize::deserialize(spec)?;
                JobSpec { common, checkpoint, work: Work::Sft(sft) }
            }
            "GRPOJob" => {
                let GrpoSpec { common, checkpoint, grpo } = Deserialize::deserialize(spec)?;
                JobSpec { common, checkpoint, work: Work::Grpo(grpo) }
            }
            "ORPOJob" => {
                let OrpoSpec { common, checkpoint, orpo } = Deserialize::deserialize(spec)?;
                JobSpec { common, checkpoint, work: Work::Orpo(orpo) }
            }
            "DataJob" => {
                let DataSpec { common, curate } = Deserialize::deserialize(spec)?;
                JobSpec { common, checkpoint: None, work: Work::Curate(curate) }
            }
            _ => {
                let EvalSpec { common, eval } = Deserialize::deserialize(spec)?;
                JobSpec { common, checkpoint: None, work: Work::Eval(eval) }
            }
        })
    }

    /// The `spec` of the resource that runs `job`.
    pub fn spec_of(job: &JobSpec) -> Value {
        let JobSpec { common, checkpoint, work } = job.clone();
        match work {
            Work::Sft(sft) => to_json(&SftSpec { common, checkpoint, sft }),
            Work::Grpo(grpo) => to_json(&GrpoSpec { common, checkpoint, grpo }),
            Work::Orpo(orpo) => to_json(&OrpoSpec { common, checkpoint, orpo }),
            Work::Eval(eval) => to_json(&EvalSpec { common, eval }),
            Work::Curate(curate) => to_json(&DataSpec { common, curate }),
        }
    }
}

impl RunSpec {
    /// Each phase's name and job, with the run's defaults filled in. `phase://` references are left as they are.
    pub(crate) fn jobs(&self) -> Result<Vec<(String, JobSpec)>, serde_json::Error> {
        let job = |phase: &Phase| {
            let Phase { name, sft, grpo, orpo, eval, curate, .. } = phase.clone();
            let work = sft.map(Work::Sft).or(grpo.map(Work::Grpo)).or(orpo.map(Work::Orpo));
            let work = work.or(eval.map(Work::Eval)).or(curate.map(Work::Curate));
            let work = work.ok_or_else(|| serde::de::Error::custom(format!("the phase {name} has no work")))?;
            let merged = with_defaults(to_json(phase), to_json(self));
            let mut common = Common::deserialize(&merged)?;
            // No phase may opt out of its run's suspension.
            common.suspend = (self.common.suspended() || phase.common.suspended()).then_some(true);
            common.ttl_seconds_after_finished = None;
            let checkpoint = Option::deserialize(&merged["checkpoint"])?.filter(|_| work.training().is_some());
            Ok((name, JobSpec { common, checkpoint, work }))
        };
        self.phases.iter().map(job).collect()
    }
}

/// Groups of settings merge field by field. `storage` and `hub` don't: a Secret belongs with its own endpoint.
fn with_defaults(phase: Value, mut run: Value) -> Value {
    for (name, value) in phase.as_object().into_iter().flatten() {
        match (&mut run[name], value) {
            (Value::Object(defaults), Value::Object(own)) if name != "storage" && name != "hub" => {
                defaults.extend(own.clone())
            }
            (slot, own) => *slot = own.clone(),
        }
    }
    run
}
