//! One training loop, with SFT and GRPO as its objectives.

mod grpo;
mod health;
mod objective;
mod optimiser;
mod plan;
mod saver;
mod sft;
mod state;
mod trainer;

pub use grpo::{Group, GrpoObjective, add_group_gradient};
pub use objective::Objective;
pub use optimiser::Optimiser;
pub use plan::Plan;
pub use sft::{SftObjective, prompt_style};
pub use trainer::{Job, train};
