//! ORPO: the chosen reply's negative log-likelihood, plus a penalty on low odds for it against the rejected one.

use reelproof_model::{Model, ModelError, Policy, Sink, Softmax, TrainingPass};
use reelproof_scoring::target_text;
use reelproof_spec::Result;

use crate::{Measure, Objective, Rows, Totals, Turn};

/// Certainty has infinite odds.
const HIGHEST_LOG_PROB: f64 = -1e-6;

pub struct OrpoObjective<'a> {
    pub model: &'a Model,
    pub lambda: f64,
}

fn log_odds(log_prob: f64) -> f64 {
    let log_prob = log_prob.min(HIGHEST_LOG_PROB);
    log_prob - (-log_prob.exp_m1()).ln()
}

/// The loss and its two derivatives, from the mean log-probabilities of the chosen and the rejected reply.
fn pair_loss([chosen, rejected]: [f64; 2], lambda: f64) -> (f64, [f64; 2]) {
    let ratio = log_odds(chosen) - log_odds(rejected);
    let (penalty, pull) = ((-ratio).max(0.0) + (-ratio.abs()).exp().ln_1p(), lambda / (1.0 + ratio.exp()));
    let odds_slope = |log_prob: f64| if log_prob > HIGHEST_LOG_PROB { 0.0 } else { -1.0 / log_prob.exp_m1() };
    (lambda * penalty - chosen, [-1.0 - pull * odds_slope(chosen), pull * odds_slope(rejected)])
}

/// Adds the gradient of `weight` times one pair's loss. Returns that, and both replies' mean log-probabilities.
pub fn add_pair_gradient(
    pass: TrainingPass,
    replies: [&[u32]; 2],
    (lambda, weight): (f64, f64),
    sink: &mut dyn Sink,
) -> Result<(f64, [f64; 2]), ModelError> {
    let (mut loss, mut means) = (0.0, [0.0; 2]);
    let slopes = |log_probs: &[&[f32]]| {
        means = [0, 1].map(|side| mean(log_probs[side]));
        let (value, slopes) = pair_loss(means, lambda);
        loss = weight * value;
        let spread = |(reply, slope): (&&[u32], f64)| vec![(weight * slope / reply.len() as f64) as f32; reply.len()];
        replies.iter().zip(slopes).flat_map(spread).collect()
    };
    pass.backward_in([&replies[..]].into_iter(), Softmax::PLAIN, slopes, sink)?;
    Ok((if means.iter().all(|mean| mean.is_finite()) { loss } else { f64::NAN }, means))
}

fn mean(log_probs: &[f32]) -> f64 {
    log_probs.iter().copied().map(f64::from).sum::<f64>() / log_probs.len() as f64
}

impl OrpoObjective<'_> {
    fn replies(&self, Turn { example, style, .. }: &Turn) -> Result<[Vec<u32>; 2], ModelError> {
        let worse =
            example.row.with_rejected_reply().ok_or_else(|| ModelError::Unfit("it has no `rejected`".into()))?;
        let [chosen, rejected] = [&example.row, &worse].map(|row| self.model.reply(&target_text(row, *style)));
        Ok([chosen?, rejected?])
    }
}

impl Objective for OrpoObjective<'_> {
    const DEFAULT_LEARNING_RATE: f64 = 1e-4;

    type Outcome = [f64; 2];

    fn run(&mut self, policy: &Policy, rows: &mut Rows<[f64; 2]>) -> Result<()> {
        let weight = 1.0 / rows.batch.len() as f64;
        while let Some(turn) = rows.next_turn()? {
            rows.learn(&turn, |sink| {
                let [chosen, rejected] = self.replies(&turn)?;
                add_pair_gradient(
                    policy.training_pass(&turn.prompt)?,
                    [&chosen, &rejected],
                    (self.lambda, weight),
                    sink,
                )
            })?;
        }
        Ok(())
    }

    fn end(&mut self, pairs: &[[f64; 2]], rows: usize) -> Result<Totals> {
        let mean = |of: fn(&[f64; 2]) -> f64| pairs.iter().map(of).sum::<f64>() / pairs.len() as f64;
        let totals = Totals::of([
            ("nll", mean(|[chosen, _]| -chosen)),
            ("margin", mean(|[chosen, rejected]| chosen - rejected)),
            ("logOddsRatio", mean(|&[chosen, rejected]| log_odds(chosen) - log_odds(rejected))),
            ("pairAccuracy", mean(|[chosen, rejected]| f64::from(chosen > rejected))),
        ]);
        Ok(Totals { scale: rows as f64 / pairs.len() as f64, ..totals })
    }

    fn assess(&self, policy: &Policy, turn: &Turn) -> Result<Vec<Measure>, ModelError> {
        let [chosen, rejected] = self.replies(turn)?;
        let log_probs = policy.log_probs(&turn.prompt, &[&chosen, &rejected], Softmax::PLAIN)?;
        let means = [0, 1].map(|side| mean(&log_probs[side]));
        let measures =
            [("heldOutLoss", pair_loss(means, self.lambda).0), ("heldOutPairAccuracy", f64::from(means[0] > means[1]))];
        Ok(measures.map(|(name, value)| (name.into(), value, 1.0)).into())
    }
}

#[cfg(test)]
mod tests {
    use super::pair_loss;

    #[test]
    fn the_loss_matches_a_value_worked_out_by_hand() {
        // Odds of 1 against 1/3 make a ratio of 3, whose sigmoid is 3/4.
        let (loss, slopes) = pair_loss([0.5_f64.ln(), 0.25_f64.ln()], 0.5);
        let expected = [2.0_f64.ln() - 0.5 * 0.75_f64.ln(), -1.25, 1.0 / 6.0];
        assert!(
            [loss, slopes[0], slopes[1]].iter().zip(expected).all(|(got, expected)| (got - expected).abs() < 1e-12)
        );
    }

    #[test]
    fn it_is_finite_from_certainty_to_a_mean_of_minus_100() {
        let means = [0.0, -1e-30, -1e-7, -1e-3, -1.0, -100.0];
        for pair in means.into_iter().flat_map(|chosen| means.map(|rejected| [chosen, rejected])) {
            let (loss, slopes) = pair_loss(pair, 0.5);
            assert!(loss.is_finite() && slopes.iter().all(|&slope| (slope as f32).is_finite()), "{pair:?}");
        }
    }
}
