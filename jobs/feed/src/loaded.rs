//! Joins specs and failures to the model and media crates, which know neither.

use reelproof_media::MediaError;
use reelproof_model::{Adapter, Model, ModelError, Ops, Sampler};
use reelproof_spec::{Failure, Precision, Reason, Result, Sampling};

use crate::ModelFiles;

pub struct Loaded {
    pub model: Model,
    pub adapter: Option<Adapter>,
}

impl Loaded {
    pub fn new(files: &ModelFiles, precision: Option<Precision>) -> Result<Self> {
        let precision = match precision.unwrap_or_default() {
            Precision::Bf16 => reelproof_model::Precision::Bf16,
            Precision::F32 => reelproof_model::Precision::F32,
        };
        let model = Model::load(&files.base, Ops::tuned_cpu(precision)).map_err(model_failure)?;
        let adapter = files.adapter.as_ref().map(|folder| Adapter::load(folder, &model));
        Ok(Self { adapter: adapter.transpose().map_err(model_failure)?, model })
    }
}

pub fn sampler(sampling: &Sampling, default_temperature: f64) -> Sampler {
    Sampler {
        temperature: sampling.temperature.unwrap_or(default_temperature) as f32,
        top_p: sampling.top_p as f32,
        min_new_tokens: sampling.min_new_tokens as usize,
        max_new_tokens: sampling.max_new_tokens as usize,
    }
}

pub fn model_failure(error: impl Into<ModelError>) -> Failure {
    let error = error.into();
    let reason = match error {
        ModelError::Invalid(_) => Reason::InvalidModel,
        ModelError::TooLong { .. } => Reason::InvalidData,
        ModelError::NotFinite => Reason::NotFinite,
        ModelError::Tensor(_) => Reason::WorkerCrashed,
    };
    reason.because(error)
}

pub fn media_failure(error: MediaError) -> Failure {
    let reason = match error {
        MediaError::NoFfmpeg(..) => Reason::FfmpegMissing,
        MediaError::Unreadable(_) => Reason::InvalidData,
        MediaError::Scratch(_) => Reason::StorageUnavailable,
    };
    reason.because(error)
}
