use crate::{Reference, Sampling, SecretRef, Training, Url, spec_type};

spec_type! {
    pub struct Grpo {
        #[serde(flatten)]
        pub training: Training,
        /// Replies sampled for each prompt.
        #[serde(default = "default_group_size")]
        #[schemars(range(min = 2, max = 256))]
        pub group_size: u32,
        /// The weight of the KL divergence from the model that this job starts with.
        #[serde(default = "default_beta")]
        #[schemars(range(min = 0, max = 100))]
        pub beta: f64,
        /// How replies are drawn.
        #[serde(default)]
        #[schemars(extend("x-kubernetes-validations" = [
            {"rule": "self.minNewTokens <= self.maxNewTokens", "message": "minNewTokens must not exceed maxNewTokens"},
            {"rule": "!has(self.temperature) || double(self.temperature) > 0.0", "message": "temperature must be above 0, or a group's replies are all the same"},
        ]))]
        pub sampling: Sampling,
        /// The terms that add up to a reply's reward.
        #[serde(default)]
        pub rewards: Rewards,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Rewards {
        /// How right the answer is, from 0 to 1. Always on; weight 0 turns it off.
        pub accuracy: Weighted,
        /// 1 for one <think> block followed by one <answer> block. Always on; weight 0 turns it off.
        pub format: Weighted,
        /// A bonus for correct replies of a chosen length, when a group has at least two correct ones.
        pub length: Option<LengthReward>,
        /// A bonus for correct replies whose reasoning, in a judge's view, uses the row's evidence.
        pub visual_evidence: Option<EvidenceReward>,
    }

    #[serde(default)]
    pub struct Weighted {
        /// Multiplies the term.
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
    }

    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.minTokens <= self.maxTokens",
        "message": "minTokens must not exceed maxTokens",
    }]))]
    pub struct LengthReward {
        /// The bonus.
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
        /// The shortest reply that earns it, counting the stop token.
        #[schemars(range(max = 32768))]
        pub min_tokens: u32,
        /// The longest reply that earns it.
        #[schemars(range(max = 32768))]
        pub max_tokens: u32,
    }

    pub struct EvidenceReward {
        /// The bonus.
        #[serde(default = "default_evidence_weight")]
        #[schemars(range(min = 0, max = 1000))]
        pub weight: f64,
        /// Reads the question, the evidence and the reasoning, but not the video.
        pub judge: Judge,
    }

    #[derive(Default)]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.model) != has(self.endpoint)", "message": "set exactly one of model and endpoint"},
        {"rule": "has(self.endpoint) == has(self.name)", "message": "endpoint and name go together"},
        {"rule": "has(self.endpoint) || !(has(self.secretRef) || has(self.concurrency) || has(self.timeoutSeconds))", "message": "secretRef, concurrency and timeoutSeconds need an endpoint"},
    ]))]
    pub struct Judge {
        /// A model to run in the training process.
        pub model: Option<Reference>,
        /// The base URL of an OpenAI-compatible server, such as http://judge:8000/v1.
        pub endpoint: Option<Url>,
        /// The model's name on that server.
        #[schemars(length(min = 1, max = 256))]
        pub name: Option<String>,
        /// A Secret with OPENAI_API_KEY.
        pub secret_ref: Option<SecretRef>,
        /// The most requests in flight. Default: 8.
        #[schemars(range(min = 1, max = 256))]
        pub concurrency: Option<u32>,
        /// How long one request may take. Default: 60.
        #[schemars(range(min = 1, max = 3600))]
        pub timeout_seconds: Option<u32>,
    }
}

fn default_group_size() -> u32 {
    8
}

fn default_beta() -> f64 {
    0.04
}

fn default_evidence_weight() -> f64 {
    0.3
}

impl Default for Weighted {
    fn default() -> Self {
        Self { weight: 1.0 }
    }
}

impl Default for LengthReward {
    fn default() -> Self {
        Self { weight: 0.2, min_tokens: 320, max_tokens: 512 }
    }
}
