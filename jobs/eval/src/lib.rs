//! Evaluation: a model's replies to a benchmark's questions, their scores, and the report.

mod answering;
mod report;

pub use answering::{MOST_SEQUENCES, MOST_TOKENS, Prediction, answer_all};
pub use report::{Protocol, write_report};
