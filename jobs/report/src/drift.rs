//! Visual thinking drift: what reasoning first does to the answers.

use reelproof_benchmarks::{Gap, Metric, Prediction, Variant};
use reelproof_spec::{PromptStyle, Rule};
use serde::Serialize;

use crate::Cell;
use crate::comparison::Turned;
use crate::scores::by_category;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drift {
    /// The one that reasons.
    #[serde(flatten)]
    variant: Variant,
    #[serde(flatten)]
    whole: Shift,
    categories: Vec<Shift>,
    right_to_wrong_ids: Vec<String>,
    wrong_to_right_ids: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Shift {
    name: String,
    direct: f64,
    reasoned: f64,
    #[serde(flatten)]
    gap: Gap,
    right_to_wrong: usize,
    wrong_to_right: usize,
}

/// For a cell that reasons, the one that answers the same questions at once.
pub fn direct_twin<'a, 'b>(cell: &Cell, cells: &'a [Cell<'b>]) -> Option<&'a Cell<'b>> {
    let with = |prompt| {
        cells
            .iter()
            .find(|other| other.benchmark == cell.benchmark && other.variant == Variant { prompt, ..cell.variant })
    };
    with(PromptStyle::Direct).or(with(PromptStyle::Plain)).filter(|_| cell.variant.prompt.reasons())
}

impl Drift {
    pub fn new(direct: &Cell, reasoned: &Cell, (metric, rule): (&Metric, Rule)) -> Option<Self> {
        let shift = |name: &str, before: &[&Prediction], after: &[&Prediction]| {
            let (direct, reasoned, turned) =
                (metric.estimate(before, rule)?, metric.estimate(after, rule)?, Turned::between(before, after, rule));
            Some(Shift {
                name: name.into(),
                direct: direct.percent(),
                reasoned: reasoned.percent(),
                gap: reasoned.minus(&direct),
                right_to_wrong: turned.to_wrong.len(),
                wrong_to_right: turned.to_right.len(),
            })
        };
        let (before, after) = (&direct.predictions, &reasoned.predictions);
        let categories = by_category(before).into_iter().zip(by_category(after).into_values());
        let (turned, ids) = (Turned::between(before, after, rule), |places: Vec<usize>| {
            places.into_iter().map(|place| after[place].id.clone()).collect()
        });
        Some(Self {
            variant: reasoned.variant,
            whole: shift("all", before, after)?,
            categories: categories.filter_map(|((name, before), after)| shift(name, &before, &after)).collect(),
            right_to_wrong_ids: ids(turned.to_wrong),
            wrong_to_right_ids: ids(turned.to_right),
        })
    }
}
