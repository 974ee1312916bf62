//! What users read back.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use reelproof_spec::{Metrics, Progress, spec_type};

use crate::Timestamp;

pub const SUCCEEDED: &str = "Succeeded";
/// A condition that is there only while it holds.
#[derive(Clone, Copy)]
pub struct Warning {
    pub kind: &'static str,
    reason: &'static str,
}

pub const NO_LEARNING_SIGNAL: Warning = Warning { kind: "NoLearningSignal", reason: "EqualRewards" };
pub const STALLED: Warning = Warning { kind: "Stalled", reason: "Stalled" };
pub const REGRESSED: Warning = Warning { kind: "Regressed", reason: "Regressed" };
pub const WARNINGS: [Warning; 3] = [NO_LEARNING_SIGNAL, STALLED, REGRESSED];

spec_type! {
    #[derive(Default)]
    #[serde(default)]
    pub struct JobStatus {
        #[serde(flatten)]
        pub overview: Overview,
        #[serde(flatten)]
        pub results: Results,
        /// The operator's own record of the current attempt.
        pub attempt: AttemptRecord,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct RunStatus {
        #[serde(flatten)]
        pub overview: Overview,
        /// The phases that are under way, or the one that the run ended on.
        pub phase: Option<String>,
        /// Every phase, in the spec's order.
        pub phases: Vec<PhaseStatus>,
    }

    pub struct PhaseStatus {
        /// The phase's name.
        pub name: String,
        /// Pending, Running, Suspended, Succeeded or Failed.
        pub state: State,
        #[serde(flatten)]
        pub results: Results,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Overview {
        /// Pending, Running, Suspended, Succeeded or Failed.
        pub state: State,
        /// Succeeded and Failed, with the reason for the state; and NoLearningSignal, Stalled and Regressed while they
        /// hold. A schedule has Ready, Regressed, EvaluationFailed and Missed.
        pub conditions: Vec<Condition>,
        /// Progress as STEP/TOTAL, for display.
        pub steps: Option<String>,
        /// The main metric, for display.
        pub headline: Option<String>,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Results {
        /// How far the work has come.
        pub progress: Option<Progress>,
        /// The latest step's metrics, or an evaluation's scores.
        pub metrics: Metrics,
        /// Where the output is, once there is one.
        pub output: Option<String>,
        /// Whether the output was already in storage, so that no work was done.
        pub reused: bool,
        /// Where a training job's checkpoints are.
        pub checkpoints: Option<String>,
        /// The exact commit or checkpoint that was evaluated.
        pub model: Option<String>,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct AttemptRecord {
        /// Counts every pod, from 0.
        pub number: u32,
        /// Of the spec that the attempt is for.
        pub spec_hash: String,
        /// The stored list of inputs. Unset while they are being checked.
        pub pins: Option<String>,
        /// Attempts that failed since the last new step, against retries.
        pub failures: u32,
        /// Interruptions in a row that added no step.
        pub stalls: u32,
        /// The furthest step at the end of an attempt.
        pub furthest_step: u64,
        /// The attempt doesn't start before this time, in Unix seconds.
        pub not_before: i64,
        /// When the work began, or last went on from suspension, in Unix seconds.
        pub began: Option<i64>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub enum State {
    #[default]
    Pending,
    Running,
    Suspended,
    Succeeded,
    Failed,
}

impl State {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl JobStatus {
    pub fn as_phase(&self, name: &str) -> PhaseStatus {
        PhaseStatus { name: name.into(), state: self.overview.state, results: self.results.clone() }
    }
}

/// When a decision is made, and on which generation of the spec.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Timestamp,
    pub generation: Option<i64>,
}

/// The one number that says most about a job.
pub fn headline(metrics: &Metrics) -> Option<String> {
    let shown = |(name, digits): (&str, usize)| metrics.get(name).map(|value| format!("{name} {value:.digits$}"));
    [("score", 1), ("reward", 3), ("loss", 4), ("kept", 0)].into_iter().find_map(shown)
}

impl Overview {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// When it succeeded or failed, if it has.
    pub fn ended_at(&self) -> Option<Timestamp> {
        let ending = [SUCCEEDED, "Failed"]
            .into_iter()
            .filter_map(|kind| self.condition(kind))
            .find(|condition| condition.status == "True");
        ending.map(|condition| condition.last_transition_time.0)
    }

    /// The reason and the message for the state.
    pub fn explanation(&self) -> Option<(&str, &str)> {
        self.condition(SUCCEEDED).map(|condition| (condition.reason.as_str(), condition.message.as_str()))
    }

    pub fn set_state(&mut self, state: State, reason: &str, message: &str, moment: Moment) {
        self.state = state;
        self.set_condition(SUCCEEDED, state == State::Succeeded, reason, message, moment);
        self.set_condition("Failed", state == State::Failed, reason, message, moment);
    }

    pub(crate) fn show(&mut self, results: &Results) {
        self.steps = results.progress.map(|progress| format!("{}/{}", progress.step, progress.total));
        self.headline = headline(&results.metrics);
    }

    pub(crate) fn set_warning(&mut self, warning: Warning, message: Option<&str>, moment: Moment) {
        match message {
            Some(message) => self.set_condition(warning.kind, true, warning.reason, message, moment),
            None => self.conditions.retain(|condition| condition.type_ != warning.kind),
        }
    }

    /// The time changes only with the truth value, so an unchanged status compares equal and isn't written.
    pub(crate) fn set_condition(&mut self, kind: &str, holds: bool, reason: &str, message: &str, moment: Moment) {
        let status = if holds { "True" } else { "False" };
        let since = self.condition(kind).filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
        let whole_seconds = Timestamp::from_second(moment.now.as_second()).unwrap_or(moment.now);
        let condition = Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: moment.generation,
            last_transition_time: since.unwrap_or(Time(whole_seconds)),
        };
        match self.conditions.iter_mut().find(|old| old.type_ == kind) {
            Some(old) => *old = condition,
            None => self.conditions.push(condition),
        }
    }
}
