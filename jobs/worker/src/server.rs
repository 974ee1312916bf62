//! Serves a worker's latest report to the operator and to Prometheus.

use std::sync::{Arc, Mutex, PoisonError};

use reelproof_spec::{EXPOSITION_TYPE, Exposition, Report};
use tiny_http::{Header, Response, Server};

#[derive(Clone, Default)]
pub struct ProgressServer(Arc<Mutex<Option<Report>>>);

impl ProgressServer {
    /// A port that can't be opened loses only live progress.
    pub fn start(port: u16) -> Self {
        let this = Self::default();
        match Server::http(("::", port)).or_else(|_| Server::http(("0.0.0.0", port))) {
            Ok(server) => {
                let this = this.clone();
                std::thread::spawn(move || server.incoming_requests().for_each(|request| this.answer(request)));
            }
            Err(error) => tracing::warn!("progress won't be shown: cannot listen on port {port}: {error}"),
        }
        this
    }

    pub fn publish(&self, report: &Report) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(report.clone());
    }

    fn answer(&self, request: tiny_http::Request) {
        let latest = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let response = match request.url() {
            "/progress" => Response::from_string(serde_json::json!(latest).to_string()),
            "/metrics" => EXPOSITION_TYPE
                .parse::<Header>()
                .into_iter()
                .fold(Response::from_string(exposition(latest)), Response::with_header),
            _ => Response::from_string("").with_status_code(404),
        };
        // A caller that has gone will ask again.
        let _ = request.respond(response);
    }
}

fn exposition(report: Option<Report>) -> String {
    let (mut page, progress) = (Exposition::default(), report.as_ref().map(|report| report.progress));
    let one = |value: Option<u64>| value.map(|value| ([], value as f64));
    page.add(
        "worker_step",
        "Steps taken, questions answered, or rows curated.",
        [],
        one(progress.map(|progress| progress.step)),
    );
    page.add("worker_steps", "How many there are in all.", [], one(progress.map(|progress| progress.total)));
    page.add(
        "worker_seconds_left",
        "At this attempt's pace.",
        [],
        one(progress.and_then(|progress| progress.seconds_left)),
    );
    let metrics = report.into_iter().flat_map(|report| report.metrics).map(|(name, value)| ([name], value));
    page.add("worker_metric", "The latest step's metrics.", ["name"], metrics);
    page.0
}
