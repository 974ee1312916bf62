//! The parts of a pod that users choose. A whole pod template would make the CRDs too large to apply.

use std::collections::BTreeMap;

use crate::{SecretRef, spec_type};

spec_type! {
    #[derive(Default)]
    pub struct Resources {
        /// The number of nvidia.com/gpu devices in each pod. Default: 0.
        #[schemars(range(max = 16))]
        pub gpus: Option<u32>,
        /// The number of pods, which work together. Default: 1.
        #[schemars(range(min = 1, max = 64))]
        pub nodes: Option<u32>,
        /// The CPU request, such as 4 or 500m.
        pub cpu: Option<Quantity>,
        /// The memory request and limit, such as 16Gi.
        pub memory: Option<Quantity>,
    }

    #[derive(Default)]
    pub struct Pod {
        /// Labels that a node must have.
        pub node_selector: Option<BTreeMap<String, String>>,
        /// Taints that the pods tolerate.
        #[schemars(length(max = 32))]
        pub tolerations: Option<Vec<Toleration>>,
        /// The pods' priority class.
        pub priority_class_name: Option<String>,
        /// The pods' service account, for pod identity. Its API token is never mounted.
        pub service_account_name: Option<String>,
        /// Secrets for pulling the worker's image.
        #[schemars(length(max = 8))]
        pub image_pull_secrets: Option<Vec<SecretRef>>,
        /// More environment variables.
        #[schemars(length(max = 64))]
        pub env: Option<Vec<Variable>>,
        /// Volumes that hold data, models or storage.
        #[schemars(length(max = 16))]
        pub volumes: Option<Vec<Volume>>,
        /// The time that a stopped pod has to finish its step and save. Default: 120.
        #[schemars(range(max = 86400))]
        pub termination_grace_period_seconds: Option<u32>,
        /// Saves and fails the job this long after its work began, or last went on from suspension. Default: never.
        #[schemars(range(min = 1, max = 2147483647))]
        pub active_deadline_seconds: Option<u32>,
        /// Has Volcano start a job's working pods all at once or not at all, in this queue, such as default.
        #[schemars(length(min = 1, max = 253))]
        pub volcano_queue: Option<String>,
        /// More labels for the Jobs and their pods.
        pub labels: Option<BTreeMap<String, String>>,
        /// Annotations for the pods.
        pub annotations: Option<BTreeMap<String, String>>,
    }

    pub struct Toleration {
        /// The taint's key.
        pub key: Option<String>,
        /// Equal or Exists.
        pub operator: Option<String>,
        /// The taint's value.
        pub value: Option<String>,
        /// NoSchedule, PreferNoSchedule or NoExecute.
        pub effect: Option<String>,
    }

    pub struct Variable {
        /// The variable's name.
        pub name: String,
        /// Its value.
        pub value: String,
    }

    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "has(self.claimName) != has(self.hostPath)",
        "message": "set exactly one of claimName and hostPath",
    }]))]
    pub struct Volume {
        /// Where the volume appears in the pod.
        #[schemars(length(max = 1024), regex(pattern = "^/.+"))]
        pub mount_path: String,
        /// A PersistentVolumeClaim in the same namespace.
        pub claim_name: Option<String>,
        /// A folder on the node.
        pub host_path: Option<String>,
        /// Default: false.
        pub read_only: Option<bool>,
    }
}

impl Pod {
    pub fn grace_seconds(&self) -> u32 {
        self.termination_grace_period_seconds.unwrap_or(120)
    }
}

/// A Kubernetes quantity.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Whole(u64),
    Text(String),
}

impl schemars::JsonSchema for Quantity {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"x-kubernetes-int-or-string": true, "pattern": r"^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$"})
    }
}

impl Quantity {
    /// The amount of memory that it means. A final B, as in 80GB, is allowed.
    pub fn bytes(&self) -> Option<usize> {
        let text = self.to_string();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.strip_suffix('B').unwrap_or(unit);
        let (base, letter) = unit.strip_suffix('i').map_or((1000_f64, unit), |letter| (1024.0, letter));
        let power = match letter {
            "" => 0,
            "m" => -1,
            "k" | "K" => 1,
            "M" => 2,
            "G" => 3,
            "T" => 4,
            _ => return None,
        };
        Some((number.trim().parse::<f64>().ok()? * base.powi(power)) as usize)
    }
}

impl std::fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Whole(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}
