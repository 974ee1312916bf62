//! The probes, and Prometheus's metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use kube::ResourceExt;
use reelproof_crds::Kind;
use reelproof_spec::{EXPOSITION_TYPE, Exposition};
use tiny_http::{Header, Request, Response, Server};
use tokio::runtime::Handle;

use crate::watch::{Caches, kinds};

#[derive(Default)]
pub struct Metrics {
    /// Their number and their seconds, by kind and result.
    reconciles: Mutex<BTreeMap<[&'static str; 2], [f64; 2]>>,
    /// Only the leader has them.
    pub caches: OnceLock<Arc<Caches>>,
}

impl Metrics {
    fn reconciles(&self) -> MutexGuard<'_, BTreeMap<[&'static str; 2], [f64; 2]>> {
        self.reconciles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn count(&self, kind: Kind, result: &'static str, time: Duration) {
        let mut all = self.reconciles();
        let [number, seconds] = all.entry([kind.name, result]).or_default();
        (*number, *seconds) = (*number + 1.0, *seconds + time.as_secs_f64());
    }

    fn page(&self) -> String {
        let (mut page, mut states, mut raised) = (Exposition::default(), BTreeMap::new(), Vec::new());
        page.add("leader", "1 for the replica that is at work.", [], [([], f64::from(self.caches.get().is_some()))]);
        for (index, name, help) in
            [(0, "reconciles_total", "Passes over a resource."), (1, "reconcile_seconds_total", "Their time.")]
        {
            page.add(
                name,
                help,
                ["kind", "result"],
                self.reconciles().iter().map(|(labels, sums)| (labels.map(String::from), sums[index])),
            );
        }
        for (kind, resource) in kinds().flat_map(|kind| {
            self.caches.get().into_iter().flat_map(move |caches| caches.of(kind).state()).map(move |one| (kind, one))
        }) {
            let (status, text) =
                (&resource.data["status"], |value: &serde_json::Value| value.as_str().unwrap_or("Pending").to_owned());
            *states.entry([kind.name.into(), text(&status["state"])]).or_insert(0.0) += 1.0;
            let conditions =
                status["conditions"].as_array().into_iter().flatten().filter(|condition| condition["status"] == "True");
            let troubles = conditions
                .map(|condition| text(&condition["type"]))
                .filter(|kind| !["Succeeded", "Ready"].contains(&kind.as_str()));
            raised.extend(troubles.map(|trouble| {
                ([kind.name.into(), resource.namespace().unwrap_or_default(), resource.name_any(), trouble], 1.0)
            }));
        }
        page.add("resources", "Runs, jobs and schedules.", ["kind", "state"], states);
        page.add(
            "condition",
            "1 for each condition that calls for attention.",
            ["kind", "resource_namespace", "name", "condition"],
            raised,
        );
        page.0
    }

    fn answer(&self, request: Request) {
        let response = match request.url() {
            "/healthz" => Response::from_string("ok"),
            "/metrics" => EXPOSITION_TYPE
                .parse::<Header>()
                .into_iter()
                .fold(Response::from_string(self.page()), Response::with_header),
            _ => Response::from_string("").with_status_code(404),
        };
        // A caller that has gone will ask again.
        let _ = request.respond(response);
    }

    pub fn serve(self: Arc<Self>, port: u16) -> anyhow::Result<()> {
        let server = Server::http(("::", port)).or_else(|_| Server::http(("0.0.0.0", port)));
        let (server, runtime) = (
            server.map_err(|error| anyhow::anyhow!("cannot listen on port {port}: {error}; choose another --port"))?,
            Handle::current(),
        );
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                // The controllers' thread takes a turn first, so a probe fails if that is stuck.
                let _ = runtime.block_on(runtime.spawn(async {}));
                self.answer(request);
            }
        });
        Ok(())
    }
}
