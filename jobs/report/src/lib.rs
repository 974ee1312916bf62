//! What is made of an evaluation's predictions and a training job's metrics: scores, comparisons and pages. No I/O.

mod chart;
mod comparison;
mod drift;
mod evaluation;
mod metrics;
mod page;
mod report;
mod scores;
mod series;
mod training;

pub use comparison::{Comparison, compare};
pub use evaluation::{
    BenchmarkSetup, Cell, Evaluation, PREDICTIONS_FILE, Protocol, REPORT_FILE, REPORT_VERSION, Setup,
};
pub use metrics::missed_thresholds;
pub use page::PAGE_FILE;
pub use report::{Beside, Report};
pub use scores::Scores;
pub use series::{Check, Night, check_against_best};
pub use training::training_page;
