//! What a job computes on: its model, its rows with their media, and its judge.

mod clips;
mod inputs;
mod judge;
mod loaded;

pub use clips::{Clips, read_clip};
pub use inputs::{Example, Inputs, Media, ModelFiles, Tracker};
pub use judge::ModelJudge;
pub use loaded::{Loaded, media_failure, model_failure, sampler};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Randomness is a function of the seed and of what it is for, so a checkpoint needs to hold none.
pub fn rng(seed: u32, purpose: &str, indices: &[u64]) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(blake3::hash(format!("{seed} {purpose} {indices:?}").as_bytes()).into())
}
