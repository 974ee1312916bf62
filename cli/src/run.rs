//! Runs a manifest on this machine, by the same decisions as the operator, one attempt at a time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use reelproof_crds::{
    Attempt, AttemptState, Child, JobStatus, Manifest, Moment, Overview, RunStatus, State, Timestamp, Workload,
    decide_job, decide_run, headline, read_manifest,
};
use reelproof_spec::{Failure, JobSpec, Order, Outcome, Owner, Reason, Reference, Storage, Summary, to_json};
use reelproof_store::{Cache, Secrets};
use reelproof_worker::{Host, Site, carry_out};

use crate::local_runs;
use crate::output::{Output, table};
use crate::progress::Bar;

const DEFAULT_STORAGE: &str = "reelproof-storage";

/// Runs the same manifest that `kubectl apply` takes, with no cluster. Run it again to resume.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  reelproof run run.yaml
  reelproof run run.yaml --storage s3://ml/reelproof -o json")]
pub struct Run {
    /// A YAML file with a TrainingRun, one job, or an EvalSchedule, which is evaluated once, now.
    file: PathBuf,
    /// A folder or s3://BUCKET/PREFIX, in place of spec.storage. [default: spec.storage, or else reelproof-storage beside the file]
    #[arg(long)]
    storage: Option<String>,
}

impl Run {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let Manifest { mut resource, workload } = load(&self.file, self.storage.as_deref())?;
        let stop = crate::stop_flag(false)?;
        let name = resource["metadata"]["name"].as_str().unwrap_or_default();
        let (status, overview, phases) = match workload {
            Workload::Run(phases) => {
                let status = run_phases((&self.file, name), &phases, &stop);
                (to_json(&status), status.overview, status.phases)
            }
            Workload::Job(job) => {
                let status = run_job(name, &job, owner(&self.file, name, [&*job]), &stop, &|_| {});
                (to_json(&status), status.overview.clone(), vec![status.as_phase(name)])
            }
        };
        resource["status"] = status;
        let mut rows = vec![["PHASE", "STATE", "METRIC", "OUTPUT"].map(String::from).to_vec()];
        for phase in phases {
            let state = if phase.results.reused { "Reused".into() } else { format!("{:?}", phase.state) };
            rows.push(vec![
                phase.name,
                state,
                headline(&phase.results.metrics).unwrap_or_default(),
                phase.results.output.unwrap_or_default(),
            ]);
        }
        output.print(&resource, || table(&rows))?;
        Ok(verdict(&overview)?)
    }
}

/// Reads a manifest, and makes its paths absolute and its storage definite.
pub fn load(file: &Path, storage: Option<&str>) -> Result<Manifest, Failure> {
    let unreadable = |error| Reason::InvalidSpec.because(format!("{error}; name a YAML file saved as UTF-8"));
    let text = std::fs::read_to_string(file).map_err(unreadable);
    let mut manifest = text.and_then(|text| read_manifest(&text)).map_err(|failure| failure.at(file.display()))?;
    let storage_in = |uri: &str, folder: &Path| {
        let mut uri = Reference::from(uri);
        uri.make_relative_to(folder);
        Storage { uri, endpoint: None, region: None, secret_ref: None }
    };
    let (folder, here) = (std::path::absolute(file)?.with_file_name(""), std::env::current_dir()?);
    for job in manifest.workload.jobs_mut() {
        job.for_each_reference(|reference| reference.make_relative_to(&folder));
        let chosen = storage.map(|uri| storage_in(uri, &here)).or(job.common.storage.take());
        job.common.storage = Some(chosen.unwrap_or_else(|| storage_in(DEFAULT_STORAGE, &folder)));
    }
    Ok(manifest)
}

/// Anything but success is a failure of the command.
pub fn verdict(overview: &Overview) -> Result<(), Failure> {
    let (reason, message) = overview.explanation().unwrap_or_default();
    match overview.state {
        State::Succeeded => Ok(()),
        State::Failed => Err(serde_json::from_value(reason.into()).unwrap_or(Reason::WorkerCrashed).because(message)),
        State::Suspended => Err(Reason::InvalidSpec.because(message)),
        State::Pending | State::Running => Err(Reason::Interrupted.because("stopped; run the same command to go on")),
    }
}

fn moment() -> Moment {
    Moment { now: Timestamp::now(), generation: None }
}

/// Two manifests may have one name, on one machine or on several.
fn owner<'a>(file: &Path, name: &str, jobs: impl IntoIterator<Item = &'a JobSpec>) -> Owner {
    let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    Owner::new(format!("local/{name}"), format!("{machine}{:?}", file.canonicalize().ok()), jobs)
}

pub fn run_phases((file, run): (&Path, &str), phases: &[(String, JobSpec)], stop: &AtomicBool) -> RunStatus {
    let (mut status, mut children) = (RunStatus::default(), BTreeMap::new());
    loop {
        let decision = decide_run(phases, &status, &children, moment());
        status = decision.status;
        match decision.apply.into_iter().next() {
            Some((name, spec)) if !stop.load(Ordering::Relaxed) => {
                let record = |own: &JobStatus| {
                    let mut status = status.clone();
                    status
                        .phases
                        .iter_mut()
                        .filter(|phase| phase.name == name)
                        .for_each(|phase| *phase = own.as_phase(&name));
                    local_runs::record(&spec, run, &status);
                };
                let status = run_job(
                    &name,
                    &spec,
                    owner(file, &format!("{run}/{name}"), phases.iter().map(|(_, job)| job)),
                    stop,
                    &record,
                );
                children.insert(name, Child { spec, status });
            }
            _ => return status,
        }
    }
}

/// `record` is told of the status whenever there are checkpoints or an output to find.
fn run_job(name: &str, spec: &JobSpec, owner: Owner, stop: &AtomicBool, record: &dyn Fn(&JobStatus)) -> JobStatus {
    let (mut status, mut attempts, started) = (JobStatus::default(), Vec::new(), Instant::now());
    loop {
        let decision = decide_job(spec, &status, &attempts, moment());
        if decision.status.attempt.not_before > status.attempt.not_before {
            tracing::warn!(
                "{name}: trying again after: {}",
                decision.status.overview.explanation().unwrap_or_default().1
            );
        }
        if decision.status.results != status.results
            && (decision.status.results.checkpoints.is_some() || decision.status.results.output.is_some())
        {
            record(&decision.status);
        }
        status = decision.status;
        if status.overview.state != State::Pending || stop.load(Ordering::Relaxed) {
            break;
        }
        let Some(order) = decision.start else {
            std::thread::sleep(Duration::from_millis(200));
            continue;
        };
        let bar = Bar::new(name);
        let host = Host {
            site: Site::Machine,
            secrets: Secrets::Environment,
            cache: Cache::of_user(),
            on_progress: &|report| bar.show(report),
            stop,
        };
        let summary = match local_runs::resolve(&order.spec) {
            Err(failure) if order.pins.is_none() => Summary::new(Outcome::Failed(failure), None),
            resolved => carry_out(
                &Order { spec: resolved.unwrap_or(order.spec), pins: order.pins, owner: Some(owner.clone()) },
                host,
            ),
        };
        attempts = vec![Attempt { number: status.attempt.number, state: AttemptState::Ended(Some(summary)) }];
    }
    let Overview { state, headline, conditions, .. } = &status.overview;
    let metric = headline.as_ref().map(|headline| format!(", {headline}")).unwrap_or_default();
    tracing::info!("{name}: {state:?} after {:.0} s{metric}", started.elapsed().as_secs_f64());
    for condition in
        conditions.iter().filter(|condition| ["NoLearningSignal", "Regressed"].contains(&condition.type_.as_str()))
    {
        tracing::warn!("{name}: {}", condition.message);
    }
    status
}
