//! Reads an attempt's state off its Job and its pods.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Pod, PodCondition};
use kube::ResourceExt;
use reelproof_crds::{AttemptState, Timestamp};
use reelproof_spec::{Failure, Outcome, Reason, Summary};

use crate::attempt::{CONTAINER, QUEUE_LABEL};

fn ended(failure: Failure) -> AttemptState {
    AttemptState::Ended(Some(Summary::new(Outcome::Failed(failure), None)))
}

fn condition<'a>(pod: Option<&'a Pod>, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod?.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == kind && condition.status == status)
}

/// Whether the Job has any condition that it ends on.
pub fn is_over(job: &Job) -> bool {
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| {
        condition.status == "True" && ["Complete", "Failed", "FailureTarget"].contains(&condition.type_.as_str())
    })
}

fn worker(pod: Option<&Pod>) -> ContainerState {
    let containers = pod.and_then(|pod| pod.status.as_ref()?.container_statuses.as_ref());
    let container = containers.into_iter().flatten().find(|container| container.name == CONTAINER);
    container.and_then(|container| container.state.clone()).unwrap_or_default()
}

pub fn has_exited(pod: &Pod) -> bool {
    worker(Some(pod)).terminated.is_some()
}

/// Why the pod was stopped from outside, if it was.
fn disruption(pod: Option<&Pod>) -> Option<String> {
    let targeted =
        condition(pod, "DisruptionTarget", "True").map(|condition| condition.message.clone().unwrap_or_default());
    let rejected = || pod?.status.as_ref().filter(|status| status.phase.as_deref() == Some("Failed"))?.message.clone();
    let deleted = pod.is_none_or(|pod| pod.metadata.deletion_timestamp.is_some());
    targeted.or_else(rejected).or_else(|| deleted.then(|| "the pod was deleted".into()))
}

/// The Job's newest pod for each node that it should have one for.
pub fn by_node<'a>(job: &Job, pods: impl Iterator<Item = &'a Pod> + Clone) -> Vec<Option<&'a Pod>> {
    let node_of = |pod: &Pod| {
        pod.annotations().get("batch.kubernetes.io/job-completion-index").and_then(|index| index.parse().ok())
    };
    let newest = |node: i32| {
        pods.clone().filter(|pod| node_of(pod).unwrap_or(0) == node).max_by_key(|pod| pod.creation_timestamp())
    };
    (0..job.spec.as_ref().and_then(|spec| spec.completions).unwrap_or(1).max(1)).map(newest).collect()
}

/// The state of the pod that says most about the attempt, and that pod.
pub fn attempt_state<'a>(job: &Job, pods: &[Option<&'a Pod>], now: Timestamp) -> (AttemptState, Option<&'a Pod>) {
    // An attempt lasts while any pod does, since that one may be saving. Then its cause goes before its effects.
    let rank = |state: &AttemptState| match state {
        AttemptState::Stopping | AttemptState::Waiting(_) => 0,
        AttemptState::Running(_) => 1,
        AttemptState::Ended(None) => 5,
        AttemptState::Ended(Some(Summary { outcome: Outcome::Failed(failure), .. })) => {
            if failure.reason == Reason::Interrupted { 4 } else { 3 }
        }
        AttemptState::Ended(Some(_)) => 2,
    };
    let states = pods.iter().map(|&pod| (pod_state(job, pod, now), pod));
    states.min_by_key(|(state, _)| rank(state)).unwrap_or((AttemptState::Waiting(None), None))
}

fn pod_state(job: &Job, pod: Option<&Pod>, now: Timestamp) -> AttemptState {
    if job.metadata.deletion_timestamp.is_some() {
        return AttemptState::Stopping;
    }
    let container = worker(pod);
    if let Some(exit) = &container.terminated {
        return after_exit(exit, disruption(pod));
    }

    let since = |kind: &str| {
        let conditions = job.status.as_ref()?.conditions.as_ref()?;
        let condition = conditions.iter().find(|condition| condition.type_ == kind && condition.status == "True")?;
        Some(condition.last_transition_time.as_ref().map_or(0, |time| now.as_second() - time.0.as_second()))
    };
    // `Failed` never comes while a pod on a lost node can't be confirmed dead.
    let grace = pod.and_then(|pod| pod.spec.as_ref()?.termination_grace_period_seconds).unwrap_or(0);
    let given_up = since("Failed").is_some() || since("FailureTarget").is_some_and(|seconds| seconds >= grace);
    if since("Complete").is_some() {
        AttemptState::Ended(None)
    } else if given_up {
        ended(Reason::Interrupted.because(disruption(pod).unwrap_or("the pod was lost".into())))
    } else if container.running.is_some() {
        AttemptState::Running(None)
    } else if job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true)) {
        let queue = job.labels().get(QUEUE_LABEL).map(|queue| format!(" in the queue {queue}")).unwrap_or_default();
        AttemptState::Waiting(Some(format!(
            "the Job is suspended until it is admitted{queue}; `kubectl get workloads` says more"
        )))
    } else {
        let stuck = container.waiting.and_then(|waiting| Some(format!("{}: {}", waiting.reason?, waiting.message?)));
        AttemptState::Waiting(stuck.or_else(|| condition(pod, "PodScheduled", "False")?.message.clone()))
    }
}

fn after_exit(exit: &ContainerStateTerminated, disruption: Option<String>) -> AttemptState {
    let said = exit.message.as_deref().unwrap_or_default();
    let summary = serde_json::from_str::<Summary>(said).ok();
    let failure = match (summary.as_ref().map(|summary| &summary.outcome), disruption) {
        (Some(Outcome::Prepared { .. } | Outcome::Finished { .. } | Outcome::Rejected { .. }), _) => {
            return AttemptState::Ended(summary);
        }
        (None, _) if exit.exit_code == 0 => return AttemptState::Ended(None),
        // When one pod fails the Job stops the others, which may have had the cause from it by then.
        (Some(Outcome::Failed(failure)), _) if failure.reason == Reason::Stalled => failure.clone(),
        (_, Some(cause)) => Reason::Interrupted.because(cause),
        _ if exit.reason.as_deref() == Some("OOMKilled") => Reason::OutOfMemory.because(
            "the pod ran out of memory; raise resources.memory, or lower video.maxFrames or video.maxPixelsPerFrame",
        ),
        (Some(Outcome::Failed(failure)), None) => failure.clone(),
        (None, None) if exit.exit_code == i32::from(Reason::INTERRUPTED_EXIT) => {
            Reason::Interrupted.because("the worker was stopped")
        }
        (None, None) => {
            let last_words = &said[said.ceil_char_boundary(said.len().saturating_sub(500))..];
            Reason::WorkerCrashed.because(format!(
                "the worker exited with code {}; see its pod's log. {}",
                exit.exit_code,
                last_words.trim()
            ))
        }
    };
    AttemptState::Ended(Some(Summary::new(Outcome::Failed(failure), summary.and_then(|summary| summary.report))))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reason(job_status: Value, pod_status: Value) -> Option<Reason> {
        reason_of_several(job_status, &[pod_status])
    }

    fn reason_of_several(job_status: Value, pod_statuses: &[Value]) -> Option<Reason> {
        let job = serde_json::from_value(json!({"status": job_status})).unwrap();
        let pod = |status| json!({"spec": {"containers": [], "terminationGracePeriodSeconds": 60}, "status": status});
        let pods: Vec<Pod> = pod_statuses.iter().map(|status| serde_json::from_value(pod(status)).unwrap()).collect();
        match attempt_state(&job, &Vec::from_iter(pods.iter().map(Some)), "2030-01-01T00:10:00Z".parse().unwrap()).0 {
            AttemptState::Ended(Some(Summary { outcome: Outcome::Failed(failure), .. })) => Some(failure.reason),
            _ => None,
        }
    }

    fn worker(state: Value) -> Value {
        json!({"containerStatuses": [{"name": CONTAINER, "state": state}]})
    }

    #[test]
    fn a_kill_is_an_interruption_only_when_it_came_from_outside() {
        let mut killed = worker(json!({"terminated": {"exitCode": 137}}));
        assert_eq!(reason(json!({}), killed.clone()), Some(Reason::WorkerCrashed));
        killed["conditions"] = json!([{"type": "DisruptionTarget", "status": "True"}]);
        assert_eq!(reason(json!({}), killed), Some(Reason::Interrupted));
        let starved = worker(json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}));
        assert_eq!(reason(json!({}), starved), Some(Reason::OutOfMemory));
    }

    #[test]
    fn several_pods_end_together_and_the_cause_outranks_its_effects() {
        let (peer_lost, starved) = [json!({"exitCode": 75}), json!({"exitCode": 137, "reason": "OOMKilled"})]
            .map(|exit| worker(json!({"terminated": exit})))
            .into();
        assert_eq!(reason_of_several(json!({}), &[worker(json!({"running": {}})), Value::clone(&starved)]), None);
        assert_eq!(reason_of_several(json!({}), &[peer_lost, starved]), Some(Reason::OutOfMemory));
    }

    #[test]
    fn an_image_that_cannot_be_pulled_is_named_in_the_kubelet_s_words() {
        let waiting = worker(json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}}));
        let pod: Pod = serde_json::from_value(json!({"status": waiting})).unwrap();
        let (state, _) = attempt_state(&Job::default(), &[Some(&pod)], Timestamp::UNIX_EPOCH);
        assert_eq!(state, AttemptState::Waiting(Some("ErrImagePull: not found".into())));
    }

    #[test]
    fn a_pod_on_a_lost_node_is_given_its_grace_period_and_no_more() {
        let doomed =
            |time| json!({"conditions": [{"type": "FailureTarget", "status": "True", "lastTransitionTime": time}]});
        assert_eq!(reason(doomed("2030-01-01T00:09:30Z"), worker(json!({"running": {}}))), None);
        assert_eq!(reason(doomed("2030-01-01T00:09:00Z"), worker(json!({"running": {}}))), Some(Reason::Interrupted));
    }
}
