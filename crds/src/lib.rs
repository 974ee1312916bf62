//! The custom resources, their validation, and the decisions that drive them. Nothing here does I/O.
//!
//! The operator and `reelproof run` both act on [`decide_run`] and [`decide_job`], so they cannot disagree.

mod job;
mod manifest;
mod names;
mod phase_rules;
mod resources;
mod run;
mod schema;
mod status;
mod validate;

pub use job::{Attempt, AttemptState, JobDecision, decide_job};
pub use k8s_openapi::jiff::Timestamp;
pub use manifest::{Manifest, Workload, read_manifest};
pub use names::short_name;
pub use resources::{GROUP, JOB_KINDS, Kind, RUN_KIND, RunSpec, VERSION};
pub use run::{Child, RunDecision, decide_run};
pub use schema::definitions;
pub use status::{JobStatus, Moment, Overview, PhaseStatus, RunStatus, State, headline};
