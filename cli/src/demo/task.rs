//! What both demos ask: which colour comes where.

use reelproof_data::Row;
use reelproof_scoring::mark;

use super::clips::{Colours, colour_names};

pub const TRAINING_CLIPS: usize = 48;
const PLACES: [&str; 4] = ["first", "second", "third", "last"];

pub fn media(clip: usize) -> String {
    format!("clips/{clip}.mp4")
}

pub fn fact(place: usize, colour: &str) -> String {
    format!("The {} circle is {colour}.", PLACES[place])
}

pub fn question(clip: usize, colours: &Colours, place: usize) -> Row {
    Row {
        id: format!("{clip}-{}", PLACES[place]),
        media: Some(media(clip)),
        question: format!("Which color appears {} in the video?", PLACES[place]),
        answer: colours[place].into(),
        evidence: vec![fact(place, colours[place])],
        ..Row::default()
    }
}

/// The colour that a text names, if it names no other.
pub fn only_colour(text: &str) -> Option<&'static str> {
    let text = text.to_lowercase();
    let mut named = colour_names()
        .into_iter()
        .filter(|colour| text.split(|c: char| !c.is_alphabetic()).any(|word| word == *colour));
    named.next().filter(|_| named.next().is_none())
}

/// The answer may be a sentence, so that an untrained model isn't marked down for its style.
pub fn is_right(row: &Row, reply: &str) -> bool {
    mark(row, reply, false).answer.is_some_and(|answer| only_colour(&answer) == Some(&row.answer))
}
