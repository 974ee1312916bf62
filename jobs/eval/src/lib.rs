//! Puts benchmarks' questions to a model, in this process or on a server, and its open answers to a judge.

mod exam;
mod journal;
mod judge;
mod local;
mod server;
mod sitting;

pub use exam::Exam;
pub use sitting::{Job, Subject, evaluate};
