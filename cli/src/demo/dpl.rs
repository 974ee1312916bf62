//! The Video-DPL demo: its rows, and its outputs measured against the clips' known facts.

use std::fmt;

use rand::Rng;
use rand::seq::IteratorRandom;
use reelproof_data::{Row, Segment};
use reelproof_scoring::{Perception, Unit};
use reelproof_spec::Metrics;
use serde::Serialize;
use serde_json::json;

use super::clips::{Colours, colour_names};
use super::outputs::Outputs;
use super::task::{self, TRAINING_CLIPS, is_right, only_colour};
use crate::output::table;

/// Each has four segments, so there are 200 held-out pairs.
pub const HELD_OUT_CLIPS: usize = 50;
/// Each colour is shown for a second.
const DURATION: f64 = 4.0;

fn caption(colour: &str) -> String {
    format!("{} {colour} circle", if colour == "orange" { "an" } else { "a" })
}

/// Two units, of which the question needs one: only the evaluator can reward the other for being true.
fn trace(colours: &Colours, place: usize) -> String {
    let unit = |place: usize| Unit { span: [place as f64, place as f64 + 1.0], description: caption(colours[place]) };
    format!("{} {} {}", unit(place), unit((place + 1) % colours.len()), task::fact(place, colours[place]))
}

/// A true and a false caption of each second of a clip, put with the clip `shown`.
fn pairs((clip, colours): (usize, &Colours), shown: usize, rng: &mut impl Rng) -> Vec<Row> {
    let pair = |(place, colour): (usize, &&str)| {
        let segment = Segment { start: Some(place as f64), end: Some(place as f64 + 1.0), reversed: false };
        let row = Row { media: Some(task::media(shown)), segment, ..Row::default() };
        let wrong = colour_names().into_iter().filter(|other| other != colour).choose(rng).unwrap_or_default();
        [(*colour, true), (wrong, false)]
            .map(|(colour, is_true)| row.caption(&format!("{clip}-{place}"), &caption(colour), is_true))
    };
    colours.iter().enumerate().flat_map(pair).collect()
}

pub fn files(clips: &[Colours], rng: &mut impl Rng) -> Vec<(&'static str, Vec<Row>)> {
    let asked = |(clip, place): (usize, usize)| {
        let mut row = task::question(clip, &clips[clip], place);
        (row.reasoning, row.notes.metadata) = (Some(trace(&clips[clip], place)), Some(json!({"colours": clips[clip]})));
        row
    };
    let (training, held_out) = (0..TRAINING_CLIPS, TRAINING_CLIPS..clips.len());
    let questions = |range: std::ops::Range<usize>| {
        range.flat_map(|clip| (0..4).map(move |place| (clip, place))).map(asked).collect()
    };
    let mut captions = |range: std::ops::Range<usize>, shift: usize| -> Vec<Row> {
        let shown = |clip: usize| range.start + (clip - range.start + shift) % range.len();
        range.clone().flat_map(|clip| pairs((clip, &clips[clip]), shown(clip), rng)).collect()
    };
    let (taught, tested) = (captions(training.clone(), 0), captions(held_out.clone(), 0));
    let swapped = captions(held_out.clone(), 1)
        .into_iter()
        .zip(&tested)
        .map(|(other, row)| Row { media: other.media, ..row.clone() });
    vec![
        ("swapped-pairs", swapped.collect()),
        ("pairs", taught),
        ("held-out-pairs", tested),
        ("train", questions(training)),
        ("held-out", questions(held_out)),
    ]
}

/// Whether a unit names one colour, and that colour is shown for most of its span.
fn is_true(Unit { span: [start, end], description }: &Unit, row: &Row) -> bool {
    let colours = row.notes.metadata.iter().flat_map(|known| known["colours"].as_array()).flatten();
    let shown_for = |place: f64| end.min(place + 1.0) - start.max(place);
    colours.zip(0..).any(|(colour, place)| {
        only_colour(description) == colour.as_str() && shown_for(f64::from(place)) > (end - start) / 2.0
    })
}

#[derive(Default, Serialize)]
pub struct Findings {
    evaluators: Vec<(String, Metrics)>,
    policies: Vec<Policy>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Policy {
    phase: String,
    questions: usize,
    /// In percent.
    accuracy: f64,
    /// Invalid ones too, which are never true.
    units: usize,
    true_units: f64,
}

impl Findings {
    pub fn gather(outputs: &Outputs) -> anyhow::Result<Self> {
        let mut findings = Self::default();
        for phase in outputs.evaluations() {
            if phase.metrics.contains_key("pairedAccuracy") {
                findings.evaluators.push((phase.name.into(), phase.metrics.clone()));
                continue;
            }
            let (replies, mut units, mut true_units) = (phase.replies()?, 0, 0);
            for (row, text) in &replies {
                let perception = Perception::of(text, DURATION);
                units += perception.units.len() + perception.invalid;
                true_units += perception.units.iter().filter(|unit| is_true(unit, row)).count();
            }
            let (questions, right) = (replies.len(), replies.iter().filter(|(row, text)| is_right(row, text)).count());
            let (accuracy, true_units) =
                (100.0 * right as f64 / questions as f64, 100.0 * true_units as f64 / units.max(1) as f64);
            findings.policies.push(Policy { phase: phase.name.into(), questions, accuracy, units, true_units });
        }
        Ok(findings)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut rows = vec![
            ["EVALUATOR", "PAIRS", "BOTH RIGHT", "ON TRUE", "ON FALSE", "BIAS", "MARGIN"].map(String::from).to_vec(),
        ];
        for (phase, metrics) in &self.evaluators {
            let value = |name: &str| metrics.get(name).copied().unwrap_or(f64::NAN);
            let shares = ["pairedAccuracy", "trueAccuracy", "falseAccuracy", "bias", "rewardMargin"]
                .map(|name| format!("{:.1}%", value(name)));
            rows.push([phase.clone(), (value("total") / 2.0).to_string()].into_iter().chain(shares).collect());
        }
        writeln!(formatter, "{}\n", table(&rows))?;
        let mut rows = vec![["HELD OUT", "QUESTIONS", "ACCURACY", "UNITS", "TRUE UNITS"].map(String::from).to_vec()];
        for Policy { phase, questions, accuracy, units, true_units } in &self.policies {
            rows.push(vec![
                phase.clone(),
                questions.to_string(),
                format!("{accuracy:.1}%"),
                units.to_string(),
                format!("{true_units:.1}%"),
            ]);
        }
        write!(formatter, "{}\nUnits are checked against the clips' known facts, not by the evaluator.", table(&rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_true_if_its_one_colour_fills_most_of_its_span() {
        let mut row = Row::default();
        row.notes.metadata = Some(json!({"colours": ["red", "blue", "green", "yellow"]}));
        let cases = [
            ([1.0, 2.0], "Blue."),
            ([0.6, 2.0], "blue"),
            ([0.0, 2.0], "blue"),
            ([1.0, 2.0], "red"),
            ([1.0, 2.0], "blue, red"),
        ];
        let found = cases.map(|(span, text)| is_true(&Unit { span, description: text.into() }, &row));
        assert_eq!(found, [true, true, false, false, false]);
    }
}
