use reelproof_model::{ModelError, Policy};
use reelproof_spec::{Metrics, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Rows, Turn};

/// A metric's name, and one row's part in its numerator and in its denominator.
pub type Measure = (String, f64, f64);

/// What differs between kinds of training. It knows nothing of ranks: each runs some of a batch's rows.
pub trait Objective {
    /// For LoRA.
    const DEFAULT_LEARNING_RATE: f64;

    /// What one row adds to a step's metrics.
    type Outcome: Serialize + DeserializeOwned;

    /// How many updates a step makes from its batch.
    fn updates(&self) -> u32 {
        1
    }

    /// Has `rows` learn from each of its turns, in order.
    fn run(&mut self, policy: &Policy, rows: &mut Rows<Self::Outcome>) -> Result<()>;

    /// Sees the outcomes of all ranks before an update. The batch has more `rows` if some were unusable.
    fn end(&mut self, outcomes: &[Self::Outcome], rows: usize) -> Result<Totals>;

    /// Measures the policy on a held-out row.
    fn assess(&self, policy: &Policy, turn: &Turn) -> Result<Vec<Measure>, ModelError>;
}

pub struct Totals {
    /// Beside the loss.
    pub metrics: Metrics,
    /// Multiplies the loss and its gradient, for a divisor that only the whole batch gives.
    pub scale: f64,
    /// For `samples.jsonl`.
    pub samples: Vec<Value>,
}

impl Totals {
    pub fn of<S: Into<String>>(metrics: impl IntoIterator<Item = (S, f64)>) -> Self {
        Self {
            metrics: metrics.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            scale: 1.0,
            samples: Vec::new(),
        }
    }
}
