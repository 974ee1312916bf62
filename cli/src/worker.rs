//! A pod's one process.

use std::path::PathBuf;

use anyhow::Context;
use reelproof_spec::{LEADER_VARIABLE, ORDER_VARIABLE, Order, Outcome, PROGRESS_PORT, Report, SECRETS_FOLDER};
use reelproof_store::{Cache, Secrets};
use reelproof_worker::{Host, ProgressServer, Site, carry_out};

use crate::progress::Bar;

/// Carries out the operator's order, in a pod.
#[derive(clap::Args)]
pub struct Worker {
    /// Which of the job's pods this is.
    #[arg(long, env = "JOB_COMPLETION_INDEX", default_value_t = 0)]
    node: usize,
    /// HOST:PORT of the first pod, if there are several.
    #[arg(long, env = LEADER_VARIABLE)]
    leader: Option<String>,
    /// Where progress is served.
    #[arg(long, default_value_t = PROGRESS_PORT)]
    port: u16,
    /// Where the result is written.
    #[arg(long, default_value = "/dev/termination-log")]
    summary: PathBuf,
    /// Holds a folder for each Secret.
    #[arg(long, default_value = SECRETS_FOLDER)]
    secrets: PathBuf,
}

impl Worker {
    pub fn run(self) -> anyhow::Result<()> {
        let order = std::env::var(ORDER_VARIABLE)
            .with_context(|| format!("{ORDER_VARIABLE} is not set; the operator runs this command"))?;
        let order: Order = serde_json::from_str(&order)
            .context("the order can't be read; use the same version for the operator and the worker")?;
        // Checking the inputs leaves nothing to save, so a signal ends it at once.
        let stop = crate::stop_flag(order.pins.is_none())?;
        let (server, bar) = (ProgressServer::start(self.port), Bar::new(order.spec.work.kind()));
        let on_progress = &|report: &Report| {
            server.publish(report);
            bar.show(report);
        };
        let (secrets, site) = (Secrets::Mounted(self.secrets), Site::Pod { node: self.node, leader: self.leader });
        let summary = carry_out(&order, Host { site, secrets, cache: Cache::of_user(), on_progress, stop: &stop });
        std::fs::write(&self.summary, summary.to_message())
            .with_context(|| format!("cannot write {}", self.summary.display()))?;
        match summary.outcome {
            Outcome::Failed(failure) => return Err(failure.into()),
            // The pod has done its work, and failing would stop the other nodes' pods before they have.
            Outcome::Rejected { failure, .. } => tracing::warn!("{failure}"),
            Outcome::Prepared { .. } => tracing::info!("the inputs are checked"),
            Outcome::Finished { output } => tracing::info!("the output is at {output}"),
        }
        Ok(())
    }
}
