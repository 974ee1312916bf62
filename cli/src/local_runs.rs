//! Without a cluster, a run's status is kept in its storage, where `run://` references find it.

use std::collections::BTreeMap;

use reelproof_crds::{RunStatus, named_runs, with_runs};
use reelproof_spec::{JobSpec, Reason, Result};
use reelproof_store::{Access, Place, Secrets, digest};

const VERSION: u32 = 1;

fn file(job: &JobSpec, run: &str) -> Result<Place> {
    let storage = job
        .common
        .storage
        .as_ref()
        .ok_or_else(|| Reason::InvalidSpec.because("storage is not set; set storage.uri"))?;
    Ok(Access::new(&job.common, Secrets::Environment).open(&storage.uri)?.join(&format!("runs/{}.json", digest(run))))
}

/// In the storage of one of the run's jobs.
pub fn record(job: &JobSpec, run: &str, status: &RunStatus) {
    if let Err(failure) = file(job, run).and_then(|file| file.replace_document(VERSION, status)) {
        tracing::warn!("run://{run} will be out of date: {failure}");
    }
}

pub fn resolve(job: &JobSpec) -> Result<JobSpec> {
    let mut runs = BTreeMap::new();
    for name in named_runs(job)? {
        runs.extend(file(job, &name)?.read_document(VERSION)?.map(|status| (name, status)));
    }
    with_runs(job, &runs).map_err(|awaited| {
        Reason::InputNotFound.because(format!("{awaited}. Without a cluster, it must have run with the same storage"))
    })
}
