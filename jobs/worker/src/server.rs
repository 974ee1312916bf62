//! Serves a worker's latest report to the operator.

use std::sync::{Arc, Mutex, PoisonError};

use reelproof_spec::Report;
use tiny_http::{Response, Server};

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
        let latest = serde_json::json!(*self.0.lock().unwrap_or_else(PoisonError::into_inner)).to_string();
        let (status, body) = if request.url() == "/progress" { (200, latest) } else { (404, String::new()) };
        // A caller that has gone will ask again.
        let _ = request.respond(Response::from_string(body).with_status_code(status));
    }
}
