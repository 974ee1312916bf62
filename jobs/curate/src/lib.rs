//! The steps that make training data.

mod debias;
mod desk;
mod items;
mod journal;
mod output;
mod runner;
mod steps;

pub use items::unfit;
pub use output::{DATA_FILE, REPORT_FILE, REPORT_VERSION};
pub use runner::{Job, curate};
