//! One job of any kind.

use serde::{Deserialize, Serialize};

use crate::{Checkpoint, Common, Eval, Grpo, Judge, Reference, SecretRef, Source, Training};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub common: Common,
    pub checkpoint: Option<Checkpoint>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    Sft(Training),
    Grpo(Box<Grpo>),
    Eval(Eval),
}

impl Work {
    /// The resource that runs this work alone.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sft(_) => "SFTJob",
            Self::Grpo(_) => "GRPOJob",
            Self::Eval(_) => "EvalJob",
        }
    }

    pub fn training(&self) -> Option<&Training> {
        match self {
            Self::Sft(training) => Some(training),
            Self::Grpo(grpo) => Some(&grpo.training),
            Self::Eval(_) => None,
        }
    }

    pub fn training_mut(&mut self) -> Option<&mut Training> {
        match self {
            Self::Sft(training) => Some(training),
            Self::Grpo(grpo) => Some(&mut grpo.training),
            Self::Eval(_) => None,
        }
    }

    pub fn judge(&self) -> Option<&Judge> {
        let Self::Grpo(grpo) = self else { return None };
        Some(&grpo.rewards.visual_evidence.as_ref()?.judge)
    }

    pub fn sources(&self) -> Vec<Source> {
        self.clone().inputs_mut().0.into_iter().map(|source| source.clone()).collect()
    }

    /// The data sources, in order, and the judge.
    pub fn inputs_mut(&mut self) -> (Vec<&mut Source>, Option<&mut Judge>) {
        let (training, judge) = match self {
            Self::Sft(training) => (training, None),
            Self::Grpo(grpo) => {
                (&mut grpo.training, grpo.rewards.visual_evidence.as_mut().map(|reward| &mut reward.judge))
            }
            Self::Eval(eval) => {
                return (eval.benchmarks.iter_mut().map(|benchmark| &mut benchmark.source).collect(), None);
            }
        };
        (training.data.iter_mut().map(|entry| &mut entry.source).collect(), judge)
    }
}

impl JobSpec {
    pub fn references_mut(&mut self) -> Vec<&mut Reference> {
        let (sources, judge) = self.work.inputs_mut();
        let data =
            sources.into_iter().flat_map(|source| std::iter::once(&mut source.uri).chain(&mut source.media_root));
        let storage = self.common.storage.as_mut().map(|storage| &mut storage.uri);
        data.chain(storage).chain(&mut self.common.model).chain(judge.and_then(|judge| judge.model.as_mut())).collect()
    }

    /// The names of the Secrets that a worker reads.
    pub fn secrets(&self) -> std::collections::BTreeSet<String> {
        let storage = self.common.storage.as_ref().map(|storage| &storage.secret_ref);
        let hub = self.common.hub.as_ref().map(|hub| &hub.secret_ref);
        let sources = self.work.sources();
        let all = [storage, hub, self.work.judge().map(|judge| &judge.secret_ref)].into_iter().flatten();
        let all = all.chain(sources.iter().map(|source| &source.secret_ref));
        all.flatten().map(|SecretRef { name }| name.clone()).collect()
    }
}
