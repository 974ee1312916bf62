//! The life of a schedule: one evaluation for each of its times, and conditions on how they went.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use reelproof_spec::{Failure, spec_type};

use crate::status::{REGRESSED, Results};
use crate::timing::{Clock, Overlap};
use crate::{JobStatus, Moment, Overview, State, Timestamp, Timing, headline, short_name};

/// Any new value of this annotation starts an evaluation.
pub const RUN_NOW: &str = "reelproof.io/run-now";
const READY: &str = "Ready";
const MISSED: &str = "Missed";
const FAILED: &str = "EvaluationFailed";

spec_type! {
    #[derive(Default)]
    #[serde(default)]
    pub struct ScheduleStatus {
        #[serde(flatten)]
        pub overview: Overview,
        /// The last time that an evaluation was started for.
        pub last_schedule_time: Option<Time>,
        /// The next.
        pub next_schedule_time: Option<Time>,
        /// The schedule and time zone that those times are of.
        pub observed_schedule: String,
        /// The last value of the annotation reelproof.io/run-now that was acted on.
        pub last_request: Option<String>,
        /// Recent evaluations, from the newest.
        pub history: Vec<Evaluated>,
    }

    pub struct Evaluated {
        /// The EvalJob's name.
        pub job: String,
        /// When it was created.
        pub time: Time,
        /// Pending, Running, Suspended, Succeeded or Failed.
        pub state: State,
        /// The reason for that state.
        pub reason: String,
        /// The same in words.
        pub message: String,
        /// Which scores are significantly below their best.
        pub regression: Option<String>,
        #[serde(flatten)]
        pub results: Results,
    }
}

/// A schedule as it was last seen.
pub struct Schedule<'a> {
    pub name: &'a str,
    pub created: Timestamp,
    pub request: Option<&'a str>,
    pub status: ScheduleStatus,
    pub jobs: Vec<Evaluated>,
}

pub struct ScheduleDecision {
    pub status: ScheduleStatus,
    /// The name follows from the time, so that however often this is decided there is one job.
    pub create: Vec<String>,
    pub delete: Vec<String>,
}

fn time(second: i64) -> Time {
    Time(Timestamp::from_second(second).unwrap_or_default())
}

impl Evaluated {
    pub fn new(job: String, created: Timestamp, JobStatus { overview, results, .. }: &JobStatus) -> Self {
        let (reason, message) = overview.explanation().unwrap_or(("Preparing", "checking the inputs"));
        let regression = overview.condition(REGRESSED.kind).map(|condition| condition.message.clone());
        // Progress is the job's to show: copying it would double the writes.
        let results = if overview.state.has_ended() { results.clone() } else { Results::default() };
        Self {
            job,
            time: time(created.as_second()),
            state: overview.state,
            reason: reason.into(),
            message: message.into(),
            regression,
            results,
        }
    }

    fn cut_off(&mut self, reason: &str, message: &str) {
        (self.state, self.reason, self.message) = (State::Failed, reason.into(), message.into());
    }
}

impl ScheduleStatus {
    /// For a spec that can't be run.
    pub fn refuse(&mut self, failure: &Failure, moment: Moment) {
        (self.overview.state, self.next_schedule_time, self.observed_schedule) =
            (State::Failed, None, "invalid".into());
        self.overview.set_condition(READY, false, "InvalidSpec", &failure.message, moment);
        self.overview.set_condition(MISSED, true, "InvalidSpec", &format!("no evaluation will run: {failure}"), moment);
    }

    pub fn miss(&mut self, reason: &str, message: &str, moment: Moment) {
        self.overview.set_condition(MISSED, true, reason, message, moment);
    }

    /// Takes over what the jobs now say. The history keeps an ended job that is gone.
    fn observe(&mut self, jobs: &[Evaluated]) {
        self.history.retain(|old| jobs.iter().all(|job| job.job != old.job));
        self.history
            .iter_mut()
            .filter(|old| !old.state.has_ended())
            .for_each(|gone| gone.cut_off("Deleted", "the job was deleted before it ended"));
        self.history.extend(jobs.iter().cloned());
        self.history.sort_by(|a, b| (&b.time, &b.job).cmp(&(&a.time, &a.job)));
    }

    /// The times that have come since the last decision. An edit of the schedule makes up for none.
    fn take_due(&mut self, timing: &Timing, clock: &Clock, created: Timestamp, now: i64) -> Vec<i64> {
        let observed = format!("{} {}", timing.schedule, timing.time_zone);
        let first = match &self.next_schedule_time {
            Some(next) if observed == self.observed_schedule => Some(next.0.as_second()),
            _ => clock.after(if self.observed_schedule.is_empty() { created.as_second() } else { now }),
        };
        let due: Vec<_> =
            std::iter::successors(first, |&second| clock.after(second)).take_while(|&second| second <= now).collect();
        (self.observed_schedule, self.next_schedule_time) =
            (observed, due.last().map_or(first, |&last| clock.after(last)).map(time));
        due
    }

    fn describe(&mut self, suspended: bool, moment: Moment) {
        let Self { overview, history, .. } = self;
        let active = history.iter().any(|one| !one.state.has_ended());
        overview.state = if active {
            State::Running
        } else if suspended {
            State::Suspended
        } else {
            State::Pending
        };
        let (reason, message) = if suspended {
            ("Suspended", "set suspend to false to go on")
        } else {
            ("Scheduled", "waiting for nextScheduleTime")
        };
        overview.set_condition(READY, true, reason, message, moment);
        if overview.condition(MISSED).is_none_or(|missed| missed.reason == "InvalidSpec") {
            overview.set_condition(MISSED, false, "OnTime", "no time has been missed", moment);
        }
        if let Some(last) = history.iter().find(|one| one.state.has_ended()) {
            overview.set_condition(
                FAILED,
                last.state == State::Failed,
                &last.reason,
                &format!("{}: {}", last.job, last.message),
                moment,
            );
        }
        if let Some(last) = history.iter().find(|one| one.results.output.is_some()) {
            let (reason, message) = last
                .regression
                .as_deref()
                .map_or(("NoRegression", "no score is significantly below its best"), |message| {
                    (REGRESSED.kind, message)
                });
            overview.set_condition(REGRESSED.kind, last.regression.is_some(), reason, message, moment);
            overview.headline = headline(&last.results.metrics);
        }
    }
}

pub fn decide_schedule(timing: &Timing, clock: &Clock, schedule: Schedule, moment: Moment) -> ScheduleDecision {
    let Schedule { name, created, request, mut status, jobs } = schedule;
    status.observe(&jobs);
    let due = status.take_due(timing, clock, created, moment.now.as_second());
    let mut decision = ScheduleDecision { status, create: Vec::new(), delete: Vec::new() };

    if let Some(&slot) = due.last().filter(|_| !timing.suspend) {
        let started =
            decision.start(format!("{}-{}", short_name(name, &[name]), slot / 60), timing.concurrency_policy, moment);
        let status = &mut decision.status;
        match (&started, due.len() - 1) {
            (Err(running), _) => status.miss("StillRunning", &format!("the evaluation of {} was skipped, since {running} had not ended; look into that job, or change concurrencyPolicy", time(slot).0), moment),
            (Ok(()), 0) => status.overview.set_condition(MISSED, false, "OnTime", "the last evaluation started on time", moment),
            (Ok(()), passed) => status.miss("OperatorDown", &format!("{passed} evaluations since {} didn't run, only the latest; check the operator", time(due[0]).0), moment),
        }
        status.last_schedule_time = started.ok().map(|()| time(slot)).or(status.last_schedule_time.take());
    }
    // A request that is forbidden for now stays open.
    if let Some(request) = request.filter(|&request| decision.status.last_request.as_deref() != Some(request))
        && (!decision.create.is_empty()
            || decision
                .start(format!("{}-now", short_name(name, &[name, request])), timing.concurrency_policy, moment)
                .is_ok())
    {
        decision.status.last_request = Some(request.into());
    }

    let mut ended = 0;
    decision.status.history.retain(|one| {
        ended += u32::from(one.state.has_ended());
        let is_kept = !one.state.has_ended() || ended <= timing.history_limit;
        decision.delete.extend((!is_kept && jobs.iter().any(|job| job.job == one.job)).then(|| one.job.clone()));
        is_kept
    });
    decision.status.describe(timing.suspend, moment);
    decision
}

impl ScheduleDecision {
    /// Fails with the name of the job that forbids it.
    fn start(&mut self, job: String, overlap: Overlap, moment: Moment) -> Result<(), String> {
        if self.status.history.iter().any(|one| one.job == job) {
            return Ok(());
        }
        for active in self.status.history.iter_mut().filter(|one| !one.state.has_ended()) {
            match overlap {
                Overlap::Forbid => return Err(active.job.clone()),
                Overlap::Replace => {
                    active.cut_off("Replaced", "it had not ended when the next evaluation began");
                    self.delete.push(active.job.clone());
                }
                Overlap::Allow => {}
            }
        }
        self.status.history.insert(0, Evaluated::new(job.clone(), moment.now, &JobStatus::default()));
        self.create.push(job);
        Ok(())
    }
}
