//! A judge on an OpenAI-compatible server, with bounded retries and concurrency.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use reelproof_data::Row;
use reelproof_spec::{Failure, Reason, Result, excerpt};
use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::judge::parse_verdict;
use crate::{Judge, Verdict, judge_prompt};

const RETRIES: usize = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct EndpointJudge {
    client: Client,
    url: String,
    name: String,
    api_key: Option<String>,
    concurrency: usize,
}

struct Miss {
    failure: Failure,
    retry_after: Option<Duration>,
}

impl EndpointJudge {
    /// None for a judge that is a model in the process.
    pub fn new(spec: &reelproof_spec::Judge, api_key: Option<String>) -> Result<Option<Self>> {
        let (Some(endpoint), Some(name)) = (&spec.endpoint, &spec.name) else { return Ok(None) };
        let timeout = Duration::from_secs(spec.timeout_seconds.unwrap_or(60).into());
        Ok(Some(Self {
            client: Client::builder()
                .timeout(timeout)
                .build()
                .map_err(|error| Reason::JudgeUnavailable.because(error))?,
            url: format!("{}/chat/completions", endpoint.0.trim_end_matches('/')),
            name: name.clone(),
            api_key,
            concurrency: spec.concurrency.unwrap_or(8) as usize,
        }))
    }

    /// Asks one question, so that a wrong address, name or key shows before any training.
    pub fn probe(&self) -> Result<()> {
        let row = Row {
            question: "What color is the car?".into(),
            evidence: vec!["The car is red.".into()],
            ..Row::default()
        };
        let remedy = |failure: Failure| format!("{failure}; check the judge's endpoint, name and secretRef");
        self.ask(&judge_prompt(&row, "I can see that the car is red."))
            .map(drop)
            .map_err(|failure| failure.reason.because(remedy(failure)))
    }

    fn ask(&self, prompt: &str) -> Result<String> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_factor(3.0)
            .with_max_times(RETRIES);
        let mut waits = backoff.build();
        loop {
            match (self.ask_once(prompt), waits.next()) {
                (Err(miss), Some(wait)) if !miss.failure.reason.is_final() => {
                    std::thread::sleep(miss.retry_after.unwrap_or(wait).min(LONGEST_WAIT));
                }
                (result, _) => return result.map_err(|miss| miss.failure),
            }
        }
    }

    fn ask_once(&self, prompt: &str) -> Result<String, Miss> {
        let miss = |reason: Reason, problem: String, retry_after| Miss {
            failure: reason.because(format!("the judge {} {problem}", self.name)),
            retry_after,
        };
        let broken = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            let problem = format!("cannot be reached or read: {}", cause.unwrap_or(&error));
            miss(if error.is_builder() { Reason::InvalidSpec } else { Reason::JudgeUnavailable }, problem, None)
        };
        let messages = [json!({"role": "user", "content": prompt})];
        let mut request = self.client.post(&self.url);
        if let Some(key) = &self.api_key {
            request = request.bearer_auth(key);
        }
        let body = json!({"model": self.name, "messages": messages, "temperature": 0, "max_tokens": 8});
        let response = request.json(&body).send().map_err(broken)?;
        let reason = match response.status() {
            status if status.is_success() => {
                let body: Value = response.json().map_err(broken)?;
                let content = body["choices"][0]["message"]["content"].as_str().map(str::to_owned);
                return content.ok_or_else(|| miss(Reason::JudgeUnavailable, "sent no chat completion".into(), None));
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Reason::AccessDenied,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => Reason::JudgeUnavailable,
            status if status.is_server_error() => Reason::JudgeUnavailable,
            _ => Reason::InvalidSpec,
        };
        // The body is left out: servers quote the key in it.
        let seconds = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        Err(miss(reason, format!("answered {}", response.status()), seconds.map(Duration::from_secs)))
    }

    fn verdict(&self, prompt: &str) -> Verdict {
        let reply = self.ask(prompt).map_err(|failure| failure.message)?;
        parse_verdict(&reply)
            .ok_or_else(|| format!("the judge {} said {} in place of 1 or 0", self.name, excerpt(&reply)))
    }
}

impl Judge for EndpointJudge {
    fn verdicts(&self, prompts: &[String]) -> Result<Vec<Verdict>> {
        let (next, slots) = (AtomicUsize::new(0), vec![OnceLock::new(); prompts.len()]);
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < prompts.len());
        std::thread::scope(|scope| {
            for _ in 0..self.concurrency.min(prompts.len()) {
                scope.spawn(|| {
                    while let Some(index) = take() {
                        slots[index].get_or_init(|| self.verdict(&prompts[index]));
                    }
                });
            }
        });
        Ok(slots.into_iter().filter_map(OnceLock::into_inner).collect())
    }
}
