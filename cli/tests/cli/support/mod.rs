mod phases;
mod project;
mod ran;

pub use phases::{curate, eval, grpo, orpo, sft, with};
pub use project::{Project, signal};
pub use ran::{Ran, columns, distance, tensors_in};
