//! Joins specs and failures to the model and media crates, which know neither.

use reelproof_media::MediaError;
use reelproof_model::{Adapter, BaseName, Model, ModelError, Ops, PixelBudget, Sampler};
use reelproof_spec::{Failure, Precision, Reason, Result, Sampling, Video};

use crate::ModelFiles;

pub struct Loaded {
    pub model: Model,
    pub adapter: Option<Adapter>,
    pub base_id: String,
    pub base_name: BaseName,
}

impl Loaded {
    pub fn new(files: &ModelFiles, ops: Ops) -> Result<Self> {
        let model = Model::open(&files.base, ops).map_err(model_failure)?;
        let adapter = files.adapter.as_ref().map(|folder| Adapter::load(folder, &model));
        let (base_id, base_name) = (files.base_id.clone(), files.base_name.clone());
        Ok(Self { adapter: adapter.transpose().map_err(model_failure)?, model, base_id, base_name })
    }

    /// The same model, with any adapter in its own weights.
    pub fn merged(self) -> Self {
        Self { model: self.adapter.into_iter().fold(self.model, Model::merged_with), adapter: None, ..self }
    }
}

pub fn precision(chosen: Option<Precision>) -> reelproof_model::Precision {
    match chosen.unwrap_or_default() {
        Precision::Bf16 => reelproof_model::Precision::Bf16,
        Precision::F32 => reelproof_model::Precision::F32,
    }
}

pub fn pixel_budget(video: &Video) -> PixelBudget {
    let [per_frame, total] =
        [video.max_pixels_per_frame, video.max_pixels_total].map(|pixels| pixels.map(|pixels| pixels as usize));
    PixelBudget { per_frame, total }
}

pub fn sampler(sampling: &Sampling, default_temperature: f64) -> Sampler {
    Sampler {
        temperature: sampling.temperature.unwrap_or(default_temperature) as f32,
        top_p: sampling.top_p as f32,
        min_new_tokens: sampling.min_new_tokens as usize,
        max_new_tokens: sampling.max_new_tokens as usize,
    }
}

/// Carries a failure through the model's code, for [`model_failure`] to take out again.
pub fn caller_error(failure: Failure) -> ModelError {
    ModelError::Caller(Box::new(failure))
}

/// candle may append a backtrace.
pub fn first_line(error: &candle_core::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

pub fn model_failure(error: impl Into<ModelError>) -> Failure {
    match error.into() {
        error @ ModelError::Invalid(_) => Reason::InvalidModel.because(error),
        error @ (ModelError::TooLong { .. } | ModelError::Unfit(_)) => Reason::InvalidData.because(error),
        error @ ModelError::NotFinite => Reason::NotFinite.because(error),
        ModelError::Writing(error) | ModelError::Tensor(candle_core::Error::Io(error)) => error.into(),
        ModelError::Tensor(error) if first_line(&error).contains("OUT_OF_MEMORY") => Reason::OutOfMemory.because(
            "the GPU ran out of memory; lower video.maxFrames, video.maxPixelsPerFrame or sampling.maxNewTokens",
        ),
        ModelError::Tensor(error) => Reason::WorkerCrashed.because(error),
        ModelError::Caller(error) => {
            error.downcast().map_or_else(|other| Reason::WorkerCrashed.because(other), |failure| *failure)
        }
    }
}

pub fn media_failure(error: MediaError) -> Failure {
    let reason = match error {
        MediaError::NoFfmpeg(..) => Reason::FfmpegMissing,
        MediaError::Unreadable(_) | MediaError::PastTheEnd { .. } | MediaError::TooLarge(_) => Reason::InvalidData,
        MediaError::Setting(_) => Reason::InvalidSpec,
        MediaError::Scratch(_) => Reason::StorageUnavailable,
    };
    reason.because(error)
}
