//! An evaluation's metrics, as status shows them and thresholds name them.

use reelproof_spec::{BenchmarkName, Metrics, Threshold};

use crate::drift::direct_twin;
use crate::evaluation::overall;
use crate::{Comparison, Report, Scores};

impl Report<'_> {
    pub fn metrics(&self) -> Metrics {
        let mut metrics = Metrics::new();
        let mut set = |name: &str, value: f64| metrics.extend([(name.into(), value)]);
        let firsts = || {
            self.benchmarks.iter().filter_map(|benchmark| Some((benchmark.setup, &benchmark.scores.first()?.scores)))
        };
        let sum = |count: fn(&Scores) -> usize| firsts().map(|(_, scores)| count(scores)).sum::<usize>() as f64;
        set("score", self.score);
        set("scoreLow", self.interval[0]);
        set("scoreHigh", self.interval[1]);
        set("total", sum(|scores| scores.total));
        set("unparsed", sum(|scores| scores.unparsed));
        set("skipped", sum(|scores| scores.skipped));
        for variant in self.protocol.variants().into_iter().take(self.protocol.prompts.len()).rev() {
            let Some(cell) = overall(&self.cells, variant) else { continue };
            set(&format!("{}Score", variant.prompt.name()), cell.estimate.percent());
            direct_twin(cell, &self.cells)
                .into_iter()
                .for_each(|direct| set("drift", cell.estimate.minus(&direct.estimate).gap));
        }
        self.cells
            .iter()
            .filter(|cell| cell.benchmark.is_some())
            .for_each(|cell| set(&cell.name, cell.estimate.percent()));
        for (setup, scores) in firsts() {
            scores.metrics.iter().for_each(|(name, value)| set(&format!("{}.{name}", setup.label), *value));
        }
        // An evaluator's, as means over the benchmarks that have captions.
        let custom =
            || firsts().filter(|(setup, _)| setup.name == BenchmarkName::Custom).map(|(_, scores)| &scores.metrics);
        for name in custom().flat_map(Metrics::keys).filter(|&name| name != "accuracy") {
            let values: Vec<f64> = custom().filter_map(|own| own.get(name).copied()).collect();
            set(name, values.iter().sum::<f64>() / values.len() as f64);
        }
        if let Some(baseline) = &self.baseline {
            set("worseThanBaseline", baseline.worse.len() as f64);
            if let Comparison::Paired { score, gap } = baseline.comparison {
                set("baselineScore", score);
                set("baselineGap", gap.gap);
                set("baselineP", gap.p);
            }
        }
        if !self.trend.is_empty() {
            set("regressions", self.checks.iter().filter(|check| check.regressed).count() as f64);
        }
        metrics
    }
}

/// In words.
pub fn missed_thresholds(thresholds: &[Threshold], metrics: &Metrics) -> Vec<String> {
    let miss = |Threshold { metric, min, max }: &Threshold| {
        let Some(&value) = metrics.get(metric) else { return Some(format!("{metric} could not be measured")) };
        let below = min.filter(|&min| value < min).map(|min| format!("below {min}"));
        let outside = below.or(max.filter(|&max| value > max).map(|max| format!("above {max}")))?;
        Some(format!("{metric} is {}, {outside}", (value * 1e4).round() / 1e4))
    };
    thresholds.iter().filter_map(miss).collect()
}
