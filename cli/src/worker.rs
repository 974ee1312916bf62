//! A pod's one process.

use anyhow::Context;
use reelproof_spec::{ORDER_VARIABLE, Order, Outcome, PROGRESS_PORT, Reason, Report, SECRETS_FOLDER, Summary};
use reelproof_store::{Cache, Secrets};
use reelproof_worker::{Host, ProgressServer, carry_out};

use crate::progress::Bar;

const TERMINATION_LOG: &str = "/dev/termination-log";

pub fn run() -> anyhow::Result<()> {
    let order = std::env::var(ORDER_VARIABLE)
        .with_context(|| format!("{ORDER_VARIABLE} is not set; the operator runs this command"))?;
    let order: Order = serde_json::from_str(&order)
        .context("the order can't be read; use the same version for the operator and the worker")?;
    let summary = match order.spec.common.gpus() {
        1.. if order.pins.is_some() => {
            // Computing on the CPU would hold the GPUs idle for the whole job.
            let failure = Reason::GpuUnavailable
                .because("this worker is built without CUDA; set resources.gpus to 0 to use the CPU");
            Summary { outcome: Outcome::Failed(failure), report: None }
        }
        _ => work(&order)?,
    };
    std::fs::write(TERMINATION_LOG, summary.to_message()).with_context(|| format!("cannot write {TERMINATION_LOG}"))?;
    match summary.outcome {
        Outcome::Failed(failure) => return Err(failure.into()),
        Outcome::Prepared { .. } => tracing::info!("the inputs are checked"),
        Outcome::Finished { output } => tracing::info!("the output is at {output}"),
    }
    Ok(())
}

fn work(order: &Order) -> anyhow::Result<Summary> {
    // Checking the inputs leaves nothing to save, so a signal ends it at once.
    let stop = crate::stop_flag(order.pins.is_none())?;
    let (server, bar) = (ProgressServer::start(PROGRESS_PORT), Bar::new(order.spec.work.kind()));
    let on_progress = &|report: &Report| {
        server.publish(report);
        bar.show(report);
    };
    Ok(carry_out(
        order,
        Host { secrets: Secrets::Mounted(SECRETS_FOLDER.into()), cache: Cache::of_user(), on_progress, stop: &stop },
    ))
}
