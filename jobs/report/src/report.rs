//! `report.json`.

use reelproof_benchmarks::{Variant, describe};
use reelproof_spec::Result;
use serde::Serialize;

use crate::drift::{Drift, direct_twin};
use crate::evaluation::overall;
use crate::{BenchmarkSetup, Cell, Check, Comparison, Evaluation, Night, Protocol, REPORT_VERSION, Scores, compare};

/// What an evaluation is held against.
#[derive(Default)]
pub struct Beside<'a> {
    /// With its output.
    pub baseline: Option<(&'a str, &'a Evaluation)>,
    pub checks: Vec<Check>,
    /// The series, up to and with this result.
    pub trend: Vec<Night>,
    /// Those that the checks name, by their outputs.
    pub best: Vec<(&'a str, &'a Evaluation)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    version: u32,
    pub score: f64,
    pub interval: [f64; 2],
    pub protocol: &'a Protocol,
    pub benchmarks: Vec<BenchmarkReport<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<BaselineReport<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub checks: &'a [Check],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub trend: &'a [Night],
    #[serde(skip)]
    pub cells: Vec<Cell<'a>>,
    #[serde(skip)]
    pub(crate) beside: &'a Beside<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BenchmarkReport<'a> {
    #[serde(flatten)]
    pub setup: &'a BenchmarkSetup,
    left_out: &'static [&'static str],
    pub scores: Vec<VariantReport>,
    drift: Vec<Drift>,
}

#[derive(Serialize)]
pub struct VariantReport {
    #[serde(flatten)]
    pub variant: Variant,
    #[serde(flatten)]
    pub scores: Scores,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<Comparison>,
}

#[derive(Serialize)]
pub struct BaselineReport<'a> {
    output: &'a str,
    model: &'a str,
    /// Of the job's score.
    #[serde(flatten)]
    pub comparison: Comparison,
    /// The scores that are significantly below the baseline's, allowing for their number.
    pub worse: Vec<String>,
    /// How many scores have a protocol like one of the baseline's.
    pub compared: usize,
}

impl<'a> Report<'a> {
    pub fn new(evaluation: &'a Evaluation, beside: &'a Beside) -> Result<Self> {
        let (cells, protocol) = (evaluation.cells()?, &evaluation.setup.protocol);
        let theirs = beside.baseline.map(|(_, baseline)| baseline.cells()).transpose()?;
        let mut benchmarks = Vec::new();
        for (index, setup) in evaluation.setup.benchmarks.iter().enumerate() {
            let (description, marking) = (describe(setup.name), (setup.metric()?, setup.rule));
            let own = || cells.iter().filter(|cell| cell.benchmark == Some(index));
            let report = |cell: &Cell| VariantReport {
                variant: cell.variant,
                scores: Scores::new(description, marking, &cell.predictions).unwrap_or_default(),
                baseline: theirs.as_deref().map(|theirs| compare(cell, theirs)),
            };
            let drift = own().filter_map(|cell| Drift::new(direct_twin(cell, &cells)?, cell, marking)).collect();
            benchmarks.push(BenchmarkReport {
                setup,
                left_out: description.left_out,
                scores: own().map(report).collect(),
                drift,
            });
        }
        let headline = cells.first().and_then(|first| overall(&cells, first.variant));
        let baseline = beside.baseline.zip(theirs).zip(headline).map(|(((output, baseline), theirs), headline)| {
            let gap = |cell: &Cell| match compare(cell, &theirs) {
                Comparison::Paired { gap, .. } => Some((cell.name.clone(), gap)),
                Comparison::Unlike { .. } => None,
            };
            let gaps: Vec<_> = cells.iter().filter_map(gap).collect();
            let worse =
                gaps.iter().filter(|(_, gap)| gap.is_a_drop(gaps.len())).map(|(name, _)| name.clone()).collect();
            BaselineReport {
                output,
                model: &baseline.setup.protocol.model,
                comparison: compare(headline, &theirs),
                worse,
                compared: gaps.len(),
            }
        });
        let estimate = headline.map(|cell| cell.estimate.clone()).unwrap_or_default();
        let (score, interval, Beside { checks, trend, .. }) = (estimate.percent(), estimate.interval(), beside);
        Ok(Self {
            version: REPORT_VERSION,
            score,
            interval,
            protocol,
            benchmarks,
            baseline,
            checks,
            trend,
            cells,
            beside,
        })
    }

    /// In words, if any score has regressed.
    pub fn regression(&self) -> Option<String> {
        let mut fallen: Vec<_> = self.checks.iter().filter(|check| check.regressed).collect();
        fallen.sort_by(|a, b| a.gap.p.total_cmp(&b.gap.p));
        let describe = |Check { name, best, best_time, gap, .. }: &&Check| {
            format!("{name} fell to {:.1} from {best:.1} on {best_time}", best + gap.gap)
        };
        let more = fallen.len().checked_sub(3).map(|more| format!(", and {} more fell", more + 1)).unwrap_or_default();
        let shown: Vec<_> = fallen.iter().take(2).map(describe).collect();
        (!shown.is_empty())
            .then(|| format!("{}{more}; see report.html for the questions that changed", shown.join(", ")))
    }
}
