use reelproof_feed::Example;
use reelproof_model::{Policy, Sink, Visual};
use reelproof_spec::{Metrics, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One row of a step.
pub struct Turn<'a> {
    pub example: &'a Example,
    pub visual: Option<Visual>,
    pub step: u64,
    /// Among the rows of all ranks.
    pub index: usize,
}

/// What differs between kinds of training. It knows nothing of ranks: each runs some of a batch's rows.
pub trait Objective {
    /// For LoRA.
    const DEFAULT_LEARNING_RATE: f64;

    /// What one row adds to a step's metrics.
    type Outcome: Serialize + DeserializeOwned;

    /// Sees all of a step's rows before any is run.
    fn begin(&mut self, batch: &[&Example]) -> Result<()>;

    /// Hands `sink` the gradient of the row's share of the loss. Returns that share.
    fn run(&self, policy: &Policy, turn: &Turn, sink: &mut dyn Sink) -> Result<(f64, Self::Outcome)>;

    /// The step's metrics beside its loss.
    fn end(&mut self, outcomes: &[Self::Outcome]) -> Result<Metrics>;
}
