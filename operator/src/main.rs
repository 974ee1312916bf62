//! The reelproof operator.

mod attempt;
mod cluster;
mod install;
mod job_controller;
mod observe;
mod run_controller;
mod schedule_controller;

use std::sync::Arc;

use anyhow::Context;
use clap::{Parser, Subcommand};
use kube::api::ListParams;
use reelproof_crds::{JOB_KINDS, RUN_KIND, SCHEDULE_KIND};

use crate::attempt::Images;
use crate::cluster::Cluster;

/// Runs reelproof's resources on the cluster that it is in, or the one in KUBECONFIG.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The image of the pods that do the work.
    #[arg(long, env = "REELPROOF_WORKER_IMAGE", default_value = install::WORKER_IMAGE)]
    worker_image: String,
    /// The image of those that have GPUs, built with CUDA. [default: the same]
    #[arg(long, env = "REELPROOF_GPU_WORKER_IMAGE")]
    gpu_worker_image: Option<String>,
    #[command(subcommand)]
    print: Option<Print>,
}

#[derive(Subcommand)]
enum Print {
    /// Prints the CustomResourceDefinitions.
    Crds,
    /// Prints everything that installs the operator.
    Manifests,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    match arguments.print {
        Some(Print::Crds) => print!("{}", install::definitions()?),
        Some(Print::Manifests) => print!("{}", install::everything()?),
        None => operate(Images { cpu: arguments.worker_image, gpu: arguments.gpu_worker_image }).await?,
    }
    Ok(())
}

async fn operate(images: Images) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let client = kube::Client::try_default().await.context("cannot find a cluster; set KUBECONFIG, or run in a pod")?;
    let cluster = Arc::new(Cluster::new(client, images)?);
    for kind in JOB_KINDS.into_iter().chain([RUN_KIND, SCHEDULE_KIND]) {
        let remedy = || format!("cannot list {}; apply manifests/install.yaml for the CRDs and RBAC", kind.plural);
        cluster.everywhere(kind).list(&ListParams::default().limit(1)).await.with_context(remedy)?;
    }
    tracing::info!("watching all namespaces");
    let jobs = futures::future::join_all(JOB_KINDS.map(|kind| job_controller::control(cluster.clone(), kind)));
    tokio::join!(jobs, run_controller::control(cluster.clone()), schedule_controller::control(cluster.clone()));
    Ok(())
}
