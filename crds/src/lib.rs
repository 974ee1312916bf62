//! The custom resources, their validation, and the decisions that drive them. Nothing here does I/O.
//!
//! The operator and `reelproof run` both act on [`decide_run`] and [`decide_job`], so they cannot disagree.

mod editors;
mod field_reference;
mod job;
mod manifest;
mod names;
mod other_runs;
mod phase_rules;
mod resources;
mod run;
mod schedule;
mod schema;
mod status;
mod timing;
mod validate;

pub use editors::json_schema;
pub use field_reference::field_reference;
pub use job::{Attempt, AttemptState, JobDecision, decide_job};
pub use k8s_openapi::jiff::Timestamp;
pub use manifest::{Manifest, Workload, read_columns, read_manifest, timing_of};
pub use names::short_name;
pub use other_runs::{named_runs, with_runs};
pub use resources::{EVAL_KIND, GROUP, JOB_KINDS, Kind, RUN_KIND, RunSpec, SCHEDULE_KIND, ScheduleSpec, VERSION};
pub use run::{Child, RunDecision, awaited, decide_run};
pub use schedule::{Evaluated, RUN_NOW, Schedule, ScheduleDecision, ScheduleStatus, decide_schedule};
pub use schema::definitions;
pub use status::{JobStatus, Moment, Overview, PhaseStatus, RunStatus, State, headline};
pub use timing::{Clock, Timing};
