use reelproof_feed::Example;
use reelproof_model::{Gradients, Policy, Visual};
use reelproof_spec::{Metrics, Result};

/// What differs between kinds of training.
pub trait Objective {
    const DEFAULT_LEARNING_RATE: f64;

    /// Adds the gradient of one batch's loss to `sum`, and returns the step's metrics, with `loss`.
    fn step(
        &mut self,
        step: u64,
        policy: &Policy,
        batch: &[(&Example, Option<Visual>)],
        sum: &mut Gradients,
    ) -> Result<Metrics>;
}
