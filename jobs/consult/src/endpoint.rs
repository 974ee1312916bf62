//! A model on an OpenAI-compatible server. It is shown a video as images, each after its time.

use std::collections::HashMap;
use std::sync::OnceLock;

use reelproof_feed::{Media, media_failure};
use reelproof_media::{Clip, Frame, Spacing, data_uri};
use reelproof_scoring::verdict_in;
use reelproof_spec::{Consultant, Reason, Result, Role, Video, excerpt};
use reelproof_store::{Secrets, at_once, digest};
use serde_json::{Value, json};

use crate::remote::{Remote, Slots, probe_failure};
use crate::{Adviser, Answer, Done, Question, Want, YES_OR_NO};

const DEFAULT_PIXELS_PER_FRAME: u32 = 640 * 360;
const JPEG_QUALITY: u8 = 90;
/// The most that OpenAI and vLLM give.
const TOP_TOKENS: usize = 20;

pub struct Endpoint {
    remote: Remote,
    role: Role,
    name: String,
    video: Video,
    seed: u32,
    decoders: Slots,
    /// Default: the server's.
    pub top_p: Option<f64>,
}

impl Endpoint {
    /// None for a consultant that is a model in the process.
    pub fn new(role: Role, spec: &Consultant, video: Video, seed: u32, secrets: &Secrets) -> Result<Option<Self>> {
        let (Some(endpoint), Some(name)) = (&spec.endpoint, spec.name.clone()) else { return Ok(None) };
        let url = format!("{}/chat/completions", endpoint.0.trim_end_matches('/'));
        let remote = Remote::new(format!("the {role} {name}"), url, &spec.connection, secrets, "OPENAI_API_KEY")?;
        let decoders = Slots::new(std::thread::available_parallelism().map_or(1, usize::from));
        Ok(Some(Self { remote, role, name, video, seed, decoders, top_p: None }))
    }

    /// Asks one question of the role's kind, so that a wrong address, name or key shows before any work.
    pub fn probe(&self) -> Result<()> {
        let weighs = matches!(self.role, Role::Evaluator | Role::Verifier);
        let blank = Clip { frames: vec![Frame::new(112, 112)], timeline: None };
        let pictures = if self.role.watches() { self.parts(&blank)? } else { Vec::new() };
        let question = Question::in_words(
            "Is snow white? Reply only Yes or No.".into(),
            if weighs { YES_OR_NO } else { Want::greedy(8) },
        );
        let result =
            self.complete(&question, &pictures).and_then(|choice| match weighs && top_tokens(&choice).is_empty() {
                true => Err(self.remote.failure(Reason::InvalidSpec, "gives no top_logprobs")),
                false => Ok(()),
            });
        let images = if self.role.watches() { ", and that it takes images" } else { "" };
        let remedy = format!("check the {}'s endpoint, name and secretRef{images}", self.role);
        result.map_err(|failure| probe_failure(failure, &remedy))
    }

    fn parts(&self, Clip { frames, timeline }: &Clip) -> Result<Vec<Value>> {
        let shared = self.video.max_pixels_total.map(|total| total / frames.len() as u32);
        let most = shared.into_iter().chain(self.video.max_pixels_per_frame).min().unwrap_or(DEFAULT_PIXELS_PER_FRAME);
        let mut parts = Vec::new();
        for (index, frame) in frames.iter().enumerate() {
            let url = data_uri(frame, most, JPEG_QUALITY).map_err(media_failure)?;
            parts.extend(
                timeline
                    .iter()
                    .map(|shown| json!({"type": "text", "text": format!("At {:.1} s:", shown.seconds[index])})),
            );
            parts.push(json!({"type": "image_url", "image_url": {"url": url}}));
        }
        Ok(parts)
    }

    /// The completion's one choice.
    fn complete(&self, question: &Question, pictures: &[Value]) -> Result<Value> {
        let message = |role: &str, text: &str, shows_media: bool| match pictures {
            [_, ..] if shows_media => {
                json!({"role": role, "content": ([pictures, &[json!({"type": "text", "text": text})]].concat())})
            }
            _ => json!({"role": role, "content": text}),
        };
        let last = message("user", &question.text, !question.earlier.iter().any(|said| said.media));
        let messages = question.earlier.iter().map(|said| message(&said.role, &said.content, said.media)).chain([last]);
        let mut body = match question.want {
            Want::Text { temperature, most_tokens, .. } => {
                let seed = u32::from_str_radix(&digest(format!("{} {}", self.seed, question.key()))[..7], 16);
                json!({"temperature": temperature, "max_tokens": most_tokens, "seed": seed.unwrap_or(0)})
            }
            // Some servers report probabilities after the temperature.
            Want::Share(_) => json!({"temperature": 1, "max_tokens": 1, "logprobs": true, "top_logprobs": TOP_TOKENS}),
            Want::Verdict => json!({"temperature": 0, "max_tokens": 8}),
        };
        self.top_p.into_iter().for_each(|top_p| body["top_p"] = top_p.into());
        (body["model"], body["messages"]) = (json!(self.name), messages.collect());
        let choice = self.remote.post(&body)?["choices"][0].clone();
        let is_completion = choice["message"].is_object();
        is_completion
            .then_some(choice)
            .ok_or_else(|| self.remote.failure(Reason::JudgeUnavailable, "sent no chat completion"))
    }

    fn answer(&self, question: &Question, pictures: &[Value]) -> Result<Answer> {
        let choice = self.complete(question, pictures)?;
        let text = choice["message"]["content"].as_str().unwrap_or_default();
        let (value, [first, second]) = match question.want {
            Want::Text { .. } => {
                return Ok(Answer { text: text.into(), cut_short: choice["finish_reason"] == "length", value: 0.0 });
            }
            Want::Share(words) => (share(&top_tokens(&choice), words), words),
            Want::Verdict => (verdict_in(text).map(f64::from), ["1", "0"]),
        };
        let nonsense = || {
            self.remote.failure(Reason::InvalidData, format!("said {} in place of {first} or {second}", excerpt(text)))
        };
        value.map(Answer::from).ok_or_else(nonsense)
    }
}

/// The likeliest first tokens, with their probabilities.
fn top_tokens(choice: &Value) -> Vec<(&str, f64)> {
    let listed = choice["logprobs"]["content"][0]["top_logprobs"].as_array().into_iter().flatten();
    listed.filter_map(|entry| Some((entry["token"].as_str()?, entry["logprob"].as_f64()?.exp()))).collect()
}

/// A token counts for a word that it begins, as "In" does "Incorrect". None if neither word is listed.
fn share(tokens: &[(&str, f64)], words: [&str; 2]) -> Option<f64> {
    let [first, second] = words.map(|word| {
        let begins =
            |token: &str| token.trim().len() > 1 && word.to_lowercase().starts_with(&token.trim().to_lowercase());
        tokens.iter().filter(|(token, _)| begins(token)).map(|(_, probability)| probability).sum::<f64>()
    });
    Some(first / (first + second)).filter(|share| share.is_finite())
}

impl Adviser for Endpoint {
    fn ask(&self, questions: &[&Question], done: Done) -> Result<()> {
        let clips = questions.iter().flat_map(|question| &question.media);
        let shown: HashMap<_, OnceLock<Result<Vec<Value>>>> =
            clips.map(|media| (media.id(), OnceLock::new())).collect();
        let pictures = |media: &Media| {
            let read = || self.parts(&media.read(&self.video, Spacing::Middles, self.seed)?);
            shown[&media.id()].get_or_init(|| self.decoders.with_one(read)).as_deref().map_err(Clone::clone)
        };
        let ask_one =
            |&(index, question): &(usize, &&Question)| match question.media.as_ref().map_or(Ok(&[][..]), pictures) {
                Err(failure) if failure.reason != Reason::InvalidData => Err(failure),
                pictures => done(index, pictures.and_then(|pictures| self.answer(question, pictures))),
            };
        at_once(self.remote.concurrency, &Vec::from_iter(questions.iter().enumerate()), ask_one).map(drop)
    }

    fn is_remote(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn a_share_adds_up_each_word_s_forms() {
        let tokens = [("Yes", 0.25), (" yes", 0.125), ("NO", 0.125), ("Not", 0.25), ("Y", 0.125), ("In", 0.0625)];
        assert_eq!(share(&tokens, ["Yes", "No"]), Some(0.75));
        assert_eq!(share(&tokens, ["Correct", "Incorrect"]), Some(0.0));
        assert_eq!(share(&tokens[3..5], ["Yes", "No"]), None);
    }
}
