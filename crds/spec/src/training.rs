//! What all kinds of training have in common.

use crate::{DataEntry, PromptStyle, spec_type};

spec_type! {
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!(has(self.epochs) && has(self.steps))",
        "message": "set epochs or steps, not both",
    }, {
        "rule": "!has(self.validation) || self.data.exists(entry, has(entry.holdOut))",
        "message": "validation needs a data entry with holdOut",
    }]))]
    pub struct Training {
        /// The files to train on. Their rows are shuffled together.
        #[schemars(length(min = 1, max = 32))]
        pub data: Vec<DataEntry>,
        /// cot asks for reasoning in <think> and then <answer>; dpl asks for perception units too; direct asks
        /// for the answer alone; plain adds no instruction. Default: the one that fits the row's reasoning, or
        /// in GRPO its rewards.
        pub prompt: Option<PromptStyle>,
        /// Which weights are trained.
        #[serde(default)]
        pub tuning: Tuning,
        /// Rows in one optimiser step, over all ranks. Each rank runs one at a time, so this costs no memory.
        #[serde(default = "default_batch_size")]
        #[schemars(range(min = 1, max = 65536))]
        pub batch_size: u32,
        /// Passes over the data. Default: 1.
        #[schemars(range(min = 1, max = 10000))]
        pub epochs: Option<u32>,
        /// Optimiser steps, in place of epochs.
        #[schemars(range(min = 1, max = 100000000))]
        pub steps: Option<u32>,
        /// AdamW's peak rate. Default: 1e-6 for full tuning; with LoRA, 1e-4 for SFT and ORPO and 1e-5 for GRPO.
        #[schemars(range(min = 0, max = 1))]
        pub learning_rate: Option<f64>,
        /// How the rate changes after the warm-up.
        #[serde(default)]
        pub schedule: Schedule,
        /// The share of the steps over which the rate rises from 0.
        #[serde(default)]
        #[schemars(range(min = 0, max = 0.9))]
        pub warmup_ratio: f64,
        /// AdamW's decoupled weight decay. Biases and norms have none.
        #[serde(default = "default_weight_decay")]
        #[schemars(range(min = 0, max = 1))]
        pub weight_decay: f64,
        /// A longer gradient is scaled down to this length.
        #[serde(default = "default_max_grad_norm")]
        #[schemars(range(min = 0.000001))]
        pub max_grad_norm: f64,
        /// Measures the model on the entries' held-out rows as it trains.
        pub validation: Option<Validation>,
        /// A row whose clip can't be read, or whose prompt is too long, is skipped. More than this percentage of the
        /// rows fails the job. Default: 1.
        #[schemars(range(min = 0, max = 100))]
        pub max_skipped_percent: Option<f64>,
    }

    pub struct Validation {
        /// After every so many steps, and after the last.
        #[schemars(range(min = 1, max = 100000000))]
        pub every_steps: u32,
        /// The most held-out records of each entry, as a seeded sample.
        #[serde(default = "default_validation_limit")]
        #[schemars(range(min = 1, max = 1000000))]
        pub limit: u32,
    }

    #[derive(Default)]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!(has(self.lora) && has(self.full))",
        "message": "set lora or full, not both",
    }]))]
    pub struct Tuning {
        /// LoRA on the decoder's seven projections. A model that is an adapter of the same rank and alpha is trained
        /// further; any other is frozen beneath a new one. This is the default.
        pub lora: Option<Lora>,
        /// Every weight of the decoder. A model that is an adapter is first merged into its base.
        pub full: Option<Full>,
    }

    #[derive(Default)]
    #[serde(default)]
    pub struct Full {
        /// Trains the vision tower and its connector too.
        pub train_vision: bool,
    }

    #[serde(default)]
    pub struct Lora {
        /// The inner size of each pair of factors.
        #[schemars(range(min = 1, max = 512))]
        pub rank: u32,
        /// Each product of factors is scaled by alpha / rank. Default: twice the rank.
        #[schemars(range(min = 0.001, max = 65536))]
        pub alpha: Option<f64>,
    }

    #[derive(Copy, Default)]
    pub enum Schedule {
        #[default]
        Cosine,
        Constant,
    }

    #[derive(Default)]
    pub struct Checkpoint {
        /// Saves after every so many steps. Default: by time only.
        #[schemars(range(min = 1, max = 100000000))]
        pub every_steps: Option<u32>,
        /// Saves when this many minutes have passed since the last save. Default: 10.
        #[schemars(range(min = 1, max = 100000))]
        pub every_minutes: Option<u32>,
        /// How many checkpoints are kept. Default: 2.
        #[schemars(range(min = 1, max = 10000))]
        pub keep: Option<u32>,
    }
}

fn default_batch_size() -> u32 {
    8
}

fn default_validation_limit() -> u32 {
    128
}

fn default_weight_decay() -> f64 {
    0.01
}

fn default_max_grad_norm() -> f64 {
    5.0
}

impl Default for Lora {
    fn default() -> Self {
        Self { rank: 16, alpha: None }
    }
}

impl Tuning {
    /// None for full tuning.
    pub fn lora(&self) -> Option<Lora> {
        self.full.is_none().then(|| self.lora.clone().unwrap_or_default())
    }

    pub fn trains_vision(&self) -> bool {
        self.full.as_ref().is_some_and(|full| full.train_vision)
    }
}

impl Lora {
    pub fn scale(&self) -> f64 {
        self.alpha.map_or(2.0, |alpha| alpha / f64::from(self.rank))
    }
}

impl Checkpoint {
    pub fn interval(&self) -> std::time::Duration {
        std::time::Duration::from_mins(self.every_minutes.unwrap_or(10).into())
    }

    pub fn keep(&self) -> usize {
        self.keep.unwrap_or(2) as usize
    }
}
