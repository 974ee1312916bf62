//! An HTTP server that behaves, and misbehaves, as a test tells it to.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

#[derive(Default)]
pub struct Seen {
    /// Each request's Authorization header and body.
    pub requests: Mutex<Vec<(String, Value)>>,
    in_flight: AtomicUsize,
    pub most_in_flight: AtomicUsize,
}

impl Seen {
    /// Without the probes.
    pub fn bodies(&self) -> Vec<Value> {
        let requests = self.requests.lock().unwrap();
        requests.iter().map(|(_, body)| body.clone()).filter(|body| !prompt(body).contains("snow")).collect()
    }
}

/// `behave` gets a request's number and body, and gives a status and a body.
pub fn serve(behave: impl Fn(usize, &Value) -> (u16, Value) + Send + Sync + 'static) -> (String, Arc<Seen>) {
    let (server, seen, behave) =
        (tiny_http::Server::http("127.0.0.1:0").unwrap(), Arc::new(Seen::default()), Arc::new(behave));
    let found = (format!("http://{}/v1", server.server_addr()), seen.clone());
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            let (seen, behave) = (seen.clone(), behave.clone());
            std::thread::spawn(move || {
                seen.most_in_flight.fetch_max(seen.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
                let key = request.headers().iter().find(|header| header.field.equiv("Authorization"));
                let key = key.map(|header| header.value.to_string()).unwrap_or_default();
                let Ok(body) = serde_json::from_reader::<_, Value>(request.as_reader()) else { return };
                let mut requests = seen.requests.lock().unwrap();
                requests.push((key, body.clone()));
                let number = requests.len() - 1;
                drop(requests);
                let is_known = ["/v1/chat/completions", "/v1/reward"].contains(&request.url());
                let (status, reply) = if is_known { behave(number, &body) } else { (404, Value::Null) };
                seen.in_flight.fetch_sub(1, SeqCst);
                // The client may have given up.
                let _ = request.respond(tiny_http::Response::from_string(reply.to_string()).with_status_code(status));
            });
        }
    });
    found
}

pub fn saying(text: &str) -> Value {
    json!({"choices": [{"message": {"content": text}}]})
}

pub fn weighing(yes: f64, no: f64) -> Value {
    let top =
        [("Yes", yes), (" no", no)].map(|(token, probability)| json!({"token": token, "logprob": probability.ln()}));
    json!({"choices": [{"message": {"content": "Yes"}, "logprobs": {"content": [{"top_logprobs": top}]}}]})
}

/// The last text of a request's message.
pub fn prompt(body: &Value) -> &str {
    let content = &body["messages"][0]["content"];
    content.as_str().or_else(|| content.as_array()?.last()?["text"].as_str()).unwrap_or_default()
}

pub fn images(body: &Value) -> Vec<&str> {
    body["messages"][0]["content"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|part| part["image_url"]["url"].as_str())
        .collect()
}

/// As a manifest names it.
pub fn consultant(endpoint: &str) -> Value {
    json!({"endpoint": endpoint, "name": "mock"})
}
