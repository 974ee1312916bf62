//! Runs one job spec to its result, in two stages: a cheap one that pins and checks the inputs, and the work itself.

mod census;
mod check;
mod checkpoint;
mod claims;
mod compute;
mod consultants;
mod data;
mod evaluation;
mod export;
mod fitness;
mod gc;
mod lineage;
mod media_search;
mod media_table;
mod memory;
mod models;
mod pins;
mod ranks;
mod rows;
mod saves;
mod server;
mod sizes;
mod stages;

pub use check::{CheckSettings, Checked, check};
pub use evaluation::{read_evaluation, read_lines};
pub use export::export_model;
pub use gc::{Cleanup, Findings};
pub use models::ModelPin;
pub use ranks::Site;
pub use rows::Rows;
pub use server::ProgressServer;
pub use stages::{Host, carry_out};
