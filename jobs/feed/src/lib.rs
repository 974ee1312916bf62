//! What a job computes on: its models, and its rows with their media.

mod clips;
mod examples;
mod inputs;
mod loaded;
mod media;
mod media_files;
mod stills;

pub use clips::{Clips, Viewer};
pub use examples::{Example, ExampleList, Examples};
pub use inputs::{Inputs, ModelFiles, Tracker, check_stop};
pub use loaded::{Loaded, caller_error, first_line, media_failure, model_failure, pixel_budget, precision, sampler};
pub use media::Media;
pub use media_files::{MediaFiles, MediaRoot};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Randomness is a function of the seed and of what it is for, so a checkpoint needs to hold none.
pub fn rng(seed: u32, purpose: &str, indices: &[u64]) -> ChaCha8Rng {
    ChaCha8Rng::from_seed(blake3::hash(format!("{seed} {purpose} {indices:?}").as_bytes()).into())
}
