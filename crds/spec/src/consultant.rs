//! The models that a job asks for help: judges, evaluators, teachers and writers.

use crate::{Reference, SecretRef, Url, Video, spec_type};

spec_type! {
    #[derive(Default)]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.model) != has(self.endpoint)", "message": "set exactly one of model and endpoint"},
        {"rule": "has(self.endpoint) == has(self.name)", "message": "endpoint and name go together"},
        {"rule": "has(self.endpoint) || !(has(self.secretRef) || has(self.concurrency) || has(self.timeoutSeconds))", "message": "secretRef, concurrency and timeoutSeconds need an endpoint"},
    ]))]
    pub struct Consultant {
        /// A model to run in the job's own process.
        pub model: Option<Reference>,
        /// The base URL of an OpenAI-compatible server, such as http://judge:8000/v1.
        pub endpoint: Option<Url>,
        /// The model's name on that server.
        #[schemars(length(min = 1, max = 256))]
        pub name: Option<String>,
        #[serde(flatten)]
        pub connection: Connection,
        /// The frames that it is shown. Default: the job's, or those that an evaluator was trained with.
        pub video: Option<Video>,
    }

    #[derive(Default)]
    pub struct Connection {
        /// A Secret with the bearer token: OPENAI_API_KEY for a model, REWARD_API_KEY for a custom reward.
        pub secret_ref: Option<SecretRef>,
        /// The most requests in flight from each rank. Default: 8.
        #[schemars(range(min = 1, max = 256))]
        pub concurrency: Option<u32>,
        /// How long one request may take. Default: 60.
        #[schemars(range(min = 1, max = 3600))]
        pub timeout_seconds: Option<u32>,
    }
}

/// What a consultant is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Judge,
    Evaluator,
    Verifier,
    Reference,
    Teacher,
    Writer,
    Captioner,
    Describer(usize),
    /// The model under test.
    Server,
}

impl Role {
    /// Whether it is shown a row's media.
    pub fn watches(self) -> bool {
        matches!(self, Self::Evaluator | Self::Teacher | Self::Captioner | Self::Describer(_) | Self::Server)
    }
}

/// As its field is named.
impl std::fmt::Display for Role {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Describer(index) => write!(formatter, "describers[{index}]"),
            other => formatter.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

/// A role's settings. Where they are unset, the job's own model takes the role.
pub type Seat<'a> = (Role, Option<&'a mut Consultant>);
