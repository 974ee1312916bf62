//! One score beside another evaluation's.

use std::collections::BTreeSet;

use reelproof_benchmarks::{Gap, Prediction};
use reelproof_spec::Rule;
use serde::Serialize;

use crate::Cell;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Comparison {
    Paired {
        /// The other's.
        score: f64,
        #[serde(flatten)]
        gap: Gap,
    },
    /// What differs between the protocols.
    Unlike { unlike: Vec<String> },
}

pub fn alike<'a, 'b>(cell: &Cell, others: &'a [Cell<'b>]) -> Option<&'a Cell<'b>> {
    others.iter().find(|other| other.conditions == cell.conditions)
}

pub fn compare(cell: &Cell, others: &[Cell]) -> Comparison {
    if let Some(other) = alike(cell, others) {
        return Comparison::Paired { score: other.estimate.percent(), gap: cell.estimate.minus(&other.estimate) };
    }
    let differences = |other: &Cell| {
        let names = [cell, other].into_iter().flat_map(|one| one.conditions.as_object().into_iter().flatten());
        let names = BTreeSet::from_iter(names.map(|(name, _)| name.clone()));
        Vec::from_iter(names.into_iter().filter(|name| cell.conditions[name] != other.conditions[name]))
    };
    let of_its_kind = others.iter().filter(|other| other.conditions["benchmark"] == cell.conditions["benchmark"]);
    Comparison::Unlike { unlike: of_its_kind.map(differences).min_by_key(Vec::len).unwrap_or(vec!["benchmark".into()]) }
}

/// Questions, by their places in the benchmark, that have more than half marks on one side only.
#[derive(Default)]
pub struct Turned {
    pub to_wrong: Vec<usize>,
    pub to_right: Vec<usize>,
}

impl Turned {
    pub fn between(before: &[&Prediction], after: &[&Prediction], rule: Rule) -> Self {
        let mut turned = Self::default();
        for (index, (before, after)) in before.iter().zip(after).enumerate() {
            match [before, after].map(|one| one.value(rule) > 0.5) {
                [true, false] => turned.to_wrong.push(index),
                [false, true] => turned.to_right.push(index),
                _ => {}
            }
        }
        turned
    }
}
