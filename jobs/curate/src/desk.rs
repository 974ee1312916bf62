//! What a step sees of the world while it makes one item's rows.
//!
//! A step is straight-line code that never waits. When it needs answers that aren't known, it halts; the questions of
//! many items are then asked together, and the step is run again from its start. So it is batched and resumable
//! without knowing of either.

use std::collections::HashMap;

use rand::Rng;
use reelproof_consult::{Answer, Question, Want};
use reelproof_data::Row;
use reelproof_feed::{Example, Inputs, Media, rng};
use reelproof_scoring::answer_of;
use reelproof_spec::{Failure, Result, Role, Template};
use reelproof_store::digest;
use serde_json::Value;

pub const MODEL_LABELLED: &str = "model-labelled";

pub enum Halt {
    Waiting(Vec<(Role, Question)>),
    /// With the reason that the report counts it under.
    Dropped(&'static str),
    Failed(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub type Answers = HashMap<String, Result<Answer>>;

pub fn answer_key(role: Role, question: &Question) -> String {
    digest(format!("{role} {}", question.key()))
}

pub struct Desk<'a> {
    pub inputs: &'a Inputs,
    /// Among all items.
    pub index: usize,
    pub examples: &'a [&'a Example],
    /// The first row's.
    pub media: Option<&'a Media>,
    pub most_tokens: u32,
    pub answers: &'a Answers,
}

impl Desk<'_> {
    pub fn row(&self) -> &Row {
        &self.examples[0].row
    }

    pub fn rng(&self) -> impl Rng {
        rng(self.inputs.common.seed(), "curate", &[self.index as u64])
    }

    pub fn render(&self, template: Template, variables: Value) -> Result<String> {
        self.inputs.prompts.render(template, variables)
    }

    pub fn sampled(&self, temperature: f64, draw: u32) -> Want {
        Want::Text { temperature, most_tokens: self.most_tokens, draw }
    }

    pub fn about_the_clip(&self, text: &str, want: Want) -> Question {
        Question::about(self.media.cloned(), text.into(), want)
    }

    pub fn ask(&self, questions: impl IntoIterator<Item = (Role, Question)>) -> Result<Vec<Answer>, Halt> {
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for (role, question) in questions {
            match self.answers.get(&answer_key(role, &question)) {
                Some(answer) => known.push(answer.clone()?),
                None => unknown.push((role, question)),
            }
        }
        if unknown.is_empty() { Ok(known) } else { Err(Halt::Waiting(unknown)) }
    }

    /// The writer's whole reply.
    pub fn write(&self, text: String, temperature: f64) -> Result<String, Halt> {
        match self.ask([(Role::Writer, Question::in_words(text, self.sampled(temperature, 0)))])?.remove(0) {
            Answer { cut_short: true, .. } => Err(Halt::Dropped("truncated")),
            Answer { text, .. } => Ok(text),
        }
    }

    /// The writer's reply without any reasoning of its own, or quotes around it.
    pub fn write_caption(&self, template: Template, variables: Value, temperature: f64) -> Result<String, Halt> {
        let reply = self.write(self.render(template, variables)?, temperature)?;
        let caption = answer_of(&reply, false).unwrap_or_default();
        let caption: String = serde_json::from_str(caption).unwrap_or_else(|_| caption.into());
        Some(caption.trim().to_owned()).filter(|caption| !caption.is_empty()).ok_or(Halt::Dropped("empty"))
    }
}

pub fn model_labelled(mut row: Row) -> Row {
    row.notes.labels = Some(MODEL_LABELLED.into());
    row
}
