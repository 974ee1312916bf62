use crate::{Rewards, Sampling, Training, spec_type};

spec_type! {
    pub struct Grpo {
        #[serde(flatten)]
        pub training: Training,
        /// Replies sampled for each prompt.
        #[serde(default = "default_group_size")]
        #[schemars(range(min = 2, max = 256))]
        pub group_size: u32,
        #[serde(flatten)]
        pub loss: LossSettings,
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
    pub struct LossSettings {
        /// grpo, dapo, drGrpo or gspo: how the loss is averaged, and the defaults of its other settings. Default: grpo.
        pub variant: Option<Variant>,
        /// The weight of the KL divergence from the model that this job starts with. Default: 0.04 for grpo, or else 0.
        #[schemars(range(min = 0, max = 100))]
        pub beta: Option<f64>,
        /// Optimiser updates made from each batch of samples. Ratios are clipped only from the second on. Default: 1.
        #[schemars(range(min = 1, max = 64))]
        pub updates_per_batch: Option<u32>,
        /// How far below 1 a probability ratio is clipped. Default: 0.2; 0.0003 for gspo.
        #[schemars(range(min = 0, max = 1))]
        pub clip_low: Option<f64>,
        /// How far above 1. Default: 0.2; 0.28 for dapo, 0.0004 for gspo.
        #[schemars(range(min = 0, max = 100))]
        pub clip_high: Option<f64>,
        /// Divides advantages by their group's deviation. Default: true, except for drGrpo.
        pub scale_rewards: Option<bool>,
        /// Leaves replies that were cut short out of the loss. Default: only for dapo.
        pub mask_truncated: Option<bool>,
    }

    #[derive(Copy, Default)]
    pub enum Variant {
        #[default]
        Grpo,
        Dapo,
        DrGrpo,
        Gspo,
    }
}

/// [`LossSettings`] with its variant's defaults filled in.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub variant: Variant,
    pub beta: f64,
    pub updates_per_batch: u32,
    pub clip_low: f64,
    pub clip_high: f64,
    pub scale_rewards: bool,
    pub mask_truncated: bool,
}

impl LossSettings {
    pub fn resolved(&self) -> Loss {
        let variant = self.variant.unwrap_or_default();
        let (beta, clip_low, clip_high) = match variant {
            Variant::Grpo => (0.04, 0.2, 0.2),
            Variant::Dapo => (0.0, 0.2, 0.28),
            Variant::DrGrpo => (0.0, 0.2, 0.2),
            Variant::Gspo => (0.0, 3e-4, 4e-4),
        };
        Loss {
            variant,
            beta: self.beta.unwrap_or(beta),
            updates_per_batch: self.updates_per_batch.unwrap_or(1),
            clip_low: self.clip_low.unwrap_or(clip_low),
            clip_high: self.clip_high.unwrap_or(clip_high),
            scale_rewards: self.scale_rewards.unwrap_or(variant != Variant::DrGrpo),
            mask_truncated: self.mask_truncated.unwrap_or(variant == Variant::Dapo),
        }
    }
}

fn default_group_size() -> u32 {
    8
}
