use std::path::PathBuf;

use reelproof_crds::Workload;
use reelproof_spec::{JobSpec, Quantity, Reference, Role};
use reelproof_worker::Checked;
use serde::Serialize;
use serde_json::json;

use crate::local_runs;
use crate::output::Output;
use crate::progress::Bar;

/// Checks a manifest with its models and data, and plans each phase's memory. Trains nothing, and fetches no weights.
#[derive(clap::Args)]
pub struct Check {
    /// A YAML file with a TrainingRun, one job or an EvalSchedule.
    file: PathBuf,
    /// The memory of each GPU that the manifest asks for, such as 40G. The default is what an "80 GB" card leaves free.
    #[arg(long, default_value = "78Gi", value_parser = bytes)]
    gpu_memory: usize,
    /// What each pod can upload in a second, for the time that a save takes.
    #[arg(long, default_value = "200M", value_parser = bytes)]
    upload_rate: usize,
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    Quantity::Text(text.into())
        .bytes()
        .filter(|&bytes| bytes >= 1 << 20)
        .ok_or("write an amount with its unit, such as 80G")
}

#[derive(Serialize)]
struct Phase {
    name: String,
    #[serde(flatten)]
    checked: Checked,
}

/// An earlier phase's model doesn't exist yet, but is the same kind of model as the one that phase starts from, and
/// will have been trained on that phase's frames.
fn with_stand_ins(mut job: JobSpec, earlier: &[(String, JobSpec)]) -> JobSpec {
    let maker = |reference: &Reference| {
        let found = earlier.iter().find(|(name, job)| reference.phase() == Some(name) && job.work.training().is_some());
        found.map(|(_, job)| &job.common)
    };
    for (_, evaluator) in job.work.inputs_mut().1.into_iter().filter(|(role, _)| *role == Role::Evaluator) {
        if let Some(evaluator) = evaluator
            && let Some(trained) = evaluator.model.as_ref().and_then(maker)
        {
            evaluator.video = Some(evaluator.video.take().unwrap_or_default().or(&trained.video()));
        }
    }
    job.for_each_reference(|reference| {
        *reference = maker(reference).and_then(|trained| trained.model.clone()).unwrap_or_else(|| reference.clone());
    });
    job
}

impl Check {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let manifest = crate::run::load(&self.file, None)?;
        let jobs = match manifest.workload {
            Workload::Run(phases) => phases,
            Workload::Job(job) => {
                vec![(manifest.resource["metadata"]["name"].as_str().unwrap_or_default().into(), *job)]
            }
        };
        let (mut earlier, mut phases) = (Vec::new(), Vec::new());
        for (name, job) in jobs {
            let (_bar, job) = (Bar::new(&name), with_stand_ins(job, &earlier));
            let checked = match local_runs::resolve(&job) {
                Ok(job) => reelproof_worker::check(&job, self.gpu_memory, self.upload_rate),
                Err(failure) => Checked { problems: vec![failure], ..Checked::default() },
            };
            phases.push(Phase { checked, name: name.clone() });
            earlier.push((name, job));
        }
        let mut problems = phases
            .iter()
            .flat_map(|phase| phase.checked.problems.iter().map(|problem| problem.clone().at(&phase.name)));
        let (first, more) = (problems.next(), problems.count());
        output.print(&json!({"valid": first.is_none(), "phases": phases}), || {
            phases.iter().map(describe).collect::<Vec<_>>().join("\n")
        })?;
        match first {
            Some(first) if more > 0 => Err(first.reason.because(format!("{first} (and {more} more)")).into()),
            first => first.map_or(Ok(()), |first| Err(first.into())),
        }
    }
}

fn describe(Phase { name, checked: Checked { rows, memory, save, problems } }: &Phase) -> String {
    let rows = rows.map_or("rows unknown".into(), |rows| format!("{rows} rows"));
    let mut lines = vec![format!("{name}: {}, {rows}", if problems.is_empty() { "ok" } else { "not ok" })];
    lines.extend(memory.iter().filter(|plan| plan.fits).map(|plan| format!("  memory: {plan}")));
    lines.extend(save.iter().map(|plan| format!("  save: {plan}")));
    lines.extend(problems.iter().map(|problem| format!("  problem: {problem}")));
    lines.join("\n")
}
