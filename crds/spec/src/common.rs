//! The fields of every job kind. None has a default in the schema, so that a phase can tell unset from set.

use crate::{Pod, Reference, Resources, Templates, spec_type};

spec_type! {
    #[derive(Default)]
    pub struct Common {
        /// The model to start from: hf://OWNER/NAME[@REVISION], s3://BUCKET/PREFIX, a folder, phase://NAME or
        /// run://RUN/PHASE[?checkpoint=latest|best|STEP]. It may be a LoRA adapter, which names its own base.
        pub model: Option<Reference>,
        /// Where checkpoints and outputs go. Required on a cluster.
        pub storage: Option<Storage>,
        /// What the working pods ask for. `reelproof run` uses the machine that it is on, with up to this many GPUs.
        pub resources: Option<Resources>,
        /// How frames are taken from videos.
        pub video: Option<Video>,
        /// Decides the order of rows, a new adapter's weights and every sample. Default: 0.
        #[schemars(range(max = 2147483647))]
        pub seed: Option<u32>,
        /// The width of products with weights. Trained weights are always kept in f32. Default: bf16.
        pub precision: Option<Precision>,
        /// Access to the Hugging Face hub.
        pub hub: Option<Hub>,
        /// Stops the work and frees its pod. When unset again, training goes on from its last checkpoint.
        pub suspend: Option<bool>,
        /// How often a failed attempt is tried again. Interruptions don't count, and bad input is final. Default: 3.
        #[schemars(range(max = 100))]
        pub retries: Option<u32>,
        /// With several GPUs or nodes, a rank that keeps the others waiting this long has stalled, and all restart from
        /// the last checkpoint. Default: 1800.
        #[schemars(range(min = 1, max = 604800))]
        pub stall_seconds: Option<u32>,
        /// A Kueue LocalQueue, in which the working pods wait. The small pod that checks the inputs doesn't.
        #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
        pub queue: Option<String>,
        /// Deletes the resource this long after it has ended. Its outputs stay. Default: never.
        #[schemars(range(max = 2147483647))]
        pub ttl_seconds_after_finished: Option<u32>,
        /// Replaces prompts, with Jinja templates.
        pub templates: Option<Templates>,
        /// Scheduling, volumes and environment of the pods.
        pub pod: Option<Pod>,
    }

    pub struct Storage {
        /// s3://BUCKET/PREFIX, or a folder. In a pod, a folder must be on one of pod.volumes.
        #[schemars(extend("x-kubernetes-validations" = [{
            "rule": "!self.contains('://') || self.startsWith('s3://')",
            "message": "must be a path or start with s3://",
        }]))]
        pub uri: Reference,
        /// The URL of an S3-compatible server. Default: AWS.
        pub endpoint: Option<Url>,
        /// Default: the Secret's or the environment's AWS_REGION, or else us-east-1.
        #[schemars(length(max = 64))]
        pub region: Option<String>,
        /// A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Default: the AWS credential chain.
        pub secret_ref: Option<SecretRef>,
    }

    #[derive(Default)]
    pub struct Hub {
        /// The URL of a mirror. Default: HF_ENDPOINT, or else https://huggingface.co.
        pub endpoint: Option<Url>,
        /// A Secret with HF_TOKEN.
        pub secret_ref: Option<SecretRef>,
    }

    pub struct SecretRef {
        /// A Secret in the same namespace. `reelproof run` reads its keys from environment variables instead.
        #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
        pub name: String,
    }

    #[schemars(extend("maxLength" = 1024, "x-kubernetes-validations" = [{
        "rule": "self.startsWith('http://') || self.startsWith('https://')",
        "message": "must start with http:// or https://",
    }]))]
    pub struct Url(pub String);

    #[derive(Copy, Default)]
    pub enum Precision {
        #[default]
        Bf16,
        F32,
    }

    #[derive(Default)]
    pub struct Video {
        /// The most frames taken from one video. Default: 16.
        #[schemars(range(min = 1, max = 768))]
        pub max_frames: Option<u32>,
        /// Frames taken for each second of video; short videos still get 4. Default: 2.
        #[schemars(range(min = 0.001, max = 240))]
        pub fps: Option<f64>,
        /// The largest area of one frame or image. Default: the model's own size.
        #[schemars(range(min = 1, max = 67108864))]
        pub max_pixels_per_frame: Option<u32>,
        /// The largest area of all of a video's frames together. Qwen counts a pair of frames once. Default: the model's.
        #[schemars(range(min = 1, max = 2147483647))]
        pub max_pixels_total: Option<u32>,
        /// Shows the frames in a random order under the true times: a control for whether order is used. Default: false.
        pub shuffle: Option<bool>,
    }
}

impl Common {
    pub fn seed(&self) -> u32 {
        self.seed.unwrap_or(0)
    }

    pub fn video(&self) -> Video {
        self.video.clone().unwrap_or_default().explicit()
    }

    pub fn retries(&self) -> u32 {
        self.retries.unwrap_or(3)
    }

    pub fn suspended(&self) -> bool {
        self.suspend == Some(true)
    }

    pub fn gpus(&self) -> u32 {
        self.resources.as_ref().and_then(|resources| resources.gpus).unwrap_or(0)
    }

    pub fn nodes(&self) -> u32 {
        self.resources.as_ref().and_then(|resources| resources.nodes).unwrap_or(1)
    }

    pub fn ranks(&self) -> usize {
        (self.nodes() * self.gpus().max(1)) as usize
    }

    pub fn grace(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.pod.clone().unwrap_or_default().grace_seconds().into())
    }

    pub fn patience(&self) -> std::time::Duration {
        std::time::Duration::from_secs(self.stall_seconds.unwrap_or(1800).into())
    }
}

impl Video {
    pub fn max_frames(&self) -> usize {
        self.max_frames.unwrap_or(16) as usize
    }

    pub fn fps(&self) -> f64 {
        self.fps.unwrap_or(2.0)
    }

    /// These settings, with `defaults` for those that are unset.
    pub fn or(&self, defaults: &Self) -> Self {
        Self {
            max_frames: self.max_frames.or(defaults.max_frames),
            fps: self.fps.or(defaults.fps),
            max_pixels_per_frame: self.max_pixels_per_frame.or(defaults.max_pixels_per_frame),
            max_pixels_total: self.max_pixels_total.or(defaults.max_pixels_total),
            shuffle: self.shuffle.or(defaults.shuffle),
        }
    }

    /// The same settings with every default spelled out, so that equal ones compare equal.
    pub fn explicit(&self) -> Self {
        let (max_frames, shuffle) = (Some(self.max_frames() as u32), Some(self.shuffle == Some(true)));
        Self { max_frames, fps: Some(self.fps()), shuffle, ..*self }
    }
}
