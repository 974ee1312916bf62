//! All that is reported of one set of predictions.

use std::collections::BTreeMap;

use reelproof_benchmarks::{Description, Metric, Prediction};
use reelproof_spec::{Metrics, Rule};
use serde::Serialize;

/// In percent. Replies that are unparsed or skipped count as wrong.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scores {
    pub score: f64,
    pub interval: [f64; 2],
    /// The score by the benchmark's own rule, where it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub official_score: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parser_score: Option<f64>,
    /// The questions that the score is of, and the sum of their marks.
    pub total: usize,
    pub correct: f64,
    pub unparsed: usize,
    pub skipped: usize,
    pub truncated: usize,
    pub well_formed: usize,
    pub metrics: Metrics,
    pub categories: Vec<Category>,
}

#[derive(Serialize)]
pub struct Category {
    pub name: String,
    pub score: f64,
    pub interval: [f64; 2],
    pub total: usize,
}

pub fn by_category<'a>(predictions: &[&'a Prediction]) -> BTreeMap<&'a str, Vec<&'a Prediction>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &one in predictions {
        one.categories.iter().for_each(|name| groups.entry(name.as_str()).or_default().push(one));
    }
    groups
}

impl Scores {
    /// None if no prediction counts for the metric.
    pub fn new(description: &Description, (metric, rule): (&Metric, Rule), all: &[&Prediction]) -> Option<Self> {
        let counted = Vec::from_iter(all.iter().copied().filter(|&one| metric.estimate(&[one], rule).is_some()));
        let (estimate, count) = (metric.estimate(all, rule)?, |test: fn(&Prediction) -> bool| {
            counted.iter().filter(|one| test(one)).count()
        });
        let by = |rule| metric.percent(all, rule).filter(|_| count(|one| one.official.is_some()) > 0);
        let category = |(name, own): (&str, Vec<_>)| {
            let estimate = metric.estimate(&own, rule)?;
            Some(Category {
                name: name.into(),
                score: estimate.percent(),
                interval: estimate.interval(),
                total: own.len(),
            })
        };
        Some(Self {
            score: estimate.percent(),
            interval: estimate.interval(),
            official_score: by(Rule::Official),
            parser_score: by(Rule::Parser),
            total: counted.len(),
            correct: counted.iter().map(|one| one.value(rule)).sum(),
            unparsed: count(|one| one.prediction.is_none() && one.reply.skipped.is_none()),
            skipped: all.iter().filter(|one| one.reply.skipped.is_some()).count(),
            truncated: count(|one| one.reply.truncated),
            well_formed: count(|one| one.well_formed),
            metrics: description
                .metrics
                .iter()
                .filter_map(|metric| Some((metric.name.into(), metric.percent(all, rule)?)))
                .collect(),
            categories: by_category(&counted).into_iter().filter_map(category).collect(),
        })
    }
}
