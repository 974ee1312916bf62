//! One watch for each type, into caches that every controller reads. Each change wakes the resources that it concerns.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, PodSpec};
use kube::api::{DynamicObject, ObjectMeta};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use reelproof_crds::{JOB_KINDS, Kind, RUN_KIND, SCHEDULE_KIND};
use serde::de::DeserializeOwned;

use crate::attempt::{KIND_LABEL, NAME_LABEL};
use crate::resource::{api_resource, is_owned_by};

/// Small pages keep the memory of a first listing down.
const PAGE: u32 = 50;

type Wake = ObjectRef<DynamicObject>;
pub type Wakes = UnboundedReceiver<Wake>;

pub fn kinds() -> impl Iterator<Item = Kind> {
    JOB_KINDS.into_iter().chain([RUN_KIND, SCHEDULE_KIND])
}

/// One namespace, or all.
#[derive(Clone)]
pub struct Scope {
    pub client: Client,
    pub namespace: Option<String>,
}

impl Scope {
    pub fn resources(&self, kind: Kind) -> Api<DynamicObject> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &api_resource(kind)),
            None => Api::all_with(self.client.clone(), &api_resource(kind)),
        }
    }

    fn built_in<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        self.namespace
            .as_ref()
            .map_or_else(|| Api::all(self.client.clone()), |namespace| Api::namespaced(self.client.clone(), namespace))
    }
}

#[derive(Clone)]
struct Waker(Arc<HashMap<&'static str, (Kind, UnboundedSender<Wake>)>>);

impl Waker {
    fn wake(&self, kind: &str, name: &str, beside: &ObjectMeta) {
        if let Some(((kind, sender), namespace)) = self.0.get(kind).zip(beside.namespace.as_ref()) {
            // The controller ends only with the process.
            let _ = sender.unbounded_send(ObjectRef::new_with(name, api_resource(*kind)).within(namespace));
        }
    }

    /// The resource that a Job or a pod is for.
    fn wake_by_labels(&self, meta: &ObjectMeta) {
        if let Some((kind, name)) =
            meta.labels.as_ref().and_then(|labels| labels.get(KIND_LABEL).zip(labels.get(NAME_LABEL)))
        {
            self.wake(kind, name, meta);
        }
    }
}

pub struct Caches {
    resources: HashMap<&'static str, Store<DynamicObject>>,
    pub jobs: Store<Job>,
    pub pods: Store<Pod>,
    /// The latest of each Job and pod, by its UID. A missing volume or a refused pod shows nowhere else.
    warnings: Warnings,
}

#[derive(Clone, Default)]
struct Warnings(Arc<Mutex<HashMap<String, String>>>);

impl Warnings {
    fn all(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn events<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl futures::Stream<Item = Result<watcher::Event<K>, watcher::Error>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher(api, config.page_size(PAGE)).default_backoff().inspect(|event| {
        event.as_ref().err().into_iter().for_each(|error| tracing::warn!("a watch will start again: {error}"))
    })
}

/// `strip` drops what is never read. `changed` is told of an object once the cache has the change, and whether it is gone.
fn cache<K>(
    api: Api<K>,
    config: watcher::Config,
    kind: K::DynamicType,
    strip: fn(&mut K),
    changed: impl Fn(&K, bool) + Send + 'static,
) -> Store<K>
where
    K: Resource<DynamicType: Eq + Hash + Clone + Send + Sync>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + Sync
        + 'static,
{
    let writer = Writer::new(kind);
    let (store, own) = (writer.as_reader(), writer.as_reader());
    let stream = events(api, config).modify(move |object| {
        object.meta_mut().managed_fields = None;
        strip(object);
    });
    tokio::spawn(stream.reflect(writer).for_each(move |event| {
        match event {
            Ok(watcher::Event::Apply(object)) => changed(&object, false),
            Ok(watcher::Event::Delete(object)) => changed(&object, true),
            Ok(watcher::Event::InitDone) => own.state().iter().for_each(|object| changed(object, false)),
            _ => {}
        }
        std::future::ready(())
    }));
    store
}

impl Caches {
    /// Returns once they are filled.
    pub async fn start(scope: &Scope) -> anyhow::Result<(Self, HashMap<&'static str, Wakes>)> {
        let channels = kinds()
            .map(|kind| (kind, unbounded()))
            .map(|(kind, (sender, wakes))| ((kind.name, (kind, sender)), (kind.name, wakes)));
        let (senders, wakes): (HashMap<_, _>, _) = channels.unzip();
        let (waker, warnings) = (Waker(senders.into()), Warnings::default());
        let of_kind = |kind: Kind| {
            let waker = waker.clone();
            let changed = move |object: &DynamicObject, _| {
                waker.wake(kind.name, &object.name_any(), object.meta());
                object.owner_references().iter().for_each(|owner| waker.wake(&owner.kind, &owner.name, object.meta()));
            };
            (kind.name, cache(scope.resources(kind), watcher::Config::default(), api_resource(kind), |_| {}, changed))
        };
        let (ours, owned) = (watcher::Config::default().labels(KIND_LABEL), (waker.clone(), warnings.clone()));
        let changed = move |meta: &ObjectMeta, is_gone: bool| {
            meta.uid.iter().filter(|_| is_gone).for_each(|uid| drop(owned.1.all().remove(uid)));
            owned.0.wake_by_labels(meta);
        };
        let (of_job, strip_job) = (changed.clone(), |job: &mut Job| {
            job.spec.iter_mut().for_each(|spec| (spec.template, spec.selector) = Default::default())
        });
        let strip_pod = |pod: &mut Pod| {
            pod.spec = pod.spec.take().map(|spec| PodSpec {
                termination_grace_period_seconds: spec.termination_grace_period_seconds,
                ..PodSpec::default()
            });
        };
        let caches = Self {
            resources: kinds().map(of_kind).collect(),
            jobs: cache(scope.built_in(), ours.clone(), (), strip_job, move |job, is_gone| of_job(job.meta(), is_gone)),
            pods: cache(scope.built_in(), ours, (), strip_pod, move |pod, is_gone| changed(pod.meta(), is_gone)),
            warnings,
        };
        futures::future::try_join_all(caches.resources.values().map(Store::wait_until_ready)).await?;
        futures::try_join!(caches.jobs.wait_until_ready(), caches.pods.wait_until_ready())?;
        caches.watch_warnings(scope, waker);
        Ok((caches, wakes))
    }

    /// Only those about our own Jobs and pods are kept.
    fn watch_warnings(&self, scope: &Scope, waker: Waker) {
        let (jobs, pods, warnings) = (self.jobs.clone(), self.pods.clone(), self.warnings.clone());
        let note = move |Event { involved_object: about, message, .. }: Event| {
            let (name, namespace) = (about.name?, about.namespace?);
            let meta = match about.kind?.as_str() {
                "Job" => jobs.get(&ObjectRef::new(&name).within(&namespace))?.metadata.clone(),
                "Pod" => pods.get(&ObjectRef::new(&name).within(&namespace))?.metadata.clone(),
                _ => return None,
            };
            warnings.all().insert(about.uid.filter(|uid| meta.uid.as_ref() == Some(uid))?, message?);
            waker.wake_by_labels(&meta);
            Some(())
        };
        let stream =
            events(scope.built_in::<Event>(), watcher::Config::default().fields("type=Warning")).applied_objects();
        tokio::spawn(stream.for_each(move |event| {
            event.ok().and_then(&note);
            std::future::ready(())
        }));
    }

    pub fn of(&self, kind: Kind) -> &Store<DynamicObject> {
        &self.resources[kind.name]
    }

    pub fn get(&self, kind: Kind, name: &str, beside: &DynamicObject) -> Option<Arc<DynamicObject>> {
        self.of(kind).get(&ObjectRef::new_with(name, api_resource(kind)).within(&beside.namespace()?))
    }

    pub fn warning(&self, uid: Option<String>) -> Option<String> {
        self.warnings.all().get(&uid?).cloned()
    }
}

pub fn children<K: Resource<DynamicType: Eq + Hash + Clone> + Clone>(
    store: &Store<K>,
    parent: &impl Resource,
) -> Vec<Arc<K>> {
    store.state().into_iter().filter(|child| is_owned_by(&**child, parent)).collect()
}
