//! Prompts, answer parsing, metrics, rewards and judges, shared by training and evaluation.

mod accuracy;
mod answer;
mod endpoint;
mod judge;
mod overlap;
mod prompt;
mod rewards;

pub use accuracy::{Marked, mark};
pub use answer::{is_well_formed, reasoning_of};
pub use endpoint::EndpointJudge;
pub use judge::{Judge, Verdict, judge_prompt};
pub use prompt::{question_text, target_text};
pub use rewards::{Reply, Terms, advantages, score_group};
