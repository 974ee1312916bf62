use serde::{Deserialize, Serialize};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a job stopped. The names are stable: they are the reasons of its `Failed` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    InvalidSpec,
    InvalidData,
    InvalidModel,
    InputNotFound,
    InputChanged,
    AccessDenied,
    NotFinite,
    ThresholdMissed,
    GpuUnavailable,
    InsufficientMemory,
    FfmpegMissing,
    StorageUnavailable,
    StoreUnreachable,
    StorageDamaged,
    DeadlineExceeded,
    JudgeUnavailable,
    OutOfMemory,
    WorkerCrashed,
    NoProgress,
    Stalled,
    Interrupted,
}

impl Reason {
    pub const BAD_INPUT_EXIT: u8 = 65;
    pub const INTERRUPTED_EXIT: u8 = 75;

    /// Whether another attempt would fail in the same way.
    pub fn is_final(self) -> bool {
        use Reason::*;
        !matches!(
            self,
            StorageUnavailable
                | StoreUnreachable
                | StorageDamaged
                | JudgeUnavailable
                | OutOfMemory
                | WorkerCrashed
                | Stalled
                | Interrupted
        )
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Interrupted | Self::Stalled | Self::StoreUnreachable => Self::INTERRUPTED_EXIT,
            _ if self.is_final() => Self::BAD_INPUT_EXIT,
            _ => 1,
        }
    }

    pub fn because(self, message: impl std::fmt::Display) -> Failure {
        Failure { reason: self, message: message.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    /// Names the cause and the remedy.
    pub message: String,
}

impl Failure {
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// Failures that don't keep the next row from being looked at.
pub struct Problems {
    pub found: Vec<Failure>,
    most: usize,
}

impl Problems {
    pub fn up_to(most: usize) -> Self {
        Self { found: Vec::new(), most }
    }

    /// For work that stops at the first.
    pub fn none() -> Self {
        Self::up_to(1)
    }

    pub fn stops_at_the_next(&self) -> bool {
        self.found.len() + 1 >= self.most
    }

    /// Passes on the failure that makes too many, and any that isn't the input's fault.
    pub fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(failure) if failure.reason.is_final() && !self.stops_at_the_next() => {
                self.found.push(failure);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

/// For a worker's own scratch files. Input and storage say more about what failed.
impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Reason::StorageUnavailable
            .because(format!("cannot use the local disk: {error}; check its space and permissions"))
    }
}

/// The start of users' text, quoted for a message.
pub fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    format!("{start:?}{}", if start.len() < text.len() { "…" } else { "" })
}
