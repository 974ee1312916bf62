//! What both controllers do with the API server.
//!
//! Resources are read untyped and parsed one by one, so a malformed one fails alone and never breaks a watch.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, OwnerReference};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::runtime::controller::Action;
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use reelproof_crds::{GROUP, Kind, Moment, Overview, State, Timestamp, VERSION, Workload};
use reelproof_spec::{Failure, JobSpec, Reason, to_json};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::attempt::Images;

pub const RUN_LABEL: &str = "reelproof.io/run";
pub const PHASE_LABEL: &str = "reelproof.io/phase";

pub const SCHEDULE_LABEL: &str = "reelproof.io/schedule";

pub struct Cluster {
    pub client: Client,
    /// For asking workers about their progress.
    pub http: reqwest::Client,
    pub images: Images,
    recorder: Recorder,
}

pub fn api_resource(kind: Kind) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, VERSION, kind.name), kind.plural)
}

pub fn moment(object: &DynamicObject) -> Moment {
    Moment { now: Timestamp::now(), generation: object.metadata.generation }
}

pub fn status_of<T: DeserializeOwned + Default>(object: &DynamicObject) -> T {
    T::deserialize(&object.data["status"]).unwrap_or_default()
}

pub fn owner(kind: Kind, object: &DynamicObject) -> Vec<OwnerReference> {
    object.controller_owner_ref(&api_resource(kind)).into_iter().collect()
}

pub fn is_owned_by(child: &impl Resource, parent: &impl Resource) -> bool {
    child.owner_references().iter().any(|owner| Some(&owner.uid) == parent.meta().uid.as_ref())
}

/// A refusal with this HTTP status means that the wanted state already holds.
pub fn tolerate<T>(code: u16, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop),
    }
}

pub fn retry_later<C>(object: Arc<DynamicObject>, error: &kube::Error, _: Arc<C>) -> Action {
    // A conflict only means that our copy was stale; the newer one is on its way.
    if !matches!(error, kube::Error::Api(status) if status.code == 409) {
        tracing::warn!(name = object.name_any(), namespace = object.namespace(), "will retry: {error}");
    }
    Action::requeue(Duration::from_secs(5))
}

/// What the resource asks for, if a cluster can run it.
pub fn workload(kind: Kind, object: &DynamicObject) -> Result<Workload, Failure> {
    let applied = object.annotations().get("kubectl.kubernetes.io/last-applied-configuration");
    let applied: Value = applied.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    Workload::refuse_bare_switches(&applied["spec"])?;
    let mut workload = Workload::of_resource(kind.name, &to_json(&object.metadata), &object.data["spec"])?;
    workload.jobs_mut().into_iter().try_for_each(|job| check_storage(job))?;
    Ok(workload)
}

/// A pod's own disk goes with the pod, and the work with it.
fn check_storage(job: &JobSpec) -> Result<(), Failure> {
    let volumes = job.common.pod.iter().flat_map(|pod| pod.volumes.iter().flatten());
    let on_a_volume = |path: &str| {
        !path.contains("..") && volumes.clone().any(|volume| std::path::Path::new(path).starts_with(&volume.mount_path))
    };
    let storage = ("storage.uri", job.common.storage.as_ref().map(|storage| &storage.uri));
    let promoted =
        job.work.eval().and_then(|eval| eval.promote.as_ref()).map(|promote| ("promote.to", Some(&promote.to)));
    match [storage].into_iter().chain(promoted).find(|(_, uri)| uri.is_none_or(|uri| uri.is_path() && !on_a_volume(&uri.0))) {
        Some((field, _)) => Err(Reason::InvalidSpec.because(format!("spec.{field}: a cluster needs storage that outlasts a pod; set it to s3://BUCKET/PREFIX, or to a folder on one of pod.volumes"))),
        None => Ok(()),
    }
}

impl Cluster {
    pub fn new(client: Client, images: Images) -> reqwest::Result<Self> {
        // Plain HTTP to pods: no proxy, no redirects, and no need for the system's certificates.
        let http = reqwest::Client::builder()
            .timeout(Duration::from_secs(1))
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        let recorder = Recorder::new(client.clone(), "reelproof-operator".into());
        Ok(Self { client, http: http.tls_certs_only([]).build()?, images, recorder })
    }

    pub fn everywhere(&self, kind: Kind) -> Api<DynamicObject> {
        Api::all_with(self.client.clone(), &api_resource(kind))
    }

    pub fn beside(&self, object: &DynamicObject, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &object.namespace().unwrap_or_default(), &api_resource(kind))
    }

    /// Writes a status that has changed, and then an Event if its explanation has.
    pub async fn write_status<S>(&self, kind: Kind, object: &DynamicObject, status: &S) -> kube::Result<()>
    where
        S: Serialize + DeserializeOwned + Default + PartialEq,
    {
        if *status == status_of::<S>(object) {
            return Ok(());
        }
        let mut updated = object.clone();
        updated.data["status"] = to_json(status);
        self.beside(object, kind).replace_status(&object.name_any(), &PostParams::default(), &updated).await?;

        let (old, new): (Overview, Overview) = (status_of(object), status_of(&updated));
        let explained = new.explanation().filter(|&explanation| old.explanation() != Some(explanation));
        let is_news = |condition: &&Condition| {
            old.condition(&condition.type_).is_none_or(|old| old.status != "True" || old.message != condition.message)
        };
        let raised = new.conditions.iter().filter(|condition| condition.status == "True").filter(is_news);
        let raised = raised.filter(|condition| !["Succeeded", "Failed", "Ready"].contains(&condition.type_.as_str()));
        let explained = explained.map(|(reason, message)| {
            (
                reason,
                message,
                new.state == State::Failed || ["Waiting", "Retrying", "Interrupted", "Stalled"].contains(&reason),
            )
        });
        for (reason, message, trouble) in explained
            .into_iter()
            .chain(raised.map(|condition| (condition.reason.as_str(), condition.message.as_str(), true)))
        {
            let event = Event {
                type_: if trouble { EventType::Warning } else { EventType::Normal },
                reason: reason.into(),
                note: Some(message[..message.floor_char_boundary(1000)].into()),
                // The recorder folds events that differ only in their note into one, and keeps the first note.
                action: reelproof_crds::short_name("Reconcile", &[message]),
                secondary: None,
            };
            if let Err(error) = self.recorder.publish(&event, &object.object_ref(&api_resource(kind))).await {
                tracing::warn!("cannot record an Event: {error}");
            }
        }
        Ok(())
    }
}
