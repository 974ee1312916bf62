//! One training loop, with SFT, GRPO and ORPO as its objectives.

mod curves;
mod events;
mod grpo;
mod health;
mod objective;
mod optimiser;
mod orpo;
mod plan;
mod reducer;
mod rows;
mod saver;
mod sft;
mod snapshot;
mod state;
mod style;
mod trainer;
mod tuned;
mod turn;
mod validation;

pub use grpo::{GrpoObjective, Lesson};
pub use objective::{Measure, Objective, Totals};
pub use orpo::{OrpoObjective, add_pair_gradient};
pub use plan::Plan;
pub use rows::Rows;
pub use saver::Saving;
pub use sft::SftObjective;
pub use snapshot::{holds_weights, write_snapshot};
pub use style::prompt_style;
pub use trainer::{Job, train};
pub use turn::Turn;
