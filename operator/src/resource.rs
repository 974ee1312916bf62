//! What is read from one of our resources.
//!
//! They are untyped and parsed one by one, so a malformed one fails alone and never breaks a watch.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Resource, ResourceExt};
use reelproof_crds::{GROUP, Kind, Moment, Timestamp, VERSION, Workload};
use reelproof_spec::{Failure, JobSpec, Reason, to_json};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const RUN_LABEL: &str = "reelproof.io/run";
pub const PHASE_LABEL: &str = "reelproof.io/phase";
pub const SCHEDULE_LABEL: &str = "reelproof.io/schedule";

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
