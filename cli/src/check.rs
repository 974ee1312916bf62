use std::collections::BTreeMap;
use std::path::PathBuf;

use reelproof_crds::Workload;
use reelproof_spec::{JobSpec, Quantity, Reference, Role};
use reelproof_worker::{CheckSettings, Checked};
use serde::Serialize;
use serde_json::json;

use crate::local_runs;
use crate::output::Output;
use crate::progress::Bar;

/// Lists every problem in a manifest, its models and its data; sums the data up, and plans each phase's memory.
///
/// Trains nothing, and fetches no weights.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  reelproof check run.yaml
  reelproof check run.yaml --clips 1000000 --gpu-memory 40G -o json")]
pub struct Check {
    /// A YAML file with a TrainingRun, one job or an EvalSchedule.
    file: PathBuf,
    /// The memory of each GPU that the manifest asks for, such as 40G. The default is what an "80 GB" card leaves free.
    #[arg(long, default_value = "78Gi", value_parser = bytes)]
    gpu_memory: usize,
    /// What each pod can upload in a second, for the time that a save takes.
    #[arg(long, default_value = "200M", value_parser = bytes)]
    upload_rate: usize,
    /// How many of each phase's clips are opened, spread through its rows.
    #[arg(long, default_value_t = 100)]
    clips: usize,
    /// A phase's rows are read until this many problems are found.
    #[arg(long, default_value_t = 1000)]
    max_problems: usize,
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
    /// For an evaluation, how many of its videos and images each training phase has too.
    #[serde(rename = "sharedMedia")]
    shared_media: BTreeMap<String, usize>,
}

/// A score on clips that were trained on says little about new ones.
fn note_shared_media(phases: &mut [Phase], jobs: &[(String, JobSpec)]) {
    for (index, _) in jobs.iter().enumerate().filter(|(_, (_, job))| job.work.eval().is_some()) {
        for (other, (name, _)) in jobs.iter().enumerate().filter(|(_, (_, job))| job.work.eval().is_none()) {
            let Some((own, theirs)) = phases[index].checked.data.as_ref().zip(phases[other].checked.data.as_ref())
            else {
                continue;
            };
            let mut shared = own.uris.intersection(&theirs.uris);
            let (count, all) = (shared.clone().count(), own.uris.len());
            let warning = shared.next().map(|first| {
                format!("{count} of its {all} videos and images are also in {name}, such as {first}; give both the same holdOut")
            });
            phases[index].checked.warnings.extend(warning);
            phases[index].shared_media.insert(name.clone(), count);
        }
    }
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
        let Self { gpu_memory, upload_rate, clips: clips_to_open, max_problems: most_problems, .. } = self;
        let settings = CheckSettings { gpu_memory, upload_rate, clips_to_open, most_problems };
        let (mut earlier, mut phases) = (Vec::new(), Vec::new());
        for (name, job) in jobs {
            let (_bar, job) = (Bar::new(&name), with_stand_ins(job, &earlier));
            let checked = match local_runs::resolve(&job) {
                Ok(job) => reelproof_worker::check(&job, &settings),
                Err(failure) => Checked { problems: vec![failure], ..Checked::default() },
            };
            phases.push(Phase { checked, name: name.clone(), shared_media: BTreeMap::new() });
            earlier.push((name, job));
        }
        note_shared_media(&mut phases, &earlier);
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

fn describe(Phase { name, checked: Checked { rows, data, memory, save, problems, warnings }, .. }: &Phase) -> String {
    let rows = rows.map_or("rows unknown".into(), |rows| format!("{rows} rows"));
    let mut lines = vec![format!("{name}: {}, {rows}", if problems.is_empty() { "ok" } else { "not ok" })];
    lines.extend(data.iter().flat_map(|data| Vec::from_iter(data.to_string().lines().map(|line| format!("  {line}")))));
    lines.extend(memory.iter().filter(|plan| plan.fits).map(|plan| format!("  memory: {plan}")));
    lines.extend(save.iter().map(|plan| format!("  save: {plan}")));
    lines.extend(warnings.iter().map(|warning| format!("  warning: {warning}")));
    lines.extend(problems.iter().map(|problem| format!("  problem: {problem}")));
    lines.join("\n")
}
