//! Runs a job resource of any kind, as one `batch/v1` Job for each attempt.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams};
use kube::runtime::controller::Action;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{Controller, watcher};
use kube::{Api, ResourceExt};
use reelproof_crds::{
    Attempt, AttemptState, JobStatus, Kind, RUN_KIND, RunStatus, State, Timestamp, Workload, decide_job, named_runs,
    with_runs,
};
use reelproof_spec::{Order, PROGRESS_PORT, Report};

use crate::attempt::{self, ATTEMPT_LABEL, KIND_LABEL, NAME_LABEL};
use crate::cluster::{Cluster, api_resource, is_owned_by, moment, retry_later, status_of, tolerate, workload};
use crate::observe;

const POLL: Duration = Duration::from_secs(2);
const MOST_REPORT_BYTES: u64 = 16 << 10;

pub async fn control(cluster: Arc<Cluster>, kind: Kind) {
    let of_this_kind = watcher::Config::default().labels(&format!("{KIND_LABEL}={}", kind.name));
    let resource_of = move |pod: Pod| {
        Some(ObjectRef::new_with(pod.labels().get(NAME_LABEL)?, api_resource(kind)).within(&pod.namespace()?))
    };
    Controller::new_with(cluster.everywhere(kind), watcher::Config::default(), api_resource(kind))
        .owns(Api::<Job>::all(cluster.client.clone()), of_this_kind.clone())
        .watches(Api::<Pod>::all(cluster.client.clone()), of_this_kind, resource_of)
        .shutdown_on_signal()
        .run(move |object, cluster| reconcile(kind, object, cluster), retry_later, cluster)
        .count()
        .await;
}

async fn reconcile(kind: Kind, object: Arc<DynamicObject>, cluster: Arc<Cluster>) -> kube::Result<Action> {
    if object.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let (mut status, moment): (JobStatus, _) = (status_of(&object), moment(&object));
    let spec = match workload(kind, &object) {
        Ok(Workload::Job(spec)) => spec,
        Ok(Workload::Run(_)) => unreachable!("a job kind is read as a job"),
        Err(failure) => {
            status.overview.set_state(State::Failed, "InvalidSpec", &failure.message, moment);
            // So that the job starts over once its spec is mended, even to what it was.
            status.attempt.spec_hash = "invalid".into();
            return cluster.write_status(kind, &object, &status).await.map(|()| Action::await_change());
        }
    };
    let namespace = Namespace { cluster: &cluster, name: object.namespace().unwrap_or_default() };
    let attempts = namespace.attempts(kind, &object, moment.now).await?;
    let mut decision = decide_job(&spec, &status, &attempts, moment);

    // An attempt's number is stored before its Job is made, so no Job exists that the status doesn't know.
    if let Some(order) = decision.start.filter(|_| decision.status.attempt == status.attempt) {
        let obstacle = match with_runs(&order.spec, &namespace.runs_named_by(&object, &order).await?) {
            Err(awaited) if order.pins.is_none() => Some(awaited),
            // The pins hold what the references stood for.
            resolved => match namespace
                .start(
                    kind,
                    &object,
                    status.attempt.number,
                    &Order { spec: resolved.unwrap_or(order.spec), pins: order.pins },
                )
                .await
            {
                Err(kube::Error::Api(refusal)) => Some(refusal.message),
                other => other.map(|()| None)?,
            },
        };
        if let Some(obstacle) = obstacle {
            decision.status.overview = status.overview;
            decision.status.overview.set_state(State::Pending, "Waiting", &obstacle, moment);
        }
    }
    cluster.write_status(kind, &object, &decision.status).await?;
    for number in decision.delete {
        tolerate(
            404,
            namespace.api::<Job>().delete(&attempt::name(&object, number), &DeleteParams::foreground()).await,
        )?;
    }
    let active = matches!(decision.status.overview.state, State::Pending | State::Running);
    Ok(if active { Action::requeue(POLL) } else { Action::await_change() })
}

struct Namespace<'a> {
    cluster: &'a Cluster,
    name: String,
}

impl Namespace<'_> {
    fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), &self.name)
    }

    async fn runs_named_by(&self, object: &DynamicObject, order: &Order) -> kube::Result<BTreeMap<String, RunStatus>> {
        let mut runs = BTreeMap::new();
        for name in named_runs(&order.spec).unwrap_or_default() {
            let run = self.cluster.beside(object, RUN_KIND).get_opt(&name).await?;
            runs.extend(run.map(|run| (name, status_of(&run))));
        }
        Ok(runs)
    }

    async fn start(&self, kind: Kind, object: &DynamicObject, number: u32, order: &Order) -> kube::Result<()> {
        if let Some(service) = attempt::service(kind, object, order) {
            tolerate(409, self.api::<Service>().create(&PostParams::default(), &service).await)?;
        }
        let job = attempt::job(kind, object, number, order, &self.cluster.images);
        tolerate(409, self.api::<Job>().create(&PostParams::default(), &job).await)
    }

    async fn attempts(&self, kind: Kind, object: &DynamicObject, now: Timestamp) -> kube::Result<Vec<Attempt>> {
        let selector =
            ListParams::default().labels(&format!("{KIND_LABEL}={},{NAME_LABEL}={}", kind.name, object.name_any()));
        // Jobs first: then no Job is seen to have ended while its pod is seen as it was before.
        let (jobs, pods) = (self.api::<Job>().list(&selector).await?, self.api::<Pod>().list(&selector).await?);
        let mut attempts = Vec::new();
        for job in jobs.iter().filter(|job| is_owned_by(*job, object)) {
            let pods = observe::by_node(job, pods.items.iter().filter(|pod| is_owned_by(*pod, job)));
            let state = match observe::attempt_state(job, &pods, now) {
                (AttemptState::Waiting(None), pod) => {
                    AttemptState::Waiting(self.latest_warning(pod.map_or(job.uid(), Pod::uid)).await?)
                }
                (AttemptState::Running(_), Some(pod)) => AttemptState::Running(self.progress(pod).await),
                (state, _) => state,
            };
            let number = job.labels().get(ATTEMPT_LABEL).and_then(|number| number.parse().ok());
            attempts.extend(number.map(|number| Attempt { number, state }));
        }
        Ok(attempts)
    }

    /// A missing volume or a refused pod shows nowhere else.
    async fn latest_warning(&self, uid: Option<String>) -> kube::Result<Option<String>> {
        let selector =
            ListParams::default().fields(&format!("type=Warning,involvedObject.uid={}", uid.unwrap_or_default()));
        let events = self.api::<Event>().list(&selector).await?;
        Ok(events.into_iter().max_by_key(|event| event.last_timestamp.clone()).and_then(|event| event.message))
    }

    async fn progress(&self, pod: &Pod) -> Option<Report> {
        let address = SocketAddr::new(pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?, PROGRESS_PORT);
        let response = self.cluster.http.get(format!("http://{address}/progress")).send().await.ok()?;
        response.content_length().filter(|&length| length <= MOST_REPORT_BYTES)?;
        response.json().await.ok()?
    }
}
