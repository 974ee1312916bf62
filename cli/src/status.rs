use std::io::IsTerminal;
use std::time::Duration;

use indicatif::HumanDuration;
use reelproof_crds::{
    JobStatus, Overview, PhaseStatus, RUN_KIND, RunStatus, SCHEDULE_KIND, ScheduleStatus, State, Workload, headline,
};
use serde::Deserialize;
use serde_json::Value;

use crate::kubectl::{Kubectl, text};
use crate::output::{Output, print_lines, printable, table};

const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

/// Shows a run's phases, a job or a schedule on a cluster. On a terminal it follows a run or a job to its end.
#[derive(clap::Args)]
#[command(after_help = "Example:
  reelproof status my-run")]
pub struct Status {
    /// NAME or KIND/NAME.
    name: String,
    /// Whether to keep showing changes. [default: on a terminal]
    #[arg(short, long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    watch: Option<bool>,
    #[command(flatten)]
    kubectl: Kubectl,
}

impl Status {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (mut resource, on_terminal, mut shown) =
            (self.kubectl.find(&self.name)?, std::io::stdout().is_terminal(), String::new());
        let (name, is_schedule) = (
            format!("{}/{}", text(&resource["kind"]), text(&resource["metadata"]["name"])),
            resource["kind"] == SCHEDULE_KIND.name,
        );
        while output == Output::Text && self.watch.unwrap_or(on_terminal && !is_schedule) {
            let now = printable(&describe(&resource));
            if now != shown {
                // Back to where the last frame began, clearing from there.
                let clear = if on_terminal && !shown.is_empty() {
                    format!("\x1b[{}F\x1b[J", shown.lines().count())
                } else {
                    String::new()
                };
                let has_ended = status::<Overview>(&resource).state.has_ended();
                print_lines([if on_terminal && !has_ended {
                    format!("{clear}\x1b[?7l{now}\x1b[?7h")
                } else {
                    clear + &now
                }])?;
                if has_ended {
                    return Ok(());
                }
                shown = now;
            }
            std::thread::sleep(BETWEEN_LOOKS);
            resource = self.kubectl.find(&name)?;
        }
        output.print(&resource, || describe(&resource))
    }
}

fn status<T: for<'a> Deserialize<'a> + Default>(resource: &Value) -> T {
    T::deserialize(&resource["status"]).unwrap_or_default()
}

/// A run's phases, a schedule's evaluations from the oldest, or a job itself.
pub fn parts_of(resource: &Value) -> Vec<PhaseStatus> {
    match text(&resource["kind"]) {
        kind if kind == RUN_KIND.name => status::<RunStatus>(resource).phases,
        kind if kind == SCHEDULE_KIND.name => {
            let history = status::<ScheduleStatus>(resource).history.into_iter().rev();
            history.map(|one| PhaseStatus { name: one.job, state: one.state, results: one.results }).collect()
        }
        _ => vec![status::<JobStatus>(resource).as_phase(text(&resource["metadata"]["name"]))],
    }
}

fn describe(resource: &Value) -> String {
    let phases = match Workload::of(text(&resource["kind"]), &resource["spec"]) {
        Ok(Workload::Run(phases)) => phases,
        _ => Vec::new(),
    };
    let mut rows = vec![["NAME", "AFTER", "STATE", "PROGRESS", "LEFT", "METRIC"].map(String::from).to_vec()];
    for PhaseStatus { name, state, results } in parts_of(resource) {
        let after =
            phases.iter().position(|(phase, _)| *phase == name).map(|index| reelproof_crds::awaited(&phases, index));
        let state = if results.reused && state == State::Succeeded { "Reused".into() } else { format!("{state:?}") };
        let steps = results.progress.map(|progress| format!("{}/{}", progress.step, progress.total));
        let left = results
            .progress
            .and_then(|progress| progress.seconds_left)
            .map(|left| HumanDuration(Duration::from_secs(left)).to_string());
        let cells =
            [after.map(|after| Vec::from_iter(after).join(",")), Some(state), steps, left, headline(&results.metrics)];
        rows.push([name].into_iter().chain(cells.map(Option::unwrap_or_default)).collect());
    }
    let overview: Overview = status(resource);
    let raised = overview
        .conditions
        .iter()
        .filter(|condition| condition.status == "True" && !["Succeeded", "Failed"].contains(&condition.type_.as_str()));
    let notes = overview
        .explanation()
        .into_iter()
        .chain(raised.map(|condition| (condition.type_.as_str(), condition.message.as_str())));
    let title = format!("{} {}: {:?}", text(&resource["kind"]), text(&resource["metadata"]["name"]), overview.state);
    [title, table(&rows)]
        .into_iter()
        .chain(notes.map(|(reason, message)| format!("{reason}: {message}")))
        .collect::<Vec<_>>()
        .join("\n")
}
