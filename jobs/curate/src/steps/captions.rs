//! The steps that write captions.

use rand::seq::IteratorRandom;
use reelproof_data::{Problem, Row};
use reelproof_spec::{Captions, Claims, Hallucination, Pairs, Role, Template};
use serde_json::json;

use super::Made;
use crate::desk::{Desk, Halt, model_labelled};

/// For what should differ from one draw or caption to the next.
const TEMPERATURE: f64 = 0.7;

pub fn merged(settings: &Captions, desk: &Desk) -> Made {
    let prompt = &desk.render(Template::Describe, json!({}))?;
    let questions = (0..settings.describers.len().max(1)).flat_map(|index| {
        (0..settings.samples)
            .map(move |draw| (Role::Describer(index), desk.about_the_clip(prompt, desk.sampled(TEMPERATURE, draw))))
    });
    let answers = desk.ask(questions)?;
    let descriptions: Vec<_> =
        answers.iter().map(|answer| answer.text.trim()).filter(|text| !text.is_empty()).collect();
    if descriptions.is_empty() {
        return Err(Halt::Dropped("empty"));
    }
    let variables = json!({"descriptions": descriptions, "original": desk.row().answer});
    Ok(vec![model_labelled(Row {
        answer: desk.write_caption(Template::Merge, variables, 0.0)?,
        dialogue: None,
        ..desk.row().clone()
    })])
}

fn error(kind: Hallucination) -> &'static str {
    match kind {
        Hallucination::Attribute => "a wrong colour, shape, size or other attribute",
        Hallucination::Quantity => "a wrong number of things or of times",
        Hallucination::Action => "one action in place of another",
        Hallucination::Conflation => "a detail of one person or thing given to another",
        Hallucination::Order => "two events in the wrong order",
    }
}

/// Hallucinates, then corrects, so that both captions are in the writer's own style.
pub fn pairs(settings: &Pairs, desk: &Desk) -> Made {
    let count = (settings.per_description as usize).min(settings.types.len());
    let pair = |number: usize| {
        let (kind, caption) = (settings.types[number % settings.types.len()], &desk.row().answer);
        let mut variables = json!({"caption": caption, "type": kind, "error": error(kind)});
        let negative = desk.write_caption(Template::Hallucinate, variables.clone(), TEMPERATURE)?;
        if same_words(&negative, caption) {
            return Err(Halt::Dropped("unchanged"));
        }
        variables["negative"] = negative.clone().into();
        let positive = desk.write_caption(Template::Correct, variables, 0.0)?;
        if same_words(&negative, &positive) {
            return Err(Halt::Dropped("uncorrected"));
        }
        Ok([(positive, true), (negative, false)].map(|(text, is_true)| {
            let mut row = model_labelled(desk.row().caption(&number.to_string(), &text, is_true));
            row.notes.category = json!(kind).as_str().map(str::to_owned);
            row
        }))
    };
    let (mut rows, mut wanted, mut dropped) = (Vec::new(), Vec::new(), "");
    for result in (desk.index * count..).take(count).map(pair) {
        match result {
            Ok(pair) => rows.extend(pair),
            Err(Halt::Waiting(questions)) => wanted.extend(questions),
            Err(Halt::Dropped(reason)) => dropped = reason,
            Err(failed) => return Err(failed),
        }
    }
    match (wanted.is_empty(), rows.is_empty()) {
        (false, _) => Err(Halt::Waiting(wanted)),
        (true, true) => Err(Halt::Dropped(dropped)),
        (true, false) => Ok(rows),
    }
}

fn same_words(a: &str, b: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    letters(a) == letters(b)
}

/// A true caption from the answer, and for a choice a false one from another option.
pub fn claims(settings: &Claims, desk: &Desk) -> Made {
    let row = desk.row();
    let others = row.option_texts().filter(|&text| row.problem != Problem::Reordering && text != row.answer_text());
    let answers =
        [(row.answer_text(), true)].into_iter().chain(others.choose(&mut desk.rng()).map(|text| (text, false)));
    let claim = |(answer, is_true): (&str, bool)| {
        let (variables, pair) = (json!({"question": row.question, "answer": answer}), desk.index.to_string());
        Ok(match settings.writer {
            Some(_) => {
                model_labelled(row.caption(&pair, &desk.write_caption(Template::Statement, variables, 0.0)?, is_true))
            }
            None => row.caption(&pair, &desk.render(Template::Claim, variables)?, is_true),
        })
    };
    answers.map(claim).collect()
}
