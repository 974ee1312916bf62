//! Supervised fine-tuning: the mean negative log-probability of all the reply tokens of a batch.

use reelproof_feed::{Example, model_failure};
use reelproof_model::{Model, Policy, Sink, Softmax};
use reelproof_scoring::{question_text, target_text};
use reelproof_spec::{Metrics, PromptStyle, Result, Training};

use crate::{Objective, Turn};

pub struct SftObjective<'a> {
    model: &'a Model,
    training: &'a Training,
    /// Of the whole batch.
    replies: Vec<Vec<u32>>,
}

/// The prompt that the manifest chose for a row, if it did.
pub fn prompt_style(training: &Training, example: &Example) -> Option<PromptStyle> {
    training.data[example.entry].prompt.or(training.prompt)
}

impl<'a> SftObjective<'a> {
    pub fn new(model: &'a Model, training: &'a Training) -> Self {
        Self { model, training, replies: Vec::new() }
    }

    pub fn style(training: &Training, example: &Example) -> PromptStyle {
        let fitting = if example.row.reasoning.is_some() { PromptStyle::Cot } else { PromptStyle::Direct };
        prompt_style(training, example).unwrap_or(fitting)
    }

    fn tokens(&self) -> f64 {
        self.replies.iter().map(Vec::len).sum::<usize>() as f64
    }
}

impl Objective for SftObjective<'_> {
    const DEFAULT_LEARNING_RATE: f64 = 1e-4;

    type Outcome = ();

    fn begin(&mut self, batch: &[&Example]) -> Result<()> {
        let reply =
            |example: &&Example| self.model.reply(&target_text(&example.row, Self::style(self.training, example)));
        self.replies = batch.iter().map(reply).collect::<Result<_, _>>().map_err(model_failure)?;
        Ok(())
    }

    fn run(
        &self,
        policy: &Policy,
        Turn { example, visual, index, .. }: &Turn,
        sink: &mut dyn Sink,
    ) -> Result<(f64, ())> {
        let (tokens, mut loss) = (self.tokens(), 0.0);
        let slopes = |_, log_probs: &[f32]| {
            loss -= log_probs.iter().copied().map(f64::from).sum::<f64>() / tokens;
            vec![(-1.0 / tokens) as f32; log_probs.len()]
        };
        let prompt =
            self.model.prompt(visual.as_ref(), &question_text(&example.row, Self::style(self.training, example)));
        prompt
            .and_then(|prompt| {
                policy.training_pass(&prompt)?.backward(&[&self.replies[*index]], Softmax::PLAIN, slopes, sink)
            })
            .map_err(|error| example.failure(error))?;
        Ok((loss, ()))
    }

    fn end(&mut self, _: &[()]) -> Result<Metrics> {
        Ok(Metrics::from([("tokens".into(), self.tokens())]))
    }
}
