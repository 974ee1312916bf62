//! Opens references with a job's endpoints and credentials.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use aws_sdk_s3::config::Credentials;
use reelproof_spec::{Common, Hub, HubAddress, Reason, Reference, Result, SecretRef, Source, Storage, Url, excerpt};

use crate::hub::{Repository, Server};
use crate::{Place, local, s3};

/// Where a `secretRef`'s keys are.
#[derive(Clone)]
pub enum Secrets {
    /// A folder for each Secret, as in a pod.
    Mounted(PathBuf),
    /// Environment variables, whatever the Secret's name.
    Environment,
}

impl Secrets {
    fn get(&self, secret: &SecretRef, key: &str) -> Option<String> {
        let value = match self {
            Self::Mounted(folder) => std::fs::read_to_string(folder.join(&secret.name).join(key)).ok(),
            Self::Environment => std::env::var(key).ok(),
        };
        value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn require(&self, secret: &SecretRef, key: &str) -> Result<String> {
        self.get(secret, key).ok_or_else(|| {
            Reason::AccessDenied.because(match self {
                Self::Mounted(_) => format!("the Secret {} has no key {key}; add it", secret.name),
                Self::Environment => format!("{key} is not set; export it in place of the Secret {}", secret.name),
            })
        })
    }
}

/// An endpoint and the name of a Secret.
type ClientKey = (Option<String>, Option<String>);

pub struct Access {
    pub secrets: Secrets,
    /// How long a store that is down is waited for, beyond the client's own retries.
    pub patience: std::time::Duration,
    storage: Option<Storage>,
    hub: Hub,
    /// Made on first use, since the AWS credential chain may go looking on the network.
    clients: Mutex<HashMap<ClientKey, aws_sdk_s3::Client>>,
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn user_cache() -> PathBuf {
    let home = || std::env::home_dir().unwrap_or_else(std::env::temp_dir).join(".cache");
    variable("XDG_CACHE_HOME").map_or_else(home, PathBuf::from)
}

impl Access {
    pub fn new(common: &Common, secrets: Secrets) -> Self {
        Self {
            secrets,
            patience: Default::default(),
            storage: common.storage.clone(),
            hub: common.hub.clone().unwrap_or_default(),
            clients: Mutex::default(),
        }
    }

    /// Whether a reference is to a job's output in this job's storage.
    pub fn is_in_storage(&self, reference: &Reference) -> bool {
        let outputs = |storage: &Storage| format!("{}/outputs/", storage.uri.0.trim_end_matches('/'));
        self.storage.as_ref().is_some_and(|storage| reference.0.starts_with(&outputs(storage)))
    }

    pub fn open(&self, reference: &Reference) -> Result<Place> {
        self.open_for(&Source::default(), reference)
    }

    /// With a data entry's own endpoint and Secret. Storage's Secret is never used with another endpoint.
    pub fn open_for(&self, source: &Source, reference: &Reference) -> Result<Place> {
        let invalid = |form: &str| {
            Reason::InvalidSpec.because(format!("{} is not a valid reference; write {form}", excerpt(&reference.0)))
        };
        match reference.0.split_once("://") {
            None => Ok(Place::new(Arc::new(local::Local), &std::path::absolute(&reference.0)?.to_string_lossy())),
            Some(("s3", rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty() {
                    return Err(invalid("s3://BUCKET/KEY"));
                }
                let storage = self.storage.as_ref().filter(|_| source.endpoint.is_none());
                let endpoint = source.endpoint.as_ref().or_else(|| storage?.endpoint.as_ref());
                let client =
                    self.client(endpoint, source.secret_ref.as_ref().or_else(|| storage?.secret_ref.as_ref()))?;
                Ok(Place::new(Arc::new(s3::Bucket { client, name: bucket.to_owned(), patience: self.patience }), key))
            }
            Some(("hf", rest)) => {
                let address =
                    HubAddress::parse(rest).ok_or_else(|| invalid("hf://[datasets/]OWNER/NAME[@REVISION][/PATH]"))?;
                Ok(Place::new(Arc::new(Repository::open(self.hub_server()?, &address)?), address.path))
            }
            Some(_) => Err(invalid("a path, or start it with hf:// or s3://")),
        }
    }

    fn client(&self, endpoint: Option<&Url>, secret: Option<&SecretRef>) -> Result<aws_sdk_s3::Client> {
        let key = (endpoint.map(|url| url.0.clone()), secret.map(|secret| secret.name.clone()));
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let from_secret = |key: &str| self.secrets.get(secret?, key);
        let credentials = match (secret, &self.secrets) {
            (Some(secret), Secrets::Mounted(_)) => {
                let [id, password] =
                    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|key| self.secrets.require(secret, key));
                Some(Credentials::new(id?, password?, from_secret("AWS_SESSION_TOKEN"), None, "secretRef"))
            }
            _ => None,
        };
        let region = self.storage.as_ref().and_then(|storage| storage.region.clone());
        let region = region.or_else(|| from_secret("AWS_REGION")).or_else(|| from_secret("AWS_DEFAULT_REGION"));
        // With keys at hand, nothing else should send the SDK to ask the instance for its region.
        let region =
            region.or_else(|| credentials.as_ref().map(|_| variable("AWS_REGION").unwrap_or("us-east-1".into())));
        let endpoint = key.0.clone().or_else(|| from_secret("AWS_ENDPOINT_URL"));
        Ok(clients.entry(key).or_insert(s3::connect(s3::Settings { endpoint, region, credentials })).clone())
    }

    fn hub_server(&self) -> Result<Server> {
        let token = match (&self.hub.secret_ref, &self.hub.endpoint) {
            (Some(secret), _) => Some(self.secrets.require(secret, "HF_TOKEN")?),
            // The environment's token is for the environment's hub, not for one that a manifest names.
            (None, Some(_)) => None,
            (None, None) => variable("HF_TOKEN"),
        };
        let endpoint = self.hub.endpoint.clone().map(|url| url.0).or_else(|| variable("HF_ENDPOINT"));
        let home = variable("HF_HOME").map_or_else(|| user_cache().join("huggingface"), PathBuf::from);
        let cache = variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from);
        Ok(Server { endpoint: endpoint.unwrap_or("https://huggingface.co".into()), token, cache })
    }
}
