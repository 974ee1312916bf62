use std::fmt::Display;
use std::path::Path;

pub type Result<T> = std::result::Result<T, ModelError>;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    /// The model's files are missing, damaged, or of a kind that isn't supported.
    #[error("{0}")]
    Invalid(String),
    /// A clip that this model can't take.
    #[error("{0}")]
    Unfit(String),
    #[error(
        "{tokens} tokens of prompt and reply exceed the model's {limit}; lower video.maxFrames, video.maxPixelsPerFrame or sampling.maxNewTokens, or shorten the text"
    )]
    TooLong { tokens: usize, limit: usize },
    #[error("the model's logits are not finite; check its weights, or train with a lower learningRate")]
    NotFinite,
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
    #[error(transparent)]
    Writing(#[from] std::io::Error),
    /// From a caller's own [`crate::Sink`] or [`crate::Source`].
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
}

impl ModelError {
    pub(crate) fn in_file(path: &Path, problem: impl Display) -> Self {
        Self::Invalid(format!("{}: {problem}", path.display()))
    }
}
