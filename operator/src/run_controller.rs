//! Keeps a TrainingRun's job resources as its phases need them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams};
use kube::runtime::controller::Action;
use kube::runtime::{Controller, watcher};
use reelproof_crds::{Child, JOB_KINDS, Kind, RUN_KIND, RunStatus, State, Workload, decide_run, short_name};
use reelproof_spec::JobSpec;

use crate::cluster::{
    Cluster, PHASE_LABEL, RUN_LABEL, api_resource, is_owned_by, moment, owner, retry_later, status_of, tolerate,
    workload,
};

pub async fn control(cluster: Arc<Cluster>) {
    let runs = Controller::new_with(cluster.everywhere(RUN_KIND), watcher::Config::default(), api_resource(RUN_KIND));
    let with_jobs = JOB_KINDS.into_iter().fold(runs, |runs, kind| {
        runs.owns_with(cluster.everywhere(kind), api_resource(kind), watcher::Config::default().labels(RUN_LABEL))
    });
    with_jobs.shutdown_on_signal().run(reconcile, retry_later, cluster).count().await;
}

async fn reconcile(run: Arc<DynamicObject>, cluster: Arc<Cluster>) -> kube::Result<Action> {
    if run.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let mut status: RunStatus = status_of(&run);
    let phases = match workload(RUN_KIND, &run) {
        Ok(Workload::Run(phases)) => phases,
        Ok(Workload::Job(_)) => unreachable!("a TrainingRun is read as a run"),
        Err(failure) => {
            status.overview.set_state(State::Failed, "InvalidSpec", &failure.message, moment(&run));
            return cluster.write_status(RUN_KIND, &run, &status).await.map(|()| Action::await_change());
        }
    };
    let jobs = jobs_of(&cluster, &run).await?;
    let child =
        |(phase, (kind, job)): (&String, &(Kind, DynamicObject))| match Workload::of(kind.name, &job.data["spec"]) {
            Ok(Workload::Job(spec)) => Some((phase.clone(), Child { spec: *spec, status: status_of(job) })),
            _ => None,
        };
    let mut decision = decide_run(&phases, &status, &jobs.iter().filter_map(child).collect(), moment(&run));

    for phase in &decision.delete {
        delete(&cluster, &jobs[phase]).await?;
    }
    let mut outcome = Ok(());
    for (phase, spec) in &decision.apply {
        let applied = apply(&cluster, &run, phase, spec, jobs.get(phase)).await;
        if let Err(kube::Error::Api(refusal)) = &applied
            && refusal.code != 409
        {
            let (overview, message) = (&mut decision.status.overview, format!("phase {phase}: {}", refusal.message));
            overview.set_state(overview.state, "Waiting", &message, moment(&run));
        }
        outcome = outcome.and(applied);
    }
    cluster.write_status(RUN_KIND, &run, &decision.status).await?;
    outcome.map(|()| Action::await_change())
}

/// By phase. Read from the API server, not a cache, so that a job just created is never missed.
async fn jobs_of(cluster: &Cluster, run: &DynamicObject) -> kube::Result<BTreeMap<String, (Kind, DynamicObject)>> {
    let (selector, mut jobs) =
        (ListParams::default().labels(&format!("{RUN_LABEL}={}", run.name_any())), BTreeMap::new());
    for kind in JOB_KINDS {
        let own = cluster.beside(run, kind).list(&selector).await?.into_iter().filter(|job| is_owned_by(job, run));
        jobs.extend(own.filter_map(|job| Some((job.labels().get(PHASE_LABEL)?.clone(), (kind, job)))));
    }
    Ok(jobs)
}

async fn delete(cluster: &Cluster, (kind, job): &(Kind, DynamicObject)) -> kube::Result<()> {
    tolerate(404, cluster.beside(job, *kind).delete(&job.name_any(), &DeleteParams::background()).await)
}

async fn apply(
    cluster: &Cluster,
    run: &DynamicObject,
    phase: &str,
    spec: &JobSpec,
    old: Option<&(Kind, DynamicObject)>,
) -> kube::Result<()> {
    let (kind, run_name) = (Kind::of(&spec.work), run.name_any());
    let api = cluster.beside(run, kind);
    match old {
        Some((old_kind, job)) if *old_kind == kind => {
            let mut job = job.clone();
            job.data["spec"] = Kind::spec_of(spec);
            return api.replace(&job.name_any(), &PostParams::default(), &job).await.map(drop);
        }
        Some(of_another_kind) => delete(cluster, of_another_kind).await?,
        None => {}
    }
    let mut job =
        DynamicObject::new(&short_name(&format!("{run_name}-{phase}"), &[&run_name, phase]), &api_resource(kind));
    job.metadata.labels = Some([(RUN_LABEL.into(), run_name), (PHASE_LABEL.into(), phase.into())].into());
    job.metadata.owner_references = Some(owner(RUN_KIND, run));
    api.create(&PostParams::default(), &job.data(serde_json::json!({"spec": Kind::spec_of(spec)}))).await.map(drop)
}
