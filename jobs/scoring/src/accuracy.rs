//! How right a reply is, for each of the five problem types.

use reelproof_data::{Problem, Row, parse_number};

use crate::answer::{answer_of, bare, choice_in, number_in};
use crate::overlap::{rouge, word_error_rate};

pub struct Marked {
    /// None if the reply gives no clear answer.
    pub answer: Option<String>,
    /// From 0 to 1.
    pub accuracy: f64,
}

/// With `block_required`, only what stands in an answer block counts.
pub fn mark(row: &Row, reply: &str, block_required: bool) -> Marked {
    match answer_of(reply, block_required).and_then(|answer| compare(row, answer)) {
        Some((answer, accuracy)) => Marked { answer: Some(answer), accuracy: accuracy.clamp(0.0, 1.0) },
        None => Marked { answer: None, accuracy: 0.0 },
    }
}

fn compare(row: &Row, answer: &str) -> Option<(String, f64)> {
    Some(match row.problem {
        Problem::Choice => {
            let letter = choice_in(answer, row)?.to_string();
            let right = letter == row.answer;
            (letter, f64::from(right))
        }
        Problem::Numerical | Problem::Regression => {
            let (given, expected) = (number_in(answer)?, parse_number(&row.answer)?);
            let accuracy = match row.problem {
                Problem::Numerical => {
                    f64::from((given * 100.0).round_ties_even() == (expected * 100.0).round_ties_even())
                }
                _ => 1.0 - (given - expected).abs() / expected.abs().max(1e-9),
            };
            (given.to_string(), accuracy)
        }
        Problem::Ocr => (answer.into(), 1.0 - word_error_rate(&row.answer, answer)),
        Problem::FreeForm if bare(answer) == bare(&row.answer) => (answer.into(), 1.0),
        Problem::FreeForm => (answer.into(), rouge(&row.answer, answer)),
    })
}
