use std::collections::BTreeMap;

use reelproof_crds::{
    Evaluated, JobStatus, Moment, RunStatus, Schedule, ScheduleStatus, State, Timestamp, decide_schedule, timing_of,
    with_runs,
};
use serde_json::{Value, json};

use crate::phases;

/// A schedule, and the jobs that its decisions have made.
struct World {
    spec: Value,
    created: Timestamp,
    request: Option<&'static str>,
    status: ScheduleStatus,
    jobs: Vec<Evaluated>,
    started: Vec<String>,
}

fn at(time: &str) -> Timestamp {
    format!("{time}:00Z").parse().unwrap()
}

impl World {
    fn new(spec: Value, created: &str) -> Self {
        Self {
            spec,
            created: at(created),
            request: None,
            status: ScheduleStatus::default(),
            jobs: Vec::new(),
            started: Vec::new(),
        }
    }

    /// Returns the status without storing it, as when the operator dies first.
    fn act(&mut self, now: Timestamp) -> ScheduleStatus {
        let timing = timing_of(&self.spec).unwrap();
        let schedule = Schedule {
            name: "nightly",
            created: self.created,
            request: self.request,
            status: self.status.clone(),
            jobs: self.jobs.clone(),
        };
        let decision = decide_schedule(&timing, &timing.clock().unwrap(), schedule, Moment { now, generation: None });
        self.jobs.retain(|job| !decision.delete.contains(&job.job));
        for name in decision.create {
            assert!(self.jobs.iter().all(|job| job.job != name) && name.len() <= 63);
            self.jobs.push(Evaluated::new(name, now, &JobStatus::default()));
            self.started.push(now.to_string()[5..16].into());
        }
        decision.status
    }

    fn see(&mut self, now: &str) -> &mut Self {
        self.status = self.act(at(now));
        self
    }

    fn end_all(&mut self, state: State) -> &mut Self {
        self.jobs.iter_mut().filter(|job| !job.state.has_ended()).for_each(|job| job.state = state);
        self
    }

    /// The reason, if it holds.
    fn raised(&self, kind: &str) -> Option<&str> {
        self.status
            .overview
            .condition(kind)
            .filter(|condition| condition.status == "True")
            .map(|condition| condition.reason.as_str())
    }
}

#[test]
fn a_time_of_day_comes_once_on_both_days_when_the_clocks_change() {
    let cases = [
        ("Europe/Berlin", "30 1", "2027-03-27", ["03-28T00:30", "03-28T23:30"]),
        ("Europe/Berlin", "30 2", "2027-03-27", ["03-28T01:00", "03-29T00:30"]),
        ("Europe/Berlin", "30 1", "2027-10-30", ["10-30T23:30", "11-01T00:30"]),
        ("Europe/Berlin", "30 2", "2027-10-30", ["10-31T00:30", "11-01T01:30"]),
        ("America/New_York", "30 1", "2027-03-13", ["03-14T06:30", "03-15T05:30"]),
        ("America/New_York", "30 2", "2027-03-13", ["03-14T07:00", "03-15T06:30"]),
        ("America/New_York", "30 1", "2027-11-06", ["11-07T05:30", "11-08T06:30"]),
        ("America/New_York", "30 2", "2027-11-06", ["11-07T07:30", "11-08T07:30"]),
    ];
    for (zone, time, eve, expected) in cases {
        let mut world =
            World::new(json!({"schedule": format!("{time} * * *"), "timeZone": zone}), &format!("{eve}T12:00"));
        for ten_minutes in 0..48 * 6 {
            world.status = world
                .end_all(State::Succeeded)
                .act(Timestamp::from_second(at(&format!("{eve}T12:00")).as_second() + 600 * ten_minutes).unwrap());
        }
        assert_eq!(world.started, expected, "{time} in {zone}");
        assert_eq!(world.raised("Missed"), None);
    }
}

#[test]
fn a_restart_starts_nothing_twice_and_after_downtime_only_the_latest_time_runs() {
    for policy in ["Forbid", "Replace", "Allow"] {
        let mut world = World::new(json!({"schedule": "@daily", "concurrencyPolicy": policy}), "2027-01-01T12:00");
        world.act(at("2027-01-02T00:00"));
        world.see("2027-01-02T00:01").see("2027-01-02T00:02").end_all(State::Succeeded).see("2027-01-05T09:00");
        assert_eq!(world.started, ["01-02T00:00", "01-05T09:00"]);
        assert_eq!(
            (world.raised("Missed"), world.status.last_schedule_time.clone().unwrap().0),
            (Some("OperatorDown"), at("2027-01-05T00:00"))
        );
        assert_eq!(world.end_all(State::Succeeded).see("2027-01-06T00:00").raised("Missed"), None);
    }
}

#[test]
fn an_evaluation_that_is_still_running_forbids_is_replaced_by_or_runs_beside_the_next() {
    let second_night = |policy| {
        let mut world = World::new(json!({"schedule": "@daily", "concurrencyPolicy": policy}), "2027-01-01T12:00");
        world.see("2027-01-02T00:00").see("2027-01-03T00:00").see("2027-01-03T00:01");
        json!([world.started.len(), world.jobs.len(), world.raised("Missed"), world.raised("EvaluationFailed")])
    };
    assert_eq!(
        ["Forbid", "Replace", "Allow"].map(second_night),
        [json!([1, 1, "StillRunning", null]), json!([2, 1, null, "Replaced"]), json!([2, 2, null, null])]
    );
}

#[test]
fn suspension_and_edits_make_up_for_nothing_and_a_request_runs_once() {
    let mut world = World::new(json!({"schedule": "@daily", "suspend": true}), "2027-01-01T12:00");
    assert_eq!(world.see("2027-01-03T00:00").status.overview.state, State::Suspended);
    world.spec = json!({"schedule": "@hourly"});
    assert!(world.see("2027-01-03T09:30").started.is_empty() && world.raised("Missed").is_none());
    world.request = Some("a");
    world.see("2027-01-03T09:31").see("2027-01-03T09:32").request = Some("b");
    world
        .see("2027-01-03T09:33")
        .end_all(State::Succeeded)
        .see("2027-01-03T09:34")
        .end_all(State::Succeeded)
        .see("2027-01-03T09:35");
    assert_eq!(world.started, ["01-03T09:31", "01-03T09:34"]);
}

#[test]
fn a_regression_outlasts_a_failed_night_and_the_history_is_limited() {
    let mut world = World::new(json!({"schedule": "@daily", "historyLimit": 1}), "2027-01-01T12:00");
    let first = &mut world.see("2027-01-02T00:00").end_all(State::Succeeded).jobs[0];
    (first.regression, first.results.output) = (Some("it fell".into()), Some("o".into()));
    world.see("2027-01-03T00:00").end_all(State::Failed).see("2027-01-03T00:01");
    assert!(world.raised("Regressed").is_some() && world.raised("EvaluationFailed").is_some());
    assert_eq!((world.jobs.len(), world.status.history.len()), (1, 1));
    let before = world.status.clone();
    assert_eq!(world.see("2027-01-03T05:00").status, before);
    world.see("2027-01-04T00:00").end_all(State::Succeeded).jobs[1].results.output = Some("p".into());
    assert_eq!(
        [world.see("2027-01-04T00:01").raised("Regressed").is_some(), world.raised("EvaluationFailed").is_some()],
        [false; 2]
    );
}

#[test]
fn a_time_that_cannot_come_is_refused() {
    let refusal = |spec| timing_of(&spec).unwrap().clock().err().unwrap().message;
    assert!(refusal(json!({"schedule": "61 * * * *"})).starts_with("spec.schedule"));
    assert!(refusal(json!({"schedule": "0 0 30 2 *"})).starts_with("spec.schedule"));
    assert!(refusal(json!({"schedule": "@daily", "timeZone": "Berlin"})).starts_with("spec.timeZone"));
}

#[test]
fn a_reference_to_another_run_waits_until_there_is_something_to_read() {
    let resolve = |reference: &str, phase: Value| {
        let job =
            phases(&format!("model: \"{reference}\", phases: [{{name: a, sft: {{data: [{{uri: d}}]}}}}]")).remove(0).1;
        let status: RunStatus = serde_json::from_value(json!({"phases": [phase]})).unwrap();
        with_runs(&job, &BTreeMap::from([("r".into(), status)]))
            .map_or_else(|awaited| awaited, |job| job.common.model.unwrap().0)
    };
    let running = json!({"name": "p", "state": "Running", "checkpoints": "s3://b/c"});
    assert_eq!(resolve("run://r/p?checkpoint=20", running.clone()), "s3://b/c?checkpoint=20");
    assert!(
        resolve("run://r/p", running.clone()).contains("is Running")
            && resolve("run://q/p", running).contains("no TrainingRun q")
    );
    assert_eq!(resolve("run://r/p", json!({"name": "p", "state": "Succeeded", "output": "s3://b/o"})), "s3://b/o");
}
