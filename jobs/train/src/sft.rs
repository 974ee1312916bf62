//! Supervised fine-tuning: the mean negative log-probability of all the reply tokens of a batch.

use reelproof_feed::{Example, model_failure};
use reelproof_model::{Model, Policy, Softmax};
use reelproof_scoring::target_text;
use reelproof_spec::Result;

use crate::{Objective, Rows, Totals, prompt_style};

pub struct SftObjective<'a>(pub &'a Model);

impl Objective for SftObjective<'_> {
    const DEFAULT_LEARNING_RATE: f64 = 1e-4;

    /// The reply's tokens.
    type Outcome = usize;

    fn run(&mut self, policy: &Policy, rows: &mut Rows<usize>) -> Result<()> {
        let reply = |example: &&Example| self.0.reply(&target_text(&example.row, prompt_style(rows.work, example)));
        let replies = rows.batch.iter().map(reply).collect::<Result<Vec<_>, _>>().map_err(model_failure)?;
        let tokens = replies.iter().map(Vec::len).sum::<usize>() as f64;
        while let Some(turn) = rows.next_turn()? {
            rows.learn(&turn, |sink| {
                let (reply, mut loss) = (&replies[turn.index], 0.0);
                let slopes = |_, log_probs: &[f32]| {
                    loss -= log_probs.iter().copied().map(f64::from).sum::<f64>() / tokens;
                    vec![(-1.0 / tokens) as f32; log_probs.len()]
                };
                policy.training_pass(&turn.prompt)?.backward(&[reply], Softmax::PLAIN, slopes, sink)?;
                Ok((loss, reply.len()))
            })?;
        }
        Ok(())
    }

    fn end(&mut self, tokens: &[usize]) -> Result<Totals> {
        Ok(Totals::of([("tokens", tokens.iter().sum::<usize>() as f64)]))
    }
}
