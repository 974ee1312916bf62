//! Keeps a TrainingRun's job resources as its phases need them.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, PostParams};
use kube::runtime::controller::Action;
use reelproof_crds::{Child, JOB_KINDS, Kind, RUN_KIND, RunStatus, State, Workload, decide_run, short_name};
use reelproof_spec::JobSpec;

use crate::cluster::{Cluster, tolerate};
use crate::resource::{PHASE_LABEL, RUN_LABEL, api_resource, moment, owner, status_of, workload};
use crate::watch::children;

type PhaseJob = (Kind, Arc<DynamicObject>);

pub async fn reconcile(run: Arc<DynamicObject>, cluster: Arc<Cluster>) -> kube::Result<Action> {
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
    let jobs = jobs_of(&cluster, &run);
    let child = |(phase, (kind, job)): (&String, &PhaseJob)| match Workload::of(kind.name, &job.data["spec"]) {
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
    outcome?;
    cluster.expire(RUN_KIND, &run, &decision.status.overview).await
}

/// By phase. One that was just created may be missing, and is then refused as already there.
fn jobs_of(cluster: &Cluster, run: &DynamicObject) -> BTreeMap<String, PhaseJob> {
    let jobs = JOB_KINDS
        .into_iter()
        .flat_map(|kind| children(cluster.caches.of(kind), run).into_iter().map(move |job| (kind, job)));
    jobs.filter_map(|(kind, job)| Some((job.labels().get(PHASE_LABEL)?.clone(), (kind, job)))).collect()
}

async fn delete(cluster: &Cluster, (kind, job): &PhaseJob) -> kube::Result<()> {
    tolerate(404, cluster.beside(job, *kind).delete(&job.name_any(), &DeleteParams::background()).await)
}

async fn apply(
    cluster: &Cluster,
    run: &DynamicObject,
    phase: &str,
    spec: &JobSpec,
    old: Option<&PhaseJob>,
) -> kube::Result<()> {
    let (kind, run_name) = (Kind::of(&spec.work), run.name_any());
    let api = cluster.beside(run, kind);
    match old {
        Some((old_kind, job)) if *old_kind == kind => {
            let mut job = DynamicObject::clone(job);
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
