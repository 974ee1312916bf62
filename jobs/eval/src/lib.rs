//! Evaluation: a model's replies to a benchmark's questions, their scores, and the report.

mod answering;
mod judging;
mod report;

pub use answering::{Prediction, answer_all};
pub use report::{Protocol, write_report};
