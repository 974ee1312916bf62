//! What all controllers do with the API server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions};
use kube::runtime::controller::{Action, Config, Controller};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Client, Resource, ResourceExt};
use reelproof_crds::{Kind, Overview, State, Timestamp};
use reelproof_spec::to_json;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::attempt::Images;
use crate::backoff::Backoff;
use crate::metrics::Metrics;
use crate::resource::{api_resource, status_of};
use crate::watch::{Caches, Wakes};

const PASSES_AT_ONCE: u16 = 32;

pub struct Cluster {
    pub client: Client,
    /// For asking workers about their progress.
    pub http: reqwest::Client,
    pub images: Images,
    pub caches: Arc<Caches>,
    metrics: Arc<Metrics>,
    recorder: Recorder,
    backoff: Backoff,
}

/// A refusal with this HTTP status means that the wanted state already holds.
pub fn tolerate<T>(code: u16, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop),
    }
}

fn is_conflict(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 409)
}

fn retry_later(object: Arc<DynamicObject>, error: &kube::Error, cluster: Arc<Cluster>) -> Action {
    // A conflict only means that our copy was stale; the newer one is on its way.
    if !is_conflict(error) {
        tracing::warn!(name = object.name_any(), namespace = object.namespace(), "will retry: {error}");
    }
    cluster.back_off(&object)
}

impl Cluster {
    pub fn new(client: Client, images: Images, caches: Arc<Caches>, metrics: Arc<Metrics>) -> reqwest::Result<Self> {
        // Plain HTTP to pods: no proxy, no redirects, and no need for the system's certificates.
        let http = reqwest::Client::builder()
            .timeout(Duration::from_secs(1))
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        let recorder = Recorder::new(client.clone(), "reelproof-operator".into());
        let (http, backoff) = (http.tls_certs_only([]).build()?, Backoff::default());
        Ok(Self { client, http, images, caches, metrics, recorder, backoff })
    }

    pub fn back_off(&self, object: &DynamicObject) -> Action {
        Action::requeue(self.backoff.wait(object.uid().unwrap_or_default(), Instant::now()))
    }

    /// Reconciles each resource of a kind when it is woken.
    pub async fn control<F>(
        self: Arc<Self>,
        kind: Kind,
        wakes: Wakes,
        reconcile: impl Fn(Arc<DynamicObject>, Arc<Self>) -> F + Send,
    ) where
        F: Future<Output = kube::Result<Action>> + Send + 'static,
    {
        let counted = move |object, cluster: Arc<Self>| {
            let (began, pass) = (Instant::now(), reconcile(object, cluster.clone()));
            pass.inspect(move |result| {
                let result = result
                    .as_ref()
                    .map_or_else(|error| if is_conflict(error) { "conflict" } else { "error" }, |_| "ok");
                cluster.metrics.count(kind, result, began.elapsed());
            })
        };
        let controller =
            Controller::for_stream_with(futures::stream::pending(), self.caches.of(kind).clone(), api_resource(kind));
        let config = Config::default().concurrency(PASSES_AT_ONCE);
        controller.with_config(config).reconcile_on(wakes).run(counted, retry_later, self).count().await;
    }

    /// For a resource that has ended: deletes it once its time to live is over.
    pub async fn expire(&self, kind: Kind, object: &DynamicObject, overview: &Overview) -> kube::Result<Action> {
        let ttl = object.data["spec"]["ttlSecondsAfterFinished"].as_i64();
        let Some((ended, ttl)) = overview.ended_at().zip(ttl) else { return Ok(Action::await_change()) };
        if let left @ 1.. = ended.as_second() + ttl - Timestamp::now().as_second() {
            return Ok(Action::requeue(Duration::from_secs(left.min(86_400).unsigned_abs())));
        }
        // Not if it has been edited since.
        let unchanged = Preconditions { resource_version: object.resource_version(), uid: object.uid() };
        tolerate(
            404,
            self.beside(object, kind)
                .delete(&object.name_any(), &DeleteParams::background().preconditions(unchanged))
                .await,
        )?;
        Ok(Action::await_change())
    }

    pub fn beside(&self, object: &DynamicObject, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &object.namespace().unwrap_or_default(), &api_resource(kind))
    }

    /// Writes a status that has changed, and then an Event if its explanation has.
    pub async fn write_status<S>(&self, kind: Kind, object: &DynamicObject, status: &S) -> kube::Result<()>
    where
        S: Serialize + DeserializeOwned + Default + PartialEq,
    {
        if *status == status_of::<S>(object) {
            return Ok(());
        }
        let mut updated = object.clone();
        updated.data["status"] = to_json(status);
        self.beside(object, kind).replace_status(&object.name_any(), &PostParams::default(), &updated).await?;

        let (old, new): (Overview, Overview) = (status_of(object), status_of(&updated));
        let explained = new.explanation().filter(|&explanation| old.explanation() != Some(explanation));
        let is_news = |condition: &&Condition| {
            old.condition(&condition.type_).is_none_or(|old| old.status != "True" || old.message != condition.message)
        };
        let raised = new.conditions.iter().filter(|condition| condition.status == "True").filter(is_news);
        let raised = raised.filter(|condition| !["Succeeded", "Failed", "Ready"].contains(&condition.type_.as_str()));
        let explained = explained.map(|(reason, message)| {
            (
                reason,
                message,
                new.state == State::Failed || ["Waiting", "Retrying", "Interrupted", "Stalled"].contains(&reason),
            )
        });
        for (reason, message, trouble) in explained
            .into_iter()
            .chain(raised.map(|condition| (condition.reason.as_str(), condition.message.as_str(), true)))
        {
            let event = Event {
                type_: if trouble { EventType::Warning } else { EventType::Normal },
                reason: reason.into(),
                note: Some(message[..message.floor_char_boundary(1000)].into()),
                // The recorder folds events that differ only in their note into one, and keeps the first note.
                action: reelproof_crds::short_name("Reconcile", &[message]),
                secondary: None,
            };
            let (recorder, about) = (self.recorder.clone(), object.object_ref(&api_resource(kind)));
            // Nothing waits for an Event.
            tokio::spawn(async move {
                recorder
                    .publish(&event, &about)
                    .await
                    .unwrap_or_else(|error| tracing::warn!("cannot record an Event: {error}"))
            });
        }
        Ok(())
    }
}
