use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail};
use reelproof_crds::{RUN_KIND, SCHEDULE_KIND};
use serde_json::Value;

use crate::kubectl::{Kubectl, NOT_INSTALLED, text};

const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

/// Prints the logs of a run, a job or a schedule on a cluster, pod after pod.
#[derive(clap::Args)]
#[command(after_help = "Example:
  reelproof logs my-run")]
pub struct Logs {
    /// NAME or KIND/NAME.
    name: String,
    /// Only this phase of a run.
    #[arg(long)]
    phase: Option<String>,
    /// Goes on through later attempts and phases, to the end.
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    kubectl: Kubectl,
}

impl Logs {
    pub fn run(self) -> anyhow::Result<()> {
        let mut resource = self.kubectl.find(&self.name)?;
        let (kind, name) = (text(&resource["kind"]).to_owned(), text(&resource["metadata"]["name"]).to_owned());
        let selector = match kind.as_str() {
            kind if kind == RUN_KIND.name => format!("--selector=reelproof.io/run={name}"),
            kind if kind == SCHEDULE_KIND.name => format!("--selector=reelproof.io/schedule={name}"),
            _ => format!("--selector=reelproof.io/kind={kind},reelproof.io/job={name}"),
        };
        let phases = resource["spec"]["phases"].as_array().cloned().unwrap_or_default();
        if let Some(unknown) =
            self.phase.as_ref().filter(|&wanted| phases.iter().all(|phase| phase["name"] != **wanted))
        {
            bail!("{name} has no phase {unknown}; `reelproof status {name}` lists them");
        }
        let mut shown = BTreeSet::new();
        loop {
            let mut pods = self.kubectl.list("pods", &selector)?;
            let is_wanted = |pod: &Value| {
                self.phase.as_ref().is_none_or(|phase| pod["metadata"]["labels"]["reelproof.io/phase"] == **phase)
            };
            pods.retain(|pod| pod["status"]["phase"] != "Pending" && is_wanted(pod));
            pods.sort_by_key(|pod| ["creationTimestamp", "name"].map(|field| text(&pod["metadata"][field]).to_owned()));
            for pod in pods.iter().map(|pod| text(&pod["metadata"]["name"])).filter(|&pod| shown.insert(pod.to_owned()))
            {
                eprintln!("== {pod}");
                // A pod may have gone meanwhile, which kubectl then says.
                self.kubectl
                    .command(&["logs", pod, "--container=worker", &format!("--follow={}", self.follow)])
                    .status()
                    .context(NOT_INSTALLED)?;
            }
            if !self.follow || ["Succeeded", "Failed"].contains(&text(&resource["status"]["state"])) {
                break;
            }
            std::thread::sleep(BETWEEN_LOOKS);
            resource = self.kubectl.find(&format!("{kind}/{name}"))?;
        }
        if shown.is_empty() {
            tracing::warn!("no pod has started; `reelproof status {name}` says why");
        }
        Ok(())
    }
}
