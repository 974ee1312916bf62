//! The demo's rows: questions about the order of colours, and cases for teaching and testing the judge.

use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use reelproof_data::{Problem, Row};
use reelproof_scoring::judge_prompt;

use super::clips::{Colours, colour_names, random_colours};

const PLACES: [&str; 4] = ["first", "second", "third", "last"];

fn fact(place: usize, colour: &str) -> String {
    format!("The {} circle is {colour}.", PLACES[place])
}

/// Reasoning that has drifted from the video: it cites nothing that was seen.
fn guess(rng: &mut impl Rng) -> String {
    ["I will go with my gut.", "It is the usual choice.", "That seems most likely."]
        .choose(rng)
        .copied()
        .unwrap_or_default()
        .into()
}

pub fn question(clip: usize, colours: &Colours, place: usize) -> Row {
    Row {
        id: format!("{clip}-{}", PLACES[place]),
        media: Some(format!("clips/{clip}.mp4")),
        question: format!("Which color appears {} in the video?", PLACES[place]),
        answer: colours[place].into(),
        evidence: vec![fact(place, colours[place])],
        ..Row::default()
    }
}

/// For SFT. Half of the traces cite no evidence, which leaves the evidence reward something to teach.
pub fn with_reasoning(row: Row, rng: &mut impl Rng) -> Row {
    Row { reasoning: Some(if rng.random() { row.evidence.concat() } else { guess(rng) }), ..row }
}

/// Whether a text names the answer's colour and no other. For a reasoning, in any wording, that is to cite the evidence.
pub fn names_the_answer(row: &Row, text: &str) -> bool {
    let text = text.to_lowercase();
    colour_names()
        .into_iter()
        .all(|colour| text.split(|c: char| !c.is_alphabetic()).any(|word| word == colour) == (colour == row.answer))
}

/// A prompt for the judge and its right verdict. Half cite the evidence; the rest name a wrong colour, or nothing.
pub fn judge_case(index: usize, rng: &mut impl Rng) -> Row {
    let (colours, place) = (random_colours(rng), rng.random_range(0..PLACES.len()));
    let row = question(index, &colours, place);
    let reasoning = match index % 6 {
        0 | 2 | 4 => fact(place, colours[place]),
        1 | 3 => fact(place, colours[(place + 1) % colours.len()]),
        _ => guess(rng),
    };
    let answer = u8::from(names_the_answer(&row, &reasoning)).to_string();
    Row {
        id: index.to_string(),
        problem: Problem::Numerical,
        question: judge_prompt(&row, &reasoning),
        answer,
        ..Row::default()
    }
}
