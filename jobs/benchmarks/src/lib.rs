//! Published benchmarks: where their files are, how they are read and marked, and their metrics. No I/O.

mod catalogue;
mod description;
mod entry;
mod estimate;
mod files;
mod marking;
mod metrics;
mod prediction;
mod saved;

pub use catalogue::describe;
pub use description::Description;
pub use entry::Entry;
pub use estimate::{Estimate, Gap};
pub use files::{Annotation, Located, choose_subset};
pub use metrics::Metric;
pub use prediction::{Prediction, Reply, Variant, categories_of};
pub use saved::{Rescored, rescore};

/// Raise this when the same reply would be marked differently.
pub const PARSER_VERSION: u32 = 1;
