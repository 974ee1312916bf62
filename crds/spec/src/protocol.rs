//! What the operator tells a worker, and what it hears back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Failure, JobSpec, spec_type};

/// The environment variable that holds a pod's [`Order`].
pub const ORDER_VARIABLE: &str = "REELPROOF_ORDER";
/// Each Secret is a folder here, with a file a key.
pub const SECRETS_FOLDER: &str = "/var/run/secrets/reelproof";
/// A worker answers `GET /progress` here with its latest [`Report`], and `GET /metrics` for Prometheus.
pub const PROGRESS_PORT: u16 = 8080;

/// For a job on several nodes, this environment variable holds the HOST:PORT of its first pod.
pub const LEADER_VARIABLE: &str = "REELPROOF_LEADER";
pub const RENDEZVOUS_PORT: u16 = 29500;

pub type Metrics = BTreeMap<String, f64>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub spec: JobSpec,
    /// The stored list of inputs to work on. Without one, the order is to check the inputs and store that list.
    pub pins: Option<String>,
    pub owner: Option<Owner>,
}

/// On whose behalf a job uses storage. Clean-up spares what any owner's latest job refers to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// Such as NAMESPACE/RUN/PHASE.
    pub name: String,
    /// Tells it from one of that name elsewhere.
    pub id: String,
    /// Stored outputs that other phases of its run name.
    pub mentions: BTreeSet<String>,
}

impl Owner {
    pub fn new<'a>(name: String, id: String, jobs: impl IntoIterator<Item = &'a JobSpec>) -> Self {
        let mut mentions = BTreeSet::new();
        for job in jobs {
            job.clone().for_each_reference(|reference| {
                mentions.extend(
                    ["outputs/", "checkpoints/"]
                        .iter()
                        .find_map(|folder| reference.0.rfind(folder).map(|start| reference.0[start..].to_owned())),
                )
            });
        }
        Self { name, id, mentions }
    }
}

spec_type! {
    #[derive(Copy, Default)]
    pub struct Progress {
        /// Steps taken, questions answered, or rows curated.
        pub step: u64,
        /// How many there are in all.
        pub total: u64,
        /// An estimate from this attempt's pace.
        pub seconds_left: Option<u64>,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub progress: Progress,
    pub metrics: Metrics,
    /// Set while GRPO's groups have long had equal rewards.
    pub no_learning_signal: bool,
    /// Which scores of a series are significantly below their best.
    pub regression: Option<String>,
    /// What was evaluated: an exact commit or checkpoint.
    pub model: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Prepared {
        pins: String,
    },
    Finished {
        output: String,
    },
    /// There is an output, but no later phase may start.
    Rejected {
        output: String,
        failure: Failure,
    },
    Failed(Failure),
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub outcome: Outcome,
    pub report: Option<Report>,
    /// Where a training job keeps them.
    pub checkpoints: Option<String>,
}

impl Summary {
    /// A pod's containers share 12 KiB of termination messages, so this leaves room for injected ones.
    const MOST_BYTES: usize = 2048;

    pub fn new(outcome: Outcome, report: Option<Report>) -> Self {
        Self { outcome, report, checkpoints: None }
    }

    /// As JSON that fits a termination message. A long failure loses its middle, between its place and its remedy.
    pub fn to_message(&self) -> String {
        let mut summary = self.clone();
        loop {
            let message = crate::to_json(&summary).to_string();
            match &mut summary.outcome {
                _ if message.len() <= Self::MOST_BYTES => return message,
                Outcome::Failed(Failure { message, .. })
                | Outcome::Rejected { failure: Failure { message, .. }, .. }
                    if message.len() > 500 =>
                {
                    let (keep, length) = (message.len() / 3, message.len());
                    message.replace_range(
                        message.floor_char_boundary(keep)..message.ceil_char_boundary(length - keep),
                        " … ",
                    );
                }
                _ => match summary.report.as_mut().filter(|report| report.metrics.len() > 1) {
                    Some(Report { metrics, .. }) => {
                        // Single benchmarks' metrics go before the job's own, and the longest names first.
                        let detail = metrics.keys().max_by_key(|name| (name.contains('.'), name.len())).cloned();
                        metrics.remove(&detail.unwrap_or_default());
                    }
                    None => return message,
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_metrics_leave_the_score() {
        let names = (0..300).map(|index| format!("a{index}.cot")).chain(["score".into()]);
        let report = Report { metrics: names.map(|name| (name, 1.5)).collect(), ..Report::default() };
        let message = Summary::new(Outcome::Finished { output: "o".into() }, Some(report)).to_message();
        assert!(message.len() <= 2048 && message.contains("score"));
    }

    #[test]
    fn a_long_failure_keeps_its_place_and_remedy() {
        let failure = crate::Reason::InvalidData.because(format!("a.json line 3: {} fix it", "é\"".repeat(9000)));
        let message = Summary::new(Outcome::Failed(failure), None).to_message();
        let Outcome::Failed(failure) = serde_json::from_str::<Summary>(&message).unwrap().outcome else { panic!() };
        assert!(
            message.len() <= 2048
                && failure.message.starts_with("a.json line 3")
                && failure.message.ends_with("fix it")
        );
    }
}
