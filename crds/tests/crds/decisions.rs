use std::collections::BTreeMap;

use reelproof_crds::{
    Attempt, AttemptState, Child, JobDecision, JobStatus, Moment, RunStatus, State, Timestamp, decide_job, decide_run,
};
use reelproof_spec::{JobSpec, Outcome, Progress, Reason, Report, Summary};

use crate::phases;

fn at(second: i64) -> Moment {
    Moment { now: Timestamp::from_second(second).unwrap(), generation: Some(1) }
}

struct Job {
    spec: JobSpec,
    status: JobStatus,
}

impl Job {
    fn of(spec: JobSpec) -> Self {
        Self { status: decide_job(&spec, &JobStatus::default(), &[], at(0)).status, spec }
    }

    fn prepared() -> Self {
        let mut job =
            Self::of(phases("model: m, retries: 2, phases: [{name: a, sft: {data: [{uri: d}]}}]").remove(0).1);
        assert_eq!(job.end(Outcome::Prepared { pins: "p".into() }, 0).start.unwrap().pins.as_deref(), Some("p"));
        job
    }

    fn see(&mut self, attempts: &[(u32, AttemptState)], second: i64) -> JobDecision {
        let attempts: Vec<_> = attempts.iter().cloned().map(|(number, state)| Attempt { number, state }).collect();
        let decision = decide_job(&self.spec, &self.status, &attempts, at(second));
        assert_eq!(
            decide_job(&self.spec, &decision.status, &attempts, at(second + 1)).status,
            decision.status,
            "no news, no write"
        );
        self.status = decision.status.clone();
        decision
    }

    fn end(&mut self, outcome: Outcome, step: u64) -> JobDecision {
        let report = Some(Report { progress: Progress { step, total: 99, seconds_left: None }, ..Report::default() });
        self.see(&[(self.status.attempt.number, AttemptState::Ended(Some(Summary::new(outcome, report))))], 0)
    }

    fn fail(&mut self, reason: Reason, step: u64) -> JobDecision {
        self.end(Outcome::Failed(reason.because("the cause")), step)
    }

    fn state(&self) -> (State, &str) {
        (self.status.overview.state, self.status.overview.explanation().unwrap().0)
    }
}

#[test]
fn bad_input_is_never_retried() {
    let mut job = Job::prepared();
    assert!(job.fail(Reason::InvalidData, 0).start.is_none());
    assert_eq!(job.state(), (State::Failed, "InvalidData"));
}

#[test]
fn a_crash_is_retried_after_a_growing_wait() {
    let mut job = Job::prepared();
    for wait in [5, 10] {
        assert!(job.fail(Reason::WorkerCrashed, 0).start.is_none());
        assert!(job.see(&[], wait - 1).start.is_none() && job.see(&[], wait).start.is_some());
    }
    job.fail(Reason::WorkerCrashed, 0);
    assert_eq!(job.state(), (State::Failed, "WorkerCrashed"));
}

#[test]
fn interruptions_use_no_retries_unless_they_bring_no_progress() {
    let mut job = Job::prepared();
    assert!((1..50).all(|step| job.fail(Reason::Interrupted, step).start.is_some()));
    (0..19).for_each(|_| drop(job.fail(Reason::Interrupted, 49)));
    assert_eq!((job.state().0, job.status.attempt.failures), (State::Pending, 0));
    job.fail(Reason::Interrupted, 49);
    assert_eq!(job.state(), (State::Failed, "NoProgress"));
}

#[test]
fn only_crashes_with_no_step_between_them_add_up() {
    let mut job = Job::prepared();
    (1..10).for_each(|step| drop(job.fail(Reason::WorkerCrashed, step)));
    job.fail(Reason::WorkerCrashed, 9);
    assert_eq!(job.state(), (State::Pending, "Retrying"));
    job.fail(Reason::WorkerCrashed, 9);
    assert_eq!(job.state(), (State::Failed, "WorkerCrashed"));
}

#[test]
fn an_outage_of_the_store_uses_no_retries() {
    let mut job = Job::prepared();
    (0..10).for_each(|_| drop(job.fail(Reason::StoreUnreachable, 0)));
    assert_eq!((job.state(), job.status.attempt.failures), ((State::Pending, "StoreUnreachable"), 0));
}

#[test]
fn the_deadline_counts_from_the_start_of_the_work() {
    let manifest = "model: m, pod: {activeDeadlineSeconds: 60}, phases: [{name: a, sft: {data: [{uri: d}]}}]";
    let (mut job, running) = (Job::of(phases(manifest).remove(0).1), [(1, AttemptState::Running(None))]);
    job.end(Outcome::Prepared { pins: "p".into() }, 0);
    job.see(&[(1, AttemptState::Waiting(None))], 500);
    assert!([1000, 1058].iter().all(|&second| job.see(&running, second).delete.is_empty()));
    assert_eq!((job.see(&running, 1060).delete, job.state()), (vec![1], (State::Failed, "DeadlineExceeded")));
}

#[test]
fn a_lost_result_is_looked_for_in_storage() {
    assert_eq!(Job::prepared().see(&[(1, AttemptState::Ended(None))], 0).start.unwrap().pins, None);
}

#[test]
fn suspending_deletes_the_attempt_and_resuming_waits_for_it_to_go() {
    let mut job = Job::prepared();
    job.spec.common.suspend = Some(true);
    assert_eq!((job.see(&[(1, AttemptState::Running(None))], 0).delete, job.state().0), (vec![1], State::Suspended));
    job.spec.common.suspend = None;
    assert!(job.see(&[(1, AttemptState::Stopping)], 0).start.is_none());
    assert_eq!(job.see(&[], 0).start.unwrap().pins.as_deref(), Some("p"));
}

#[test]
fn an_edit_stops_the_attempt_and_checks_the_inputs_again() {
    let mut job = Job::prepared();
    job.spec.common.seed = Some(9);
    let decision = job.see(&[(1, AttemptState::Running(None))], 0);
    assert_eq!((decision.delete, decision.start), (vec![1], None));
    assert_eq!((job.see(&[], 0).start.unwrap().pins, job.status.attempt.number), (None, 2));
}

#[test]
fn phases_wait_for_what_they_name_and_a_failure_spares_the_others() {
    let phases = phases(
        r#"model: m, phases: [{name: a, sft: &s {data: [{uri: d}]}}, {name: b, model: "phase://a", sft: *s}, {name: c, sft: *s},
           {name: d, model: "phase://c", sft: *s}]"#,
    );
    let mut children = BTreeMap::new();
    let mut end = |name: &str, outcome: Outcome| {
        let wanted = BTreeMap::from_iter(decide_run(&phases, &RunStatus::default(), &children, at(0)).apply);
        let mut job = Job::of(wanted[name].clone());
        job.end(outcome, 1);
        children.insert(name.into(), Child { spec: job.spec.clone(), status: job.status });
        let status = decide_run(&phases, &RunStatus::default(), &children, at(0)).status;
        (wanted.into_keys().collect::<String>(), job.spec.common.model.unwrap().0, status)
    };
    let (startable, _, status) = end("c", Outcome::Failed(Reason::InvalidData.because("bad row")));
    assert_eq!((startable.as_str(), status.overview.state), ("ac", State::Running));
    end("a", Outcome::Finished { output: "out".into() });
    let (startable, model, status) = end("b", Outcome::Finished { output: "last".into() });
    assert_eq!((startable.as_str(), model.as_str(), status.overview.state), ("b", "out", State::Failed));
    assert_eq!(
        (status.overview.explanation(), status.phases[3].state),
        (Some(("InvalidData", "phase c: bad row")), State::Pending)
    );
}
