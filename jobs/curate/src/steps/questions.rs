//! The steps that make questions of a video's descriptions, with no model.

use rand::seq::SliceRandom;
use reelproof_data::{Problem, Row, Segment, labelled, option_letter};
use reelproof_scoring::Unit;
use reelproof_spec::Template;
use serde_json::json;

use super::Made;
use crate::desk::{Desk, Halt};

const FEWEST_EVENTS: usize = 3;
const MOST_EVENTS: usize = 8;
/// Annotators' neighbouring segments often overlap a little.
const OVERLAP_SECONDS: f64 = 1.0;

/// The same two options for both directions, so only the video can tell the answer.
pub fn reversal(desk: &Desk) -> Made {
    let playing =
        |reversed: bool| desk.examples.iter().map(|one| &one.row).find(|row| row.segment.reversed == reversed);
    let mut both: [&Row; 2] = playing(false).zip(playing(true)).ok_or(Halt::Dropped("oneDirection"))?.into();
    if both[0].answer == both[1].answer {
        return Err(Halt::Dropped("sameBothWays"));
    }
    both.shuffle(&mut desk.rng());
    let (question, options) = (desk.render(Template::Reversal, json!({}))?, labelled(both.map(|row| &row.answer)));
    let ask = |(index, row): (usize, &Row)| {
        let (mut clip, answer) = (row.about_the_same_clip(row.id.clone()), option_letter(index).into());
        clip.notes.pair = Some(desk.index.to_string());
        Row { problem: Problem::Choice, question: question.clone(), options: options.clone(), answer, ..clip }
    };
    Ok(both.into_iter().enumerate().map(ask).collect())
}

/// The question, and its events in their true order: as many as follow one another.
pub fn reordering(desk: &Desk) -> Result<(Row, Vec<Unit>), Halt> {
    let unit = |Row { segment, answer, .. }: &Row| {
        Some(Unit { span: [segment.start.unwrap_or(0.0), segment.end?], description: answer.clone() })
            .filter(|_| !segment.reversed)
    };
    let (mut all, mut events) =
        (Vec::from_iter(desk.examples.iter().filter_map(|one| unit(&one.row))), Vec::<Unit>::new());
    all.sort_by(|a, b| a.span[1].total_cmp(&b.span[1]));
    for unit in &all {
        let follows =
            |Unit { span: [start, end], .. }: &Unit| unit.span[0] > *start && unit.span[0] >= end - OVERLAP_SECONDS;
        let is_unique = || all.iter().filter(|other| other.description == unit.description).count() == 1;
        if events.len() < MOST_EVENTS && events.last().is_none_or(follows) && is_unique() {
            events.push(unit.clone());
        }
    }
    if events.len() < FEWEST_EVENTS {
        return Err(Halt::Dropped("tooFewEvents"));
    }
    let mut shown: Vec<usize> = (0..events.len()).collect();
    shown.shuffle(&mut desk.rng());
    let letter =
        |event: usize| shown.iter().position(|&other| other == event).map(|place| option_letter(place).to_string());
    let row = Row {
        problem: Problem::Reordering,
        segment: Segment::default(),
        question: desk.render(Template::Reordering, json!({}))?,
        options: labelled(shown.iter().map(|&event| &events[event].description)),
        answer: Vec::from_iter((0..events.len()).filter_map(letter)).join(", "),
        ..desk.row().about_the_same_clip(format!("{}-order", desk.row().id))
    };
    Ok((row, events))
}
