//! The life of one job: check its inputs, do the work, and try again when that may help.

use reelproof_spec::{Failure, JobSpec, Order, Outcome, Reason, Report, Summary, to_json};

use crate::status::{AttemptRecord, NO_LEARNING_SIGNAL, REGRESSED, Results, STALLED, WARNINGS};
use crate::{JobStatus, Moment, State};

/// A pod that is always stopped before its next step, as by an overflowing disk, would otherwise go on for ever.
const MOST_STALLS: u32 = 20;
const STALLS_BEFORE_WAITING: u32 = 5;
/// Ended attempts are kept for their logs.
const ATTEMPTS_KEPT: u32 = 6;

#[derive(Clone, Debug)]
pub struct Attempt {
    pub number: u32,
    pub state: AttemptState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AttemptState {
    /// Not yet started, with what holds it up if that is known.
    Waiting(Option<String>),
    Running(Option<Report>),
    /// Being deleted.
    Stopping,
    /// None if it ended well but its summary was lost.
    Ended(Option<Summary>),
}

#[derive(Debug, Default)]
pub struct JobDecision {
    pub status: JobStatus,
    /// To be started as `status.attempt.number`.
    pub start: Option<Order>,
    pub delete: Vec<u32>,
}

/// Covers all but `suspend` and the time to live. Any other edit starts the job over, which costs little where its
/// output's key is the same.
pub(crate) fn spec_hash(spec: &JobSpec) -> String {
    let mut spec = spec.clone();
    (spec.common.suspend, spec.common.ttl_seconds_after_finished) = (None, None);
    blake3::hash(to_json(&spec).to_string().as_bytes()).to_hex()[..16].to_owned()
}

pub fn decide_job(spec: &JobSpec, previous: &JobStatus, attempts: &[Attempt], moment: Moment) -> JobDecision {
    let mut job = Job { spec, status: previous.clone(), moment };
    if previous.attempt.spec_hash != spec_hash(spec) {
        job.start_over();
    }
    let state_of = |number: u32| attempts.iter().find(|attempt| attempt.number == number).map(|attempt| &attempt.state);
    if !job.status.overview.state.has_ended()
        && let Some(AttemptState::Ended(summary)) = state_of(job.status.attempt.number)
    {
        job.conclude(summary.clone());
    }

    job.keep_deadline();
    let (number, ended) = (job.status.attempt.number, job.status.overview.state.has_ended());
    let unwanted = |attempt: &&Attempt| match attempt.state {
        AttemptState::Stopping => false,
        AttemptState::Ended(_) => attempt.number + ATTEMPTS_KEPT <= number,
        _ => attempt.number != number || ended || spec.common.suspended(),
    };
    let delete = attempts.iter().filter(unwanted).map(|attempt| attempt.number).collect();
    // A new attempt waits for the old one, which is saving the checkpoint that it will start from.
    let clear = attempts.iter().all(|attempt| matches!(attempt.state, AttemptState::Ended(_)));
    let due = moment.now.as_second() >= job.status.attempt.not_before;
    let wanted = !ended && !spec.common.suspended() && state_of(number).is_none();
    let start = (wanted && clear && due).then(|| Order {
        spec: spec.clone(),
        pins: job.status.attempt.pins.clone(),
        owner: None,
    });

    job.describe(state_of(number));
    JobDecision { status: job.status, start, delete }
}

struct Job<'a> {
    spec: &'a JobSpec,
    status: JobStatus,
    moment: Moment,
}

impl Job<'_> {
    fn set(&mut self, state: State, reason: &str, message: &str) {
        self.status.overview.set_state(state, reason, message, self.moment);
    }

    fn start_over(&mut self) {
        let old = &self.status.attempt;
        let number = if old.spec_hash.is_empty() { old.number } else { old.number + 1 };
        self.status.attempt = AttemptRecord { number, spec_hash: spec_hash(self.spec), ..AttemptRecord::default() };
        self.status.results = Results::default();
        WARNINGS.into_iter().for_each(|warning| self.status.overview.set_warning(warning, None, self.moment));
        self.set(State::Pending, "Preparing", "checking the inputs");
    }

    fn keep_deadline(&mut self) {
        let (now, began) = (self.moment.now.as_second(), &mut self.status.attempt.began);
        match self.spec.common.pod.as_ref().and_then(|pod| pod.active_deadline_seconds) {
            _ if self.spec.common.suspended() => *began = None,
            Some(seconds)
                if !self.status.overview.state.has_ended()
                    && began.is_some_and(|began| now - began >= seconds.into()) =>
            {
                let remedy = "raise pod.activeDeadlineSeconds to go on from its last checkpoint";
                self.fail(Reason::DeadlineExceeded.because(format!("the work took more than {seconds} s; {remedy}")));
            }
            _ => {}
        }
    }

    fn record(&mut self, report: Report) {
        const NO_SIGNAL: &str = "every group's rewards have been equal for many steps, so nothing is being learned; \
                                 use harder or easier rows, a higher temperature, or more SFT first";
        self.status.overview.set_warning(
            NO_LEARNING_SIGNAL,
            report.no_learning_signal.then_some(NO_SIGNAL),
            self.moment,
        );
        self.status.overview.set_warning(REGRESSED, report.regression.as_deref(), self.moment);
        self.status.results.model = report.model;
        if report.progress.step > self.status.attempt.furthest_step {
            self.status.overview.set_warning(STALLED, None, self.moment);
        }
        (self.status.results.progress, self.status.results.metrics) = (Some(report.progress), report.metrics);
    }

    fn conclude(&mut self, summary: Option<Summary>) {
        let Some(Summary { outcome, report, checkpoints }) = summary else {
            // Checking the inputs again finds whatever the attempt stored.
            self.status.attempt.pins = None;
            return self.interrupted(Reason::Interrupted.because("the attempt's result was lost"));
        };
        report.into_iter().for_each(|report| self.record(report));
        self.status.results.checkpoints = checkpoints.or(self.status.results.checkpoints.take());
        // Days of work may meet many crashes; only those that come in a row, with no new step between, add up.
        if self.status.results.progress.is_some_and(|progress| progress.step > self.status.attempt.furthest_step) {
            self.status.attempt.failures = 0;
        }
        match outcome {
            Outcome::Rejected { output, failure } => {
                (self.status.results.output, self.status.results.reused) =
                    (Some(output), self.status.attempt.pins.is_none());
                self.fail(failure);
            }
            Outcome::Prepared { pins } => {
                self.status.attempt.pins = Some(pins);
                self.next_attempt(0, "Starting", "the inputs are checked; starting the work");
            }
            Outcome::Finished { output } => {
                self.status.overview.set_warning(STALLED, None, self.moment);
                let reused = self.status.attempt.pins.is_none();
                let (reason, words) = if reused { ("Reused", "was already at") } else { ("Finished", "is at") };
                self.set(State::Succeeded, reason, &format!("the output {words} {output}"));
                (self.status.results.output, self.status.results.reused) = (Some(output), reused);
            }
            Outcome::Failed(failure) if matches!(failure.reason, Reason::Interrupted | Reason::StoreUnreachable) => {
                self.interrupted(failure)
            }
            Outcome::Failed(failure) if failure.reason == Reason::Stalled => {
                self.status.overview.set_warning(STALLED, Some(&failure.message), self.moment);
                self.interrupted(failure);
            }
            Outcome::Failed(failure)
                if failure.reason.is_final() || self.status.attempt.failures >= self.spec.common.retries() =>
            {
                self.fail(failure);
            }
            Outcome::Failed(failure) => {
                let (step, attempt) =
                    (self.status.results.progress.map_or(0, |progress| progress.step), &mut self.status.attempt);
                (attempt.failures, attempt.furthest_step) = (attempt.failures + 1, attempt.furthest_step.max(step));
                self.next_attempt(self.status.attempt.failures, "Retrying", &failure.message);
            }
        }
    }

    fn interrupted(&mut self, failure: Failure) {
        let (step, attempt) =
            (self.status.results.progress.map_or(0, |progress| progress.step), &mut self.status.attempt);
        attempt.stalls = if step > attempt.furthest_step { 0 } else { attempt.stalls + 1 };
        attempt.furthest_step = attempt.furthest_step.max(step);
        match attempt.stalls {
            MOST_STALLS.. => self.fail(Reason::NoProgress.because(format!(
                "{MOST_STALLS} attempts in a row were stopped before a new step, the last with: {failure}; check the nodes and the pod's resources"
            ))),
            stalls => self.next_attempt(stalls.saturating_sub(STALLS_BEFORE_WAITING), &format!("{:?}", failure.reason), &failure.message),
        }
    }

    /// Each setback doubles the wait, from 5 seconds to about 5 minutes.
    fn next_attempt(&mut self, setbacks: u32, reason: &str, message: &str) {
        self.status.attempt.number += 1;
        self.status.attempt.not_before =
            setbacks.checked_sub(1).map_or(0, |power| self.moment.now.as_second() + (5 << power.min(6)));
        self.set(State::Pending, reason, message);
    }

    fn fail(&mut self, failure: Failure) {
        self.set(State::Failed, &format!("{:?}", failure.reason), &failure.message);
    }

    fn describe(&mut self, current: Option<&AttemptState>) {
        let (state, working) = (self.status.overview.state, self.status.attempt.pins.is_some());
        match current {
            _ if state.has_ended() => {}
            _ if self.spec.common.suspended() => {
                self.set(State::Suspended, "Suspended", "set suspend to false to go on")
            }
            Some(AttemptState::Waiting(Some(cause))) => self.set(State::Pending, "Waiting", cause),
            Some(AttemptState::Running(report)) if working => {
                self.status.attempt.began.get_or_insert(self.moment.now.as_second());
                report.iter().for_each(|report| self.record(report.clone()));
                self.set(State::Running, "Running", &format!("attempt {} is at work", self.status.attempt.number));
            }
            Some(AttemptState::Running(_)) => self.set(State::Pending, "Preparing", "checking the inputs"),
            Some(AttemptState::Waiting(None))
                if self.status.overview.explanation().is_some_and(|(reason, _)| reason == "Waiting") =>
            {
                self.set(State::Pending, "Starting", "starting a new pod");
            }
            _ if state != State::Pending => self.set(State::Pending, "Starting", "starting a new pod"),
            _ => {}
        }
        let JobStatus { overview, results, .. } = &mut self.status;
        overview.conditions.iter_mut().for_each(|condition| condition.observed_generation = self.moment.generation);
        if let Some(progress) = results.progress.as_mut().filter(|_| overview.state != State::Running) {
            progress.seconds_left = None;
        }
        overview.show(results);
    }
}
