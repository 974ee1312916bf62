//! Supervised fine-tuning: the mean negative log-probability of all the reply tokens of a batch.

use reelproof_feed::{Example, model_failure};
use reelproof_model::{Gradients, Model, Policy, Softmax, Visual};
use reelproof_scoring::{question_text, target_text};
use reelproof_spec::{Metrics, PromptStyle, Result, Training};

use crate::Objective;

pub struct SftObjective<'a> {
    pub model: &'a Model,
    pub training: &'a Training,
}

/// The prompt that the manifest chose for a row, if it did.
pub fn prompt_style(training: &Training, example: &Example) -> Option<PromptStyle> {
    training.data[example.entry].prompt.or(training.prompt)
}

impl SftObjective<'_> {
    fn style(&self, example: &Example) -> PromptStyle {
        let fitting = if example.row.reasoning.is_some() { PromptStyle::Cot } else { PromptStyle::Direct };
        prompt_style(self.training, example).unwrap_or(fitting)
    }
}

impl Objective for SftObjective<'_> {
    const DEFAULT_LEARNING_RATE: f64 = 1e-4;

    fn step(
        &mut self,
        _: u64,
        policy: &Policy,
        batch: &[(&Example, Option<Visual>)],
        sum: &mut Gradients,
    ) -> Result<Metrics> {
        let replies =
            batch.iter().map(|(example, _)| self.model.reply(&target_text(&example.row, self.style(example))));
        let replies = replies.collect::<Result<Vec<_>, _>>().map_err(model_failure)?;
        let (tokens, mut loss) = (replies.iter().map(Vec::len).sum::<usize>() as f64, 0.0);
        for ((example, visual), reply) in batch.iter().zip(&replies) {
            let slopes = |_, log_probs: &[f32]| {
                loss -= log_probs.iter().copied().map(f64::from).sum::<f64>() / tokens;
                vec![(-1.0 / tokens) as f32; log_probs.len()]
            };
            let prompt = self.model.prompt(visual.as_ref(), &question_text(&example.row, self.style(example)));
            prompt
                .and_then(|prompt| policy.training_pass(&prompt)?.backward(&[reply], Softmax::PLAIN, slopes, sum))
                .map_err(|error| model_failure(error).at(example.place()))?;
        }
        Ok(Metrics::from([("loss".into(), loss), ("tokens".into(), tokens)]))
    }
}
