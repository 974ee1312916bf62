//! `run://` references, which are looked up in a run's status each time that a job checks its inputs.

use std::collections::{BTreeMap, BTreeSet};

use reelproof_spec::{JobSpec, Reason, Reference, Result, Which, excerpt};

use crate::{RunStatus, State};

struct Named {
    run: String,
    phase: String,
    checkpoint: Option<Which>,
}

fn parse(reference: &Reference) -> Result<Option<Named>> {
    let (place, checkpoint) = reference.split_checkpoint()?;
    let Some(rest) = place.0.strip_prefix("run://") else { return Ok(None) };
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
    };
    match rest.split_once('/') {
        Some((run, phase)) if is_name(run) && is_name(phase) => {
            Ok(Some(Named { run: run.into(), phase: phase.into(), checkpoint }))
        }
        _ => Err(Reason::InvalidSpec.because(format!(
            "{} is not valid; write run://RUN/PHASE, with ?checkpoint=latest, best or a step if need be",
            excerpt(&reference.0)
        ))),
    }
}

/// The runs that a job names.
pub fn named_runs(job: &JobSpec) -> Result<BTreeSet<String>> {
    let mut runs = BTreeSet::new();
    job.clone()
        .change_references(|reference| parse(reference).map(|named| runs.extend(named.map(|named| named.run))))?;
    Ok(runs)
}

/// The job with locations in place of its `run://` references. Fails with what it has to wait for.
pub fn with_runs(job: &JobSpec, runs: &BTreeMap<String, RunStatus>) -> Result<JobSpec, String> {
    let mut job = job.clone();
    job.change_references(|reference| {
        let Ok(Some(Named { run, phase, checkpoint })) = parse(reference) else { return Ok(()) };
        let status = runs
            .get(&run)
            .ok_or(format!("{reference}: there is no TrainingRun {run}; run it first, or correct the name"))?;
        let found = status.phases.iter().find(|found| found.name == phase);
        let found = found.ok_or(format!("{reference}: {run} has no phase {phase}; correct the name"))?;
        *reference = match (checkpoint, &found.results.checkpoints, &found.results.output) {
            (Some(which), Some(checkpoints), _) => Reference::at_checkpoint(checkpoints, which),
            (Some(_), None, Some(_)) => {
                return Err(format!("{reference}: only training has checkpoints; remove ?checkpoint"));
            }
            (None, _, Some(output)) if found.state == State::Succeeded => output.as_str().into(),
            _ => return Err(format!("{reference}: that phase is {:?}, and has nothing to read yet", found.state)),
        };
        Ok(())
    })?;
    Ok(job)
}
