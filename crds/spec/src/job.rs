//! One job of any kind.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Checkpoint, Common, Consultant, Curate, CustomReward, Eval, Grpo, Orpo, Reference, Role, Seat, Source, Training,
    Video,
};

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
    Orpo(Orpo),
    Eval(Box<Eval>),
    Curate(Box<Curate>),
}

impl Work {
    /// The resource that runs this work alone.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sft(_) => "SFTJob",
            Self::Grpo(_) => "GRPOJob",
            Self::Orpo(_) => "ORPOJob",
            Self::Eval(_) => "EvalJob",
            Self::Curate(_) => "DataJob",
        }
    }

    pub fn training(&self) -> Option<&Training> {
        match self {
            Self::Sft(training) | Self::Orpo(Orpo { training, .. }) => Some(training),
            Self::Grpo(grpo) => Some(&grpo.training),
            Self::Eval(_) | Self::Curate(_) => None,
        }
    }

    pub fn training_mut(&mut self) -> Option<&mut Training> {
        match self {
            Self::Sft(training) | Self::Orpo(Orpo { training, .. }) => Some(training),
            Self::Grpo(grpo) => Some(&mut grpo.training),
            Self::Eval(_) | Self::Curate(_) => None,
        }
    }

    pub fn eval(&self) -> Option<&Eval> {
        if let Self::Eval(eval) = self { Some(eval) } else { None }
    }

    /// Of rows that turn out to be unusable.
    pub fn max_skipped_percent(&self) -> f64 {
        let of_training = self.training().and_then(|training| training.max_skipped_percent);
        of_training.or(self.eval().map(|eval| eval.max_skipped_percent)).unwrap_or(1.0)
    }

    pub fn tunes_fully(&self) -> bool {
        self.training().is_some_and(|training| training.tuning.full.is_some())
    }

    pub fn custom_rewards(&self) -> &[CustomReward] {
        if let Self::Grpo(grpo) = self { &grpo.rewards.custom } else { &[] }
    }

    pub fn sources(&self) -> Vec<Source> {
        self.clone().inputs_mut().0.into_iter().map(|source| source.clone()).collect()
    }

    /// The data sources, in order, and the consultants.
    pub fn inputs_mut(&mut self) -> (Vec<&mut Source>, Vec<Seat<'_>>) {
        let (training, seats) = match self {
            Self::Sft(training) | Self::Orpo(Orpo { training, .. }) => (training, Vec::new()),
            Self::Grpo(grpo) => (&mut grpo.training, grpo.rewards.seats()),
            Self::Eval(eval) => {
                let Eval { benchmarks, judge, .. } = &mut **eval;
                let seats = Vec::from_iter(judge.as_mut().map(|judge| (Role::Judge, Some(judge))));
                return (benchmarks.iter_mut().map(|benchmark| &mut benchmark.source).collect(), seats);
            }
            Self::Curate(curate) => return curate.inputs_mut(),
        };
        (training.data.iter_mut().map(|entry| &mut entry.source).collect(), seats)
    }
}

impl JobSpec {
    /// With the job's own model and frames in every role that has no settings.
    pub fn consultants(&self) -> Vec<(Role, Consultant)> {
        let own = |role: Role| {
            let video = self.common.video.clone().filter(|_| role.watches());
            Consultant { model: self.common.model.clone(), video, ..Consultant::default() }
        };
        let mut work = self.work.clone();
        work.inputs_mut()
            .1
            .into_iter()
            .map(|(role, set)| (role, set.map_or_else(|| own(role), |set| set.clone())))
            .collect()
    }

    /// A data job runs its model only in a consultant's role, and an evaluation of a server has none.
    pub fn runs_own_model(&self) -> bool {
        !matches!(self.work, Work::Curate(_)) && self.work.eval().is_none_or(|eval| eval.server.is_none())
    }

    pub fn watches_media(&self) -> bool {
        !matches!(self.work, Work::Curate(_)) || self.consultants().iter().any(|(role, _)| role.watches())
    }

    /// Every setting of frames that its own model is shown.
    pub fn videos(&self) -> Vec<Video> {
        let of_passes = |eval: &Eval| eval.passes(&self.common).into_iter().map(|pass| pass.video).collect();
        self.work.eval().map_or_else(|| vec![self.common.video()], of_passes)
    }

    /// Replaces each reference. Stops at the first that `change` refuses.
    pub fn change_references<E>(&mut self, mut change: impl FnMut(&mut Reference) -> Result<(), E>) -> Result<(), E> {
        if let Work::Eval(eval) = &mut self.work {
            let baseline = eval.baseline.iter_mut().flat_map(|it| it.model.iter_mut().chain(&mut it.report));
            baseline.chain(eval.promote.as_mut().map(|promote| &mut promote.to)).try_for_each(&mut change)?;
        }
        let (sources, seats) = self.work.inputs_mut();
        let data =
            sources.into_iter().flat_map(|source| std::iter::once(&mut source.uri).chain(&mut source.media_root));
        let storage = self.common.storage.as_mut().map(|storage| &mut storage.uri);
        let consulted = seats.into_iter().filter_map(|(_, consultant)| consultant?.model.as_mut());
        data.chain(storage).chain(&mut self.common.model).chain(consulted).try_for_each(change)
    }

    pub fn for_each_reference(&mut self, mut change: impl FnMut(&mut Reference)) {
        let Ok(()) = self.change_references(|reference| {
            change(reference);
            Ok::<_, std::convert::Infallible>(())
        });
    }

    /// The names of the Secrets that a worker reads.
    pub fn secrets(&self) -> BTreeSet<String> {
        let Self { common, work, .. } = self;
        let own =
            [common.storage.clone().and_then(|it| it.secret_ref), common.hub.clone().and_then(|it| it.secret_ref)];
        let all = own.into_iter().chain(work.sources().into_iter().map(|source| source.secret_ref));
        let all = all.chain(self.consultants().into_iter().map(|(_, consultant)| consultant.connection.secret_ref));
        let all = all.chain(work.custom_rewards().iter().map(|reward| reward.connection.secret_ref.clone()));
        let all = all.chain(work.eval().and_then(|eval| Some(eval.server.clone()?.connection.secret_ref)));
        let all = all.chain(work.eval().and_then(|eval| Some(eval.webhook.clone()?.secret_ref)));
        all.flatten().map(|secret| secret.name).collect()
    }
}
