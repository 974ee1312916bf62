//! Runs a job resource of any kind, as one `batch/v1` Job for each attempt.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams};
use kube::runtime::controller::Action;
use kube::{Api, ResourceExt};
use reelproof_crds::{
    Attempt, AttemptState, JobStatus, Kind, RUN_KIND, State, Timestamp, Workload, decide_job, named_runs, with_runs,
};
use reelproof_spec::{Order, Owner, PROGRESS_PORT, Report};

use crate::attempt::{self, ATTEMPT_LABEL};
use crate::cluster::{Cluster, tolerate};
use crate::observe;
use crate::resource::{PHASE_LABEL, RUN_LABEL, SCHEDULE_LABEL, is_owned_by, moment, status_of, workload};
use crate::watch::children;

/// For progress, and for whatever holds up a start.
const POLL: Duration = Duration::from_secs(2);
/// For what only time changes, such as a pod on a lost node.
const SLOW_POLL: Duration = Duration::from_secs(30);
const MOST_REPORT_BYTES: u64 = 16 << 10;

pub async fn reconcile(kind: Kind, object: Arc<DynamicObject>, cluster: Arc<Cluster>) -> kube::Result<Action> {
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
    let resource = Resource { cluster: &cluster, kind, object: &object };
    let attempts = resource.attempts(moment.now).await?;
    let mut decision = decide_job(&spec, &status, &attempts, moment);
    let number = decision.status.attempt.number;

    // An attempt's number is stored before its Job is made, so no Job exists that the status doesn't know.
    let is_stored = decision.status.attempt == status.attempt;
    if !is_stored {
        cluster.write_status(kind, &object, &decision.status).await?;
    }
    let obstacle = match decision.start {
        Some(order) => resource.start(number, order).await?,
        None => None,
    };
    if let Some(Obstacle::Awaited(message) | Obstacle::Refused(message)) = &obstacle {
        decision.status.overview = status.overview.clone();
        decision.status.overview.set_state(State::Pending, "Waiting", message, moment);
    }
    // Otherwise the write above brings another pass, which says what is in the way.
    if is_stored {
        cluster.write_status(kind, &object, &decision.status).await?;
    }
    for number in decision.delete {
        tolerate(
            404,
            resource.api::<Job>().delete(&attempt::name(&object, number), &DeleteParams::foreground()).await,
        )?;
    }
    Ok(match decision.status.overview.state {
        _ if matches!(obstacle, Some(Obstacle::Refused(_))) => cluster.back_off(&object),
        State::Pending if attempts.iter().any(|attempt| attempt.number == number) => Action::requeue(SLOW_POLL),
        State::Pending | State::Running => Action::requeue(POLL),
        _ => cluster.expire(kind, &object, &decision.status.overview).await?,
    })
}

/// What keeps an attempt from starting.
enum Obstacle {
    /// Another run's output.
    Awaited(String),
    Refused(String),
}

#[derive(Clone, Copy)]
struct Resource<'a> {
    cluster: &'a Cluster,
    kind: Kind,
    object: &'a DynamicObject,
}

impl Resource<'_> {
    fn api<K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), &self.object.namespace().unwrap_or_default())
    }

    /// A phase stays the same owner when its job resource is made anew.
    fn owner(&self) -> Owner {
        let (object, label) = (self.object, |name: &str| self.object.labels().get(name));
        let run = label(RUN_LABEL)
            .and_then(|run| self.cluster.caches.get(RUN_KIND, run, object))
            .filter(|run| is_owned_by(object, &**run));
        let phases = match run.as_ref().map(|run| workload(RUN_KIND, run)) {
            Some(Ok(Workload::Run(phases))) => phases,
            _ => Vec::new(),
        };
        let own = label(PHASE_LABEL).cloned().unwrap_or_else(|| object.name_any());
        let name = [object.namespace(), label(RUN_LABEL).or(label(SCHEDULE_LABEL)).cloned(), Some(own)]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("/");
        Owner::new(name, run.as_deref().unwrap_or(object).uid().unwrap_or_default(), phases.iter().map(|(_, job)| job))
    }

    async fn start(&self, number: u32, order: Order) -> kube::Result<Option<Obstacle>> {
        let status =
            |name: String| Some((name.clone(), status_of(&*self.cluster.caches.get(RUN_KIND, &name, self.object)?)));
        let spec = match with_runs(
            &order.spec,
            &named_runs(&order.spec).unwrap_or_default().into_iter().filter_map(status).collect(),
        ) {
            Err(awaited) if order.pins.is_none() => return Ok(Some(Obstacle::Awaited(awaited))),
            // The pins hold what the references stood for.
            resolved => resolved.unwrap_or(order.spec),
        };
        match self.create(number, &Order { spec, pins: order.pins, owner: Some(self.owner()) }).await {
            Err(kube::Error::Api(refusal)) => Ok(Some(Obstacle::Refused(refusal.message))),
            other => other.map(|()| None),
        }
    }

    async fn create(&self, number: u32, order: &Order) -> kube::Result<()> {
        let (Self { cluster, kind, object }, plainly) = (*self, PostParams::default());
        if let Some(service) = attempt::service(kind, object, order) {
            tolerate(409, self.api::<Service>().create(&plainly, &service).await)?;
        }
        if let Some((resource, group)) = attempt::pod_group(kind, object, number, order) {
            let api = Api::<DynamicObject>::namespaced_with(
                cluster.client.clone(),
                &object.namespace().unwrap_or_default(),
                &resource,
            );
            tolerate(409, api.create(&plainly, &group).await).map_err(|mut error| {
                if let kube::Error::Api(refusal) = &mut error {
                    refusal.message = format!(
                        "Volcano's PodGroup can't be created: {}; install Volcano, or remove pod.volcanoQueue",
                        refusal.message.trim()
                    );
                }
                error
            })?;
        }
        tolerate(
            409,
            self.api::<Job>().create(&plainly, &attempt::job(kind, object, number, order, &cluster.images)).await,
        )
    }

    async fn attempts(&self, now: Timestamp) -> kube::Result<Vec<Attempt>> {
        let (caches, mut attempts) = (&self.cluster.caches, Vec::new());
        for job in children(&caches.jobs, self.object) {
            let Some(number) = job.labels().get(ATTEMPT_LABEL).and_then(|number| number.parse().ok()) else { continue };
            let mut pods = children(&caches.pods, &*job);
            // The caches don't keep step, and a Job's end must not be read beside its pod as that was before.
            if observe::is_over(&job) && pods.iter().any(|pod| !observe::has_exited(pod)) {
                let selector = ListParams::default()
                    .labels(&format!("batch.kubernetes.io/controller-uid={}", job.uid().unwrap_or_default()));
                pods = self.api::<Pod>().list(&selector).await?.into_iter().map(Arc::new).collect();
            }
            let state = match observe::attempt_state(&job, &observe::by_node(&job, pods.iter().map(|pod| &**pod)), now)
            {
                (AttemptState::Waiting(None), pod) => {
                    AttemptState::Waiting(caches.warning(pod.map_or(job.uid(), Pod::uid)))
                }
                (AttemptState::Running(_), Some(pod)) if attempt::is_work(&job) => {
                    AttemptState::Running(self.progress(pod).await)
                }
                (state, _) => state,
            };
            attempts.push(Attempt { number, state });
        }
        Ok(attempts)
    }

    async fn progress(&self, pod: &Pod) -> Option<Report> {
        let address = SocketAddr::new(pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?, PROGRESS_PORT);
        let response = self.cluster.http.get(format!("http://{address}/progress")).send().await.ok()?;
        response.content_length().filter(|&length| length <= MOST_REPORT_BYTES)?;
        response.json().await.ok()?
    }
}
