//! Where rows come from, how they are put to the model, and how it answers.

use crate::{Reference, SecretRef, Url, spec_type};

spec_type! {
    #[derive(Default)]
    pub struct Source {
        /// A data file: a path, s3://BUCKET/KEY or hf://datasets/OWNER/NAME[@REVISION]/PATH. Or a data job's output,
        /// such as phase://NAME.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "!self.contains('://') || self.startsWith('s3://') || self.startsWith('hf://datasets/') || self.startsWith('phase://') || self.startsWith('run://')",
            "message": "must be a path, or start with s3://, hf://datasets/, phase:// or run://",
        }]))]
        pub uri: Reference,
        /// The folder that media paths are relative to. Default: the data file's.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "!self.contains('://') || self.startsWith('s3://') || self.startsWith('hf://datasets/')",
            "message": "must be a path, or start with s3:// or hf://datasets/",
        }]))]
        pub media_root: Option<Reference>,
        /// The S3 server of this entry. Default: storage's, with storage's Secret.
        pub endpoint: Option<Url>,
        /// A Secret with this entry's AWS_* keys.
        pub secret_ref: Option<SecretRef>,
        /// Uses a seeded sample of this many records, with a pair of captions as one. Default: all.
        #[schemars(range(min = 1, max = 2147483647))]
        pub limit: Option<u32>,
        /// For media that is a folder of images: how many of them make a second. Default: 2.
        #[schemars(range(min = 0.001, max = 240))]
        pub frame_rate: Option<f64>,
    }

    pub struct DataEntry {
        #[serde(flatten)]
        pub source: Source,
        /// The prompt for this entry's rows. Default: the job's.
        pub prompt: Option<PromptStyle>,
    }

    #[derive(Copy, Eq)]
    pub enum PromptStyle {
        Cot,
        Direct,
        Dpl,
        Plain,
    }

    #[serde(default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.minNewTokens <= self.maxNewTokens",
        "message": "minNewTokens must not exceed maxNewTokens",
    }]))]
    pub struct Sampling {
        /// 0 takes the most likely token. Default: 1 in GRPO and with votes, 0 in other evaluations.
        #[schemars(range(min = 0, max = 10))]
        pub temperature: Option<f64>,
        /// Draws only from the most likely tokens that together have this probability.
        #[schemars(range(min = 0.0001, max = 1))]
        pub top_p: f64,
        /// A reply can't stop before this many tokens.
        #[schemars(range(max = 32768))]
        pub min_new_tokens: u32,
        /// A reply is cut at this many tokens.
        #[schemars(range(min = 1, max = 32768))]
        pub max_new_tokens: u32,
    }
}

impl PromptStyle {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cot => "cot",
            Self::Direct => "direct",
            Self::Dpl => "dpl",
            Self::Plain => "plain",
        }
    }

    /// Whether it asks for <think> and <answer> blocks.
    pub fn reasons(self) -> bool {
        matches!(self, Self::Cot | Self::Dpl)
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: None, top_p: 0.95, min_new_tokens: 0, max_new_tokens: 768 }
    }
}
