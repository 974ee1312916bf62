//! Runs one job spec to its result, in two stages: a cheap one that pins and checks the inputs, and the work itself.

mod check;
mod compute;
mod consultants;
mod data;
mod fitness;
mod lineage;
mod memory;
mod models;
mod pins;
mod ranks;
mod server;
mod sizes;
mod stages;

pub use check::{Checked, check};
pub use data::data_file;
pub use lineage::copy_lineage;
pub use models::ModelPin;
pub use ranks::Site;
pub use server::ProgressServer;
pub use stages::{Host, carry_out};
