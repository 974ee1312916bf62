//! The `batch/v1` Job of one attempt, and the Service through which its pods find each other.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use reelproof_crds::{Kind, short_name};
use reelproof_spec::{LEADER_VARIABLE, ORDER_VARIABLE, Order, PROGRESS_PORT, RENDEZVOUS_PORT, SECRETS_FOLDER, to_json};
use serde_json::{Value, json};

use crate::resource::{PHASE_LABEL, RUN_LABEL, SCHEDULE_LABEL, owner};

pub const KIND_LABEL: &str = "reelproof.io/kind";
pub const NAME_LABEL: &str = "reelproof.io/job";
pub const ATTEMPT_LABEL: &str = "reelproof.io/attempt";
const STAGE_LABEL: &str = "reelproof.io/stage";
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
pub const CONTAINER: &str = "worker";
const SCRATCH: &str = "/scratch";
const USER: u32 = 65532;

pub fn name(object: &DynamicObject, number: u32) -> String {
    format!("{}-{number}", short_name(&object.name_any(), &[&object.uid().unwrap_or_default()]))
}

pub struct Images {
    pub cpu: String,
    /// Built with CUDA, which can't start on a node without the driver.
    pub gpu: Option<String>,
}

/// The GPUs in each pod, and the pods. Checking the inputs never waits for either.
fn size(order: &Order) -> (u32, u32) {
    if order.pins.is_some() { (order.spec.common.gpus(), order.spec.common.nodes()) } else { (0, 1) }
}

pub fn is_work(job: &Job) -> bool {
    job.labels().get(STAGE_LABEL).is_some_and(|stage| stage == "work")
}

/// For working pods that Volcano is to start together.
pub fn pod_group(
    kind: Kind,
    object: &DynamicObject,
    number: u32,
    order: &Order,
) -> Option<(ApiResource, DynamicObject)> {
    let pod = order.spec.common.pod.as_ref().filter(|_| order.pins.is_some())?;
    let spec = json!({"minMember": size(order).1, "queue": pod.volcano_queue.as_ref()?, "priorityClassName": pod.priority_class_name});
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("scheduling.volcano.sh", "v1beta1", "PodGroup"));
    let mut group = DynamicObject::new(&name(object, number), &resource).data(to_json(&json!({"spec": spec})));
    group.metadata.owner_references = Some(owner(kind, object));
    Some((resource, group))
}

/// A Service's name must start with a letter.
fn service_name(object: &DynamicObject) -> String {
    short_name(&format!("ranks-{}", object.name_any()), &[&object.uid().unwrap_or_default()])
}

/// One serves all of a resource's attempts. None if there is only one pod.
pub fn service(kind: Kind, object: &DynamicObject, order: &Order) -> Option<Service> {
    let labels = json!({KIND_LABEL: kind.name, NAME_LABEL: object.name_any()});
    let service = json!({
        "metadata": {"name": service_name(object), "labels": labels, "ownerReferences": owner(kind, object)},
        "spec": {"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": true},
    });
    (size(order).1 > 1).then(|| serde_json::from_value(service).expect("the fields above are those of a Service"))
}

pub fn job(kind: Kind, object: &DynamicObject, number: u32, order: &Order, images: &Images) -> Job {
    let (gpus, nodes) = size(order);
    let subdomain = (nodes > 1).then(|| service_name(object));
    let leader = subdomain.as_ref().map(|service| format!("{}-0.{service}:{RENDEZVOUS_PORT}", name(object, number)));
    let (pod, (volumes, mounts)) = (order.spec.common.pod.clone().unwrap_or_default(), volumes(order));
    let ours = json!({
        KIND_LABEL: kind.name,
        NAME_LABEL: object.name_any(),
        ATTEMPT_LABEL: number.to_string(),
        STAGE_LABEL: if order.pins.is_some() { "work" } else { "prepare" },
        RUN_LABEL: object.labels().get(RUN_LABEL),
        PHASE_LABEL: object.labels().get(PHASE_LABEL),
        SCHEDULE_LABEL: object.labels().get(SCHEDULE_LABEL),
    });
    let (mut labels, mut annotations) =
        (json!(pod.labels.clone().unwrap_or_default()), json!(pod.annotations.clone().unwrap_or_default()));
    ours.as_object().into_iter().flatten().for_each(|(name, value)| labels[name] = value.clone());
    let (queue, mut job_labels) = (order.spec.common.queue.as_ref().filter(|_| order.pins.is_some()), labels.clone());
    queue.into_iter().for_each(|queue| job_labels[QUEUE_LABEL] = json!(queue));
    let is_gang = pod_group(kind, object, number, order).is_some();
    annotations["scheduling.k8s.io/group-name"] = json!(is_gang.then(|| name(object, number)));
    let container = json!({
        "name": CONTAINER,
        "image": images.gpu.as_ref().filter(|_| gpus > 0).unwrap_or(&images.cpu),
        "args": ["worker"],
        "env": environment(order, leader),
        "ports": [{"name": "progress", "containerPort": PROGRESS_PORT}],
        "resources": resources(order),
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    let pod = json!({
        "restartPolicy": "Never",
        "subdomain": subdomain,
        "schedulerName": is_gang.then_some("volcano"),
        // A pod that parses untrusted media gets no rights in the cluster.
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": pod.grace_seconds(),
        "nodeSelector": pod.node_selector,
        "tolerations": pod.tolerations,
        "priorityClassName": pod.priority_class_name,
        "serviceAccountName": pod.service_account_name,
        "imagePullSecrets": pod.image_pull_secrets,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": volumes,
    });
    let job = json!({
        "metadata": {"name": name(object, number), "labels": job_labels, "ownerReferences": owner(kind, object)},
        "spec": {
            // Retries are the operator's: a Job's own back off for minutes, and count evictions as failures.
            "backoffLimit": 0,
            // From here on this is Kueue's: a Job is never written to again.
            "suspend": queue.is_some(),
            "completions": nodes,
            "parallelism": nodes,
            "completionMode": (nodes > 1).then_some("Indexed"),
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    });
    serde_json::from_value(to_json(&job)).expect("the fields above are those of a Job")
}

fn environment(order: &Order, leader: Option<String>) -> Vec<Value> {
    let own = order.spec.common.pod.iter().flat_map(|pod| pod.env.iter().flatten());
    let own = own.map(|variable| (variable.name.as_str(), variable.value.clone()));
    let all = [("HOME", SCRATCH.into()), ("TMPDIR", SCRATCH.into())].into_iter().chain(own);
    // Kubernetes would expand $(NAME) in users' text.
    let variable = |(name, value): (&str, String)| json!({"name": name, "value": value.replace('$', "$$")});
    all.chain(leader.map(|leader| (LEADER_VARIABLE, leader)))
        .chain([(ORDER_VARIABLE, to_json(order).to_string())])
        .map(variable)
        .collect()
}

fn resources(order: &Order) -> Value {
    if order.pins.is_none() {
        return json!({"requests": {"cpu": "100m", "memory": "256Mi"}});
    }
    let wanted = order.spec.common.resources.clone().unwrap_or_default();
    let [cpu, memory] = [wanted.cpu, wanted.memory].map(|quantity| quantity.map(|quantity| quantity.to_string()));
    let gpus = wanted.gpus.filter(|&gpus| gpus > 0).map(|gpus| gpus.to_string());
    json!({"requests": {"cpu": cpu, "memory": memory, "nvidia.com/gpu": gpus}, "limits": {"memory": memory, "nvidia.com/gpu": gpus}})
}

/// The pod's volumes and the container's mounts of them.
fn volumes(order: &Order) -> (Vec<Value>, Vec<Value>) {
    let scratch = (json!({"emptyDir": {}}), SCRATCH.to_owned(), None);
    // NCCL's ranks talk through shared memory, of which a container has only 64 MiB.
    let (gpus, nodes) = size(order);
    let shared = (gpus * nodes > 1).then(|| {
        (json!({"emptyDir": {"medium": "Memory", "sizeLimit": format!("{gpus}Gi")}}), "/dev/shm".to_owned(), None)
    });
    let shared = shared.filter(|_| {
        order
            .spec
            .common
            .pod
            .iter()
            .flat_map(|pod| pod.volumes.iter().flatten())
            .all(|own| own.mount_path != "/dev/shm")
    });
    let secret =
        |name: String| (json!({"secret": {"secretName": name}}), format!("{SECRETS_FOLDER}/{name}"), Some(true));
    let own = order.spec.common.pod.iter().flat_map(|pod| pod.volumes.iter().flatten()).map(|volume| {
        let claim = volume.claim_name.as_ref().map(|name| json!({"claimName": name, "readOnly": volume.read_only}));
        let folder = volume.host_path.as_ref().map(|path| json!({"path": path, "type": "Directory"}));
        (json!({"persistentVolumeClaim": claim, "hostPath": folder}), volume.mount_path.clone(), volume.read_only)
    });
    let all = [scratch].into_iter().chain(shared).chain(order.spec.secrets().into_iter().map(secret)).chain(own);
    let name_both = |(index, (mut volume, path, read_only)): (usize, (Value, String, Option<bool>))| {
        volume["name"] = format!("volume-{index}").into();
        let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": read_only});
        (volume, mount)
    };
    all.enumerate().map(name_both).unzip()
}
