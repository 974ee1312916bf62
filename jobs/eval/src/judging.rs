//! How well a model tells true captions from false ones.

use std::collections::BTreeMap;

use reelproof_data::{Problem, yes_or_no};
use reelproof_spec::Metrics;

use crate::Prediction;

/// Not a number for no values.
fn percent(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    100.0 * sum / count
}

/// In percent. A measure that these captions can't give is left out.
pub fn judging(predictions: &[&Prediction]) -> Metrics {
    let captions = || predictions.iter().filter(|one| one.problem == Problem::Caption);
    let side = |is_true: bool| captions().filter(move |one| one.answer == yes_or_no(is_true));
    let [on_true, on_false] = [true, false].map(|is_true| percent(side(is_true).map(|one| one.score)));
    let [of_true, of_false] = [true, false].map(|is_true| percent(side(is_true).filter_map(|one| one.support)));
    let mut pairs = BTreeMap::<_, Vec<f64>>::new();
    for one in captions() {
        pairs.entry(&one.pair).or_default().push(one.score);
    }
    let pairs = pairs.iter().filter(|(pair, scores)| pair.is_some() && scores.len() > 1);
    let all = [
        ("trueAccuracy", on_true),
        ("falseAccuracy", on_false),
        ("bias", on_true - on_false),
        ("pairedAccuracy", percent(pairs.map(|(_, scores)| scores.iter().product()))),
        ("rewardMargin", of_true - of_false),
    ];
    all.into_iter().filter(|(_, value)| value.is_finite()).map(|(name, value)| (name.into(), value)).collect()
}
