//! Supervised fine-tuning: the mean negative log-probability of all the reply tokens of a batch.

use reelproof_feed::{Example, model_failure};
use reelproof_model::{Model, ModelError, Policy, Softmax};
use reelproof_scoring::target_text;
use reelproof_spec::Result;

use crate::{Measure, Objective, Rows, Totals, Turn, prompt_style};

pub struct SftObjective<'a> {
    model: &'a Model,
    /// In all replies of the latest batch.
    tokens: f64,
}

impl<'a> SftObjective<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self { model, tokens: 0.0 }
    }
}

impl Objective for SftObjective<'_> {
    const DEFAULT_LEARNING_RATE: f64 = 1e-4;

    /// The reply's tokens.
    type Outcome = usize;

    fn run(&mut self, policy: &Policy, rows: &mut Rows<usize>) -> Result<()> {
        let reply = |example: &Example| self.model.reply(&target_text(&example.row, prompt_style(rows.work, example)));
        let replies = rows.batch.iter().map(reply).collect::<Result<Vec<_>, _>>().map_err(model_failure)?;
        let tokens = replies.iter().map(Vec::len).sum::<usize>() as f64;
        self.tokens = tokens;
        while let Some(turn) = rows.next_turn()? {
            rows.learn(&turn, |sink| {
                let (reply, mut loss) = (&replies[turn.index], 0.0);
                let slopes = |log_probs: &[f32]| {
                    loss -= log_probs.iter().copied().map(f64::from).sum::<f64>() / tokens;
                    vec![(-1.0 / tokens) as f32; log_probs.len()]
                };
                policy.backward_alone(&turn.prompt, reply, slopes, sink)?;
                Ok((loss, reply.len()))
            })?;
        }
        Ok(())
    }

    fn end(&mut self, tokens: &[usize], _: usize) -> Result<Totals> {
        let learned = tokens.iter().sum::<usize>() as f64;
        Ok(Totals { scale: self.tokens / learned, ..Totals::of([("tokens", learned)]) })
    }

    fn assess(&self, policy: &Policy, turn: &Turn) -> Result<Vec<Measure>, ModelError> {
        let reply = self.model.reply(&target_text(&turn.example.row, turn.style))?;
        let log_probs = policy.log_probs(&turn.prompt, &[&reply], Softmax::PLAIN)?.concat();
        Ok(vec![("heldOutLoss".into(), -log_probs.into_iter().map(f64::from).sum::<f64>(), reply.len() as f64)])
    }
}
