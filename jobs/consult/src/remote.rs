//! JSON over HTTP, with bounded retries and a bound on the requests in flight.

use std::io::Read;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reelproof_spec::{Connection, Failure, Reason, Result};
use reelproof_store::Secrets;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde_json::Value;

const RETRIES: usize = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const MOST_REPLY_BYTES: u64 = 16 << 20;

/// Lets only so many threads do something at once.
pub struct Slots(Mutex<usize>, Condvar);

impl Slots {
    pub fn new(count: usize) -> Self {
        Self(Mutex::new(count), Condvar::new())
    }

    pub fn with_one<T>(&self, work: impl FnOnce() -> T) -> T {
        let free = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *self.1.wait_while(free(), |free| *free == 0).unwrap_or_else(PoisonError::into_inner) -= 1;
        let result = work();
        *free() += 1;
        self.1.notify_one();
        result
    }
}

pub struct Remote {
    pub concurrency: usize,
    /// What messages call it. Its URL may hold a password.
    title: String,
    client: Client,
    url: String,
    token: Option<String>,
    slots: Slots,
}

type Reader = fn(reqwest::blocking::Response) -> serde_json::Result<Value>;

struct Miss {
    failure: Failure,
    retry_after: Option<Duration>,
}

impl Remote {
    /// `key` names the token in the connection's Secret.
    pub fn new(title: String, url: String, connection: &Connection, secrets: &Secrets, key: &str) -> Result<Self> {
        let timeout = Duration::from_secs(connection.timeout_seconds.unwrap_or(60).into());
        let client =
            Client::builder().timeout(timeout).build().map_err(|error| Reason::JudgeUnavailable.because(error))?;
        let token = connection.secret_ref.as_ref().map(|secret| secrets.require(secret, key)).transpose()?;
        let concurrency = connection.concurrency.unwrap_or(8) as usize;
        Ok(Self { concurrency, title, client, url, token, slots: Slots::new(concurrency) })
    }

    pub fn failure(&self, reason: Reason, problem: impl std::fmt::Display) -> Failure {
        reason.because(format!("{} {problem}", self.title))
    }

    /// Fails as `InvalidData` if the server refuses this one request.
    pub fn post(&self, body: &Value) -> Result<Value> {
        self.send(body, |reply| serde_json::from_reader(std::io::BufReader::new(reply.take(MOST_REPLY_BYTES))))
    }

    /// For a server whose reply means nothing.
    pub fn tell(&self, body: &Value) -> Result<()> {
        self.send(body, |_| Ok(Value::Null)).map(drop)
    }

    fn send(&self, body: &Value, read: Reader) -> Result<Value> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_factor(3.0);
        let mut waits = backoff.with_max_times(RETRIES).build();
        // A request keeps its slot while it backs off, which spares a busy server.
        self.slots.with_one(|| {
            loop {
                match (self.post_once(body, read), waits.next()) {
                    (Err(miss), Some(wait)) if !miss.failure.reason.is_final() => {
                        std::thread::sleep(miss.retry_after.unwrap_or(wait).min(LONGEST_WAIT));
                    }
                    (result, _) => return result.map_err(|miss| miss.failure),
                }
            }
        })
    }

    fn post_once(&self, body: &Value, read: Reader) -> Result<Value, Miss> {
        let broken = |reason: Reason, error: &dyn std::error::Error| {
            let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
            Miss { failure: self.failure(reason, format!("cannot be reached or read: {cause}")), retry_after: None }
        };
        let request = self.token.iter().fold(self.client.post(&self.url), |request, token| request.bearer_auth(token));
        let response = request.json(body).send().map_err(|error| {
            broken(
                if error.is_builder() { Reason::InvalidSpec } else { Reason::JudgeUnavailable },
                &error.without_url(),
            )
        })?;
        let reason = match response.status() {
            status if status.is_success() => {
                return read(response).map_err(|error| broken(Reason::JudgeUnavailable, &error));
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Reason::AccessDenied,
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                Reason::InvalidData
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Reason::JudgeUnavailable,
            status if status.is_server_error() => Reason::JudgeUnavailable,
            _ => Reason::InvalidSpec,
        };
        // The body is left out: servers quote the key in it.
        let seconds = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        let failure = self.failure(reason, format!("answered {}", response.status()));
        Err(Miss { failure, retry_after: seconds.map(Duration::from_secs) })
    }
}

/// A probe is no row's fault.
pub fn probe_failure(failure: Failure, remedy: &str) -> Failure {
    let reason = if failure.reason == Reason::InvalidData { Reason::InvalidSpec } else { failure.reason };
    reason.because(format!("{failure}; {remedy}"))
}
