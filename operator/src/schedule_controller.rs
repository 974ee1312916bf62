//! Creates an EvalSchedule's EvalJobs.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams};
use kube::runtime::controller::Action;

use reelproof_crds::{
    EVAL_KIND, Evaluated, Kind, RUN_NOW, SCHEDULE_KIND, Schedule, ScheduleStatus, Timestamp, Workload, decide_schedule,
    timing_of,
};

use crate::cluster::{Cluster, tolerate};
use crate::resource::{SCHEDULE_LABEL, api_resource, is_owned_by, moment, owner, status_of, workload};

/// A timer stands still while a machine sleeps, and knows nothing of a corrected clock.
const LONGEST_SLEEP: Duration = Duration::from_mins(5);

fn created(object: &DynamicObject) -> Timestamp {
    object.creation_timestamp().map_or_else(Timestamp::now, |time| time.0)
}

pub async fn reconcile(cached: Arc<DynamicObject>, cluster: Arc<Cluster>) -> kube::Result<Action> {
    // A stale status would start a time's evaluation again, or take a job that was just replaced for a deleted one.
    let object = cluster.beside(&cached, SCHEDULE_KIND).get_opt(&cached.name_any()).await?;
    let Some(object) = object.filter(|object| object.metadata.deletion_timestamp.is_none()) else {
        return Ok(Action::await_change());
    };
    let (mut status, moment, name): (ScheduleStatus, _, _) = (status_of(&object), moment(&object), object.name_any());
    let timing = timing_of(&object.data["spec"]).and_then(|timing| Ok((timing.clock()?, timing)));
    let (job, (clock, timing)) = match workload(SCHEDULE_KIND, &object).and_then(|workload| Ok((workload, timing?))) {
        Ok((Workload::Job(job), timing)) => (job, timing),
        Ok((Workload::Run(_), _)) => unreachable!("a schedule is read as a job"),
        Err(failure) => {
            status.refuse(&failure, moment);
            return cluster.write_status(SCHEDULE_KIND, &object, &status).await.map(|()| Action::await_change());
        }
    };
    let api = cluster.beside(&object, EVAL_KIND);
    let listed = api.list(&ListParams::default().labels(&format!("{SCHEDULE_LABEL}={name}"))).await?;
    let own = listed.iter().filter(|job| is_owned_by(*job, &object) && job.metadata.deletion_timestamp.is_none());
    let jobs = own.map(|job| Evaluated::new(job.name_any(), created(job), &status_of(job))).collect();
    let request = object.annotations().get(RUN_NOW).map(String::as_str);
    let decision = decide_schedule(
        &timing,
        &clock,
        Schedule { name: &name, created: created(&object), request, status: status.clone(), jobs },
        moment,
    );

    for old in &decision.delete {
        tolerate(404, api.delete(old, &DeleteParams::background()).await)?;
    }
    for new in &decision.create {
        let mut new =
            DynamicObject::new(new, &api_resource(EVAL_KIND)).data(serde_json::json!({"spec": Kind::spec_of(&job)}));
        (new.metadata.labels, new.metadata.owner_references) =
            (Some([(SCHEDULE_LABEL.into(), name.clone())].into()), Some(owner(SCHEDULE_KIND, &object)));
        // The time stays due, so it is tried again.
        if let Err(error) = api.create(&PostParams::default(), &new).await {
            if let kube::Error::Api(refusal) = &error
                && refusal.code != 409
            {
                status.miss("Refused", &format!("the EvalJob can't be created: {}", refusal.message), moment);
                cluster.write_status(SCHEDULE_KIND, &object, &status).await?;
            }
            return Err(error);
        }
    }
    cluster.write_status(SCHEDULE_KIND, &object, &decision.status).await?;
    let wait = decision
        .status
        .next_schedule_time
        .map(|next| next.0.duration_since(Timestamp::now()).try_into().unwrap_or_default());
    Ok(Action::requeue(wait.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)))
}
