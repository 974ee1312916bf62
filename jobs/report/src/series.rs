//! Holds tonight's scores against the best earlier ones.

use reelproof_benchmarks::{Estimate, Gap};
use reelproof_spec::Result;
use serde::{Deserialize, Serialize};

use crate::Cell;

/// One result in a series.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Night {
    pub time: String,
    pub model: String,
    /// The key of its replies, which is equal for an unchanged model and data.
    pub key: String,
    pub output: String,
    pub scores: Vec<Recorded>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Recorded {
    pub name: String,
    /// A hash.
    pub conditions: String,
    pub score: f64,
    pub interval: [f64; 2],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    /// The cell's.
    pub name: String,
    pub best: f64,
    pub best_time: String,
    pub best_output: String,
    #[serde(flatten)]
    pub gap: Gap,
    /// How many the test allows for.
    pub comparisons: usize,
    pub regressed: bool,
}

impl Night {
    pub fn with_scores(self, cells: &[Cell]) -> Self {
        let record = |cell: &Cell| Recorded {
            name: cell.name.clone(),
            conditions: cell.conditions_hash(),
            score: cell.estimate.percent(),
            interval: cell.estimate.interval(),
        };
        Self { scores: cells.iter().map(record).collect(), ..self }
    }

    pub(crate) fn recorded(&self, conditions: &str) -> Option<&Recorded> {
        self.scores.iter().find(|recorded| recorded.conditions == conditions)
    }
}

/// The best of many nights is partly luck, so each earlier night of each score counts as a comparison. `estimate_of`
/// gives a night's own estimate of a cell, or None if its output is gone.
pub fn check_against_best(
    cells: &[Cell],
    earlier: &[Night],
    mut estimate_of: impl FnMut(&Night, &Cell) -> Result<Option<Estimate>>,
) -> Result<Vec<Check>> {
    let from_the_best = |cell: &Cell| {
        let conditions = cell.conditions_hash();
        let mut alike =
            Vec::from_iter(earlier.iter().filter_map(|night| Some((night.recorded(&conditions)?.score, night))));
        alike.sort_by(|(a, first), (b, second)| b.total_cmp(a).then(first.key.cmp(&second.key)));
        alike.dedup_by_key(|(_, night)| &night.key);
        alike
    };
    let ranked: Vec<_> = cells.iter().map(from_the_best).collect();
    let (comparisons, mut checks) = (ranked.iter().map(Vec::len).sum(), Vec::new());
    for (cell, nights) in cells.iter().zip(ranked) {
        for (best, night) in nights {
            let Some(estimate) = estimate_of(night, cell)? else { continue };
            let (gap, best_time, best_output) =
                (cell.estimate.minus(&estimate), night.time.clone(), night.output.clone());
            let (name, regressed) = (cell.name.clone(), gap.is_a_drop(comparisons));
            checks.push(Check { name, best, best_time, best_output, gap, comparisons, regressed });
            break;
        }
    }
    Ok(checks)
}
