//! One training loop, with SFT and GRPO as its objectives.

mod grpo;
mod health;
mod objective;
mod optimiser;
mod plan;
mod reducer;
mod saver;
mod sft;
mod state;
mod trainer;
mod tuned;

pub use grpo::{Group, GrpoObjective, add_group_gradient};
pub use objective::{Objective, Turn};
pub use plan::Plan;
pub use sft::{SftObjective, prompt_style};
pub use trainer::{Job, train};
