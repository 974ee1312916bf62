//! The life of a run: each phase's job exists exactly while the phases that it names have succeeded.

use std::collections::BTreeMap;

use reelproof_spec::{JobSpec, Reference};

use crate::job::spec_hash;
use crate::status::WARNINGS;
use crate::{JobStatus, Moment, RunStatus, State};

/// A phase's job as it was last seen.
pub struct Child {
    pub spec: JobSpec,
    pub status: JobStatus,
}

pub struct RunDecision {
    pub status: RunStatus,
    /// The phases whose jobs are to be created or changed.
    pub apply: Vec<(String, JobSpec)>,
    pub delete: Vec<String>,
}

/// None until every phase that the job names, and every earlier evaluation that has thresholds, has succeeded.
fn with_outputs(job: &JobSpec, phases: &[(String, JobSpec)], earlier: &[(&str, JobStatus)]) -> Option<JobSpec> {
    let succeeded = |status: &JobStatus| status.overview.state == State::Succeeded;
    let is_gate = |job: &JobSpec| job.work.eval().is_some_and(|eval| !eval.thresholds.is_empty());
    if phases.iter().zip(earlier).any(|((_, job), (_, status))| is_gate(job) && !succeeded(status)) {
        return None;
    }
    let mut job = job.clone();
    let output = |phase: &str| {
        earlier.iter().find(|(name, status)| *name == phase && succeeded(status))?.1.results.output.clone()
    };
    let change = |reference: &mut Reference| {
        *reference =
            reference.phase().map_or(Some(reference.clone()), |phase| output(phase).map(Reference)).ok_or(())?;
        Ok::<_, ()>(())
    };
    job.change_references(change).ok().map(|()| job)
}

pub fn decide_run(
    phases: &[(String, JobSpec)],
    previous: &RunStatus,
    children: &BTreeMap<String, Child>,
    moment: Moment,
) -> RunDecision {
    let (mut statuses, mut ready, mut apply) = (Vec::new(), Vec::new(), Vec::new());
    for (name, job) in phases {
        let mut status = JobStatus::default();
        if let Some(job) = with_outputs(job, phases, &statuses) {
            let child = children.get(name);
            // A status that is about an older spec says nothing about this one.
            if let Some(child) = child.filter(|child| child.status.attempt.spec_hash == spec_hash(&job)) {
                status = child.status.clone();
            }
            if child.is_none_or(|child| child.spec != job) {
                apply.push((name.clone(), job));
            }
            ready.push(name.as_str());
        }
        statuses.push((name.as_str(), status));
    }
    let delete = children.keys().filter(|name| !ready.contains(&name.as_str())).cloned().collect();
    RunDecision { status: summarise(previous, &statuses, &ready, moment), apply, delete }
}

fn summarise(previous: &RunStatus, all: &[(&str, JobStatus)], ready: &[&str], moment: Moment) -> RunStatus {
    let in_state =
        |state: State| all.iter().filter(move |(name, job)| job.overview.state == state && ready.contains(name));
    // A failure ends the run only when the phases that don't depend on it have ended too.
    let leading = [State::Running, State::Pending, State::Suspended, State::Failed]
        .into_iter()
        .find_map(|state| in_state(state).next());
    let mut overview = previous.overview.clone();
    let shown = match leading {
        Some((name, job)) => {
            let begun = all.iter().any(|(_, job)| job.overview.state.has_ended());
            let state = if job.overview.state == State::Pending && begun { State::Running } else { job.overview.state };
            let (reason, message) = job.overview.explanation().unwrap_or(("Preparing", "checking the inputs"));
            overview.set_state(state, reason, &format!("phase {name}: {message}"), moment);
            leading
        }
        None => {
            overview.set_state(State::Succeeded, "Finished", "every phase has succeeded", moment);
            all.last()
        }
    };
    shown.into_iter().for_each(|(_, job)| overview.show(&job.results));
    for warning in WARNINGS {
        let raised = |(name, job): &(&str, JobStatus)| {
            Some(format!("phase {name}: {}", job.overview.condition(warning.kind)?.message))
        };
        overview.set_warning(warning, all.iter().find_map(raised).as_deref(), moment);
    }

    let running: Vec<_> = in_state(State::Running).map(|(name, _)| *name).collect();
    let phase = if running.is_empty() { shown.map(|(name, _)| (*name).to_owned()) } else { Some(running.join(",")) };
    RunStatus { overview, phase, phases: all.iter().map(|(name, job)| job.as_phase(name)).collect() }
}
