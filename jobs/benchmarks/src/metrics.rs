//! The steps that benchmarks' metrics are made of.

use std::collections::BTreeMap;

use reelproof_spec::Rule;

use crate::{Estimate, Prediction};

pub struct Metric {
    pub name: &'static str,
    formula: Formula,
}

enum Formula {
    Mean(fn(Marks) -> Option<Estimate>),
    /// From means, as a fraction. It has no interval.
    Derived(fn(Marks) -> Option<f64>),
}

pub(crate) const fn mean(name: &'static str, formula: fn(Marks) -> Option<Estimate>) -> Metric {
    Metric { name, formula: Formula::Mean(formula) }
}

pub(crate) const fn derived(name: &'static str, formula: fn(Marks) -> Option<f64>) -> Metric {
    Metric { name, formula: Formula::Derived(formula) }
}

pub(crate) const ACCURACY: Metric = mean("accuracy", |marks| marks.pooled());
pub(crate) const MEAN_OF_PARTS: Metric = mean("accuracy", |marks| marks.by_part());
pub(crate) const POOLED: Metric = mean("pooled", |marks| marks.pooled());

impl Metric {
    pub fn is_a_score(&self) -> bool {
        matches!(self.formula, Formula::Mean(_))
    }

    /// None if no prediction is of the kind that it measures.
    pub fn estimate(&self, predictions: &[&Prediction], rule: Rule) -> Option<Estimate> {
        let Formula::Mean(formula) = self.formula else { return None };
        formula(Marks::of(predictions, rule))
    }

    pub fn percent(&self, predictions: &[&Prediction], rule: Rule) -> Option<f64> {
        match self.formula {
            Formula::Mean(_) => self.estimate(predictions, rule).map(|estimate| estimate.percent()),
            Formula::Derived(formula) => {
                formula(Marks::of(predictions, rule)).map(|share| 100.0 * share).filter(|percent| percent.is_finite())
            }
        }
    }
}

/// Predictions, each with a value from 0 to 1.
#[derive(Clone)]
pub(crate) struct Marks<'a>(Vec<(&'a Prediction, f64)>);

impl<'a> Marks<'a> {
    fn of(predictions: &[&'a Prediction], rule: Rule) -> Self {
        Self(predictions.iter().map(|&one| (one, one.value(rule))).collect())
    }

    pub fn only(&self, test: impl Fn(&Prediction) -> bool) -> Self {
        Self(self.0.iter().copied().filter(|(one, _)| test(one)).collect())
    }

    pub fn with_answer(&self, answer: &str) -> Self {
        self.only(|one| one.answer == answer)
    }

    pub fn in_part(&self, part: &str) -> Self {
        self.only(|one| one.part() == part)
    }

    pub fn valued<T: Into<f64>>(&self, value: impl Fn(&Prediction, f64) -> T) -> Self {
        Self(self.0.iter().map(|&(one, old)| (one, value(one, old).into())).collect())
    }

    fn groups<K: Ord>(&self, key: impl Fn(&'a Prediction) -> K) -> impl Iterator<Item = Self> {
        let mut groups = BTreeMap::<K, Vec<_>>::new();
        self.0.iter().for_each(|&mark| groups.entry(key(mark.0)).or_default().push(mark));
        groups.into_values().map(Self)
    }

    /// One value for each pair, or larger set: right only if all of it is.
    pub fn paired(&self) -> Self {
        let paired = self.only(|one| one.pair.is_some());
        let whole = |Self(marks): Self| (marks[0].0, marks.iter().map(|(_, value)| value).product());
        Self(paired.groups(|one| &one.pair).map(whole).collect())
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().map(|(_, value)| value).sum()
    }

    pub fn count(&self) -> f64 {
        self.0.len() as f64
    }

    pub fn share(&self) -> f64 {
        self.sum() / self.count()
    }

    pub fn pooled(&self) -> Option<Estimate> {
        Estimate::pooled(self.0.iter().map(|(one, value)| (one.cluster(), *value)).collect())
    }

    /// The unweighted mean of a formula over groups.
    pub fn by<K: Ord>(
        &self,
        key: impl Fn(&'a Prediction) -> K,
        formula: fn(&Self) -> Option<Estimate>,
    ) -> Option<Estimate> {
        Estimate::mean(&Vec::from_iter(self.groups(key).filter_map(|group| formula(&group))))
    }

    pub fn by_part(&self) -> Option<Estimate> {
        self.by(Prediction::part, Self::pooled)
    }
}
