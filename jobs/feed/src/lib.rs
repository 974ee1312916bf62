//! What a job computes on: its model, its rows with their media, and its judge.

mod clips;
mod inputs;
mod judge;
mod loaded;
mod media;

pub use clips::Clips;
pub use inputs::{Example, Inputs, ModelFiles, Tracker};
pub use judge::ModelJudge;
pub use loaded::{Loaded, caller_error, first_line, media_failure, model_failure, pixel_budget, precision, sampler};
pub use media::{Media, MediaFiles};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Randomness is a function of the seed and of what it is for, so a checkpoint needs to hold none.
pub fn rng(seed: u32, purpose: &str, indices: &[u64]) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(blake3::hash(format!("{seed} {purpose} {indices:?}").as_bytes()).into())
}
