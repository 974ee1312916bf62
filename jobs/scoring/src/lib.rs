//! Prompts, answer parsing and the arithmetic of rewards, shared by training, evaluation and data jobs. No I/O.

mod accuracy;
mod answer;
mod overlap;
mod prompt;
mod rewards;
mod spans;
mod templates;
mod units;

pub use accuracy::{Marked, agreement, mark};
pub use answer::{answer_of, bare, choice_in, is_well_formed, number_in, pattern, reasoning_of, verdict_in};
pub use prompt::{Prompts, target_text};
pub use rewards::{Group, Reply, Terms, advantages};
pub use spans::iou;
pub use units::{Perception, Unit};
