//! Runs one job spec to its result, in two stages: a cheap one that pins and checks the inputs, and the work itself.

mod compute;
mod data;
mod lineage;
mod models;
mod pins;
mod server;
mod stages;

pub use models::ModelPin;
pub use server::ProgressServer;
pub use stages::{Host, carry_out};
