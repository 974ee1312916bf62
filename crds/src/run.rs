//! The life of a run: each phase's job exists exactly while the phases that it names have succeeded.

use std::collections::{BTreeMap, BTreeSet};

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

/// The phases that one waits for: those that it names, and every earlier evaluation that has thresholds.
pub fn awaited(phases: &[(String, JobSpec)], index: usize) -> BTreeSet<String> {
    let is_gate = |job: &JobSpec| job.work.eval().is_some_and(|eval| !eval.thresholds.is_empty());
    let mut names: BTreeSet<_> =
        phases[..index].iter().filter(|(_, job)| is_gate(job)).map(|(name, _)| name.clone()).collect();
    phases[index].1.clone().for_each_reference(|reference| names.extend(reference.phase().map(String::from)));
    names
}

/// The job of the phase after the `earlier` ones, once all that it waits for have succeeded.
fn with_outputs(phases: &[(String, JobSpec)], earlier: &[(&str, JobStatus)]) -> Option<JobSpec> {
    let output = |phase: String| {
        let (_, status) =
            earlier.iter().find(|(name, status)| *name == phase && status.overview.state == State::Succeeded)?;
        Some((phase, status.results.output.clone()?))
    };
    let outputs: BTreeMap<_, _> = awaited(phases, earlier.len()).into_iter().map(output).collect::<Option<_>>()?;
    let mut job = phases[earlier.len()].1.clone();
    job.for_each_reference(|reference| {
        if let Some(output) = reference.phase().and_then(|phase| outputs.get(phase)) {
            *reference = Reference(output.clone());
        }
    });
    Some(job)
}

pub fn decide_run(
    phases: &[(String, JobSpec)],
    previous: &RunStatus,
    children: &BTreeMap<String, Child>,
    moment: Moment,
) -> RunDecision {
    let (mut statuses, mut ready, mut apply) = (Vec::new(), Vec::new(), Vec::new());
    for (name, _) in phases {
        let mut status = JobStatus::default();
        if let Some(job) = with_outputs(phases, &statuses) {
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
