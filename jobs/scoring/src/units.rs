//! Video-DPL's perception units: `<start="0.0", end="6.0", desc="a pan is heated">`.

use std::sync::LazyLock;

use reelproof_data::{Span, parse_time};
use regex::Regex;

use crate::answer::{bare, pattern};
use crate::reasoning_of;
use crate::spans::iou;

/// Straight or curly, and perhaps escaped.
const QUOTE: &str = r#"\\?["'“”‘’]"#;

#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub span: Span,
    pub description: String,
}

impl std::fmt::Display for Unit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { span: [start, end], description } = self;
        write!(formatter, r#"<start="{start:?}", end="{end:?}", desc="{}">"#, description.replace('"', "'"))
    }
}

/// What a reply says it saw.
#[derive(Debug, Default, PartialEq)]
pub struct Perception {
    /// The valid ones, with their ends brought within the clip.
    pub units: Vec<Unit>,
    /// Those that are malformed, empty or outside the clip.
    pub invalid: usize,
}

impl Perception {
    /// From all that comes before the answer block.
    pub fn of(reply: &str, duration: f64) -> Self {
        static OPENING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?i)<\s*(?:{QUOTE})?start\b")));
        static UNIT: LazyLock<Regex> = LazyLock::new(|| {
            let key = |name: &str| format!(r"\s*(?:{QUOTE})?{name}(?:{QUOTE})?\s*[=:]\s*");
            let time = format!(r"(?:{QUOTE})?\s*([0-9.:]+)\s*s?\s*(?:{QUOTE})?\s*,?");
            let (start, end, description) = (key("start"), key("end"), key("desc(?:ription)?"));
            pattern(&format!(r"(?is)^<{start}{time}{end}{time}{description}{QUOTE}(.*?){QUOTE}\s*/?\s*>"))
        });
        let reasoning = reasoning_of(reply);
        let starts: Vec<_> =
            OPENING.find_iter(&reasoning).map(|found| found.start()).chain([reasoning.len()]).collect();
        let unit = |bounds: &[usize]| {
            let (_, [start, end, description]) = UNIT.captures(&reasoning[bounds[0]..bounds[1]])?.extract();
            let (start, end, description) = (parse_time(start)?, parse_time(end)?, description.trim());
            let valid = start < end && start < duration && !description.is_empty();
            valid.then(|| Unit { span: [start, end.min(duration)], description: description.into() })
        };
        let units: Vec<_> = starts.windows(2).filter_map(unit).collect();
        Self { invalid: starts.len() - 1 - units.len(), units }
    }

    pub fn is_sound(&self) -> bool {
        !self.units.is_empty() && self.invalid == 0
    }

    /// The first unit with each description, and its weight in the anti-hallucination reward. Overlaps weigh less,
    /// and so do very few units, or one safe unit would earn it all.
    pub fn weighted(&self, base: f64, per_unit: f64) -> Vec<(&Unit, f64)> {
        let mut distinct: Vec<&Unit> = Vec::new();
        for unit in &self.units {
            if distinct.iter().all(|other| bare(&other.description) != bare(&unit.description)) {
                distinct.push(unit);
            }
        }
        let count = distinct.len() as f64;
        let overlap = |index: usize| {
            let others = distinct.iter().enumerate().filter(|(other, _)| *other != index);
            others.map(|(_, other)| iou(&[distinct[index].span], &[other.span])).fold(0.0, f64::max)
        };
        let weight = |index: usize| (1.0 - overlap(index)) / (base + per_unit * count).max(count);
        distinct.iter().enumerate().map(|(index, &unit)| (unit, weight(index))).collect()
    }
}
