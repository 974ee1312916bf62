//! How right a reply is, for each problem type.

use reelproof_data::{Problem, Row, Span, parse_number, parse_order, parse_yes_or_no, spans_in, yes_or_no};

use crate::answer::{answer_of, bare, choice_in, number_in, split_glue, yes_or_no_in};
use crate::overlap::{rouge, word_error_rate};
use crate::spans::iou;

pub struct Marked {
    /// None if the reply gives no clear answer.
    pub answer: Option<String>,
    /// From 0 to `full_marks`.
    pub accuracy: f64,
    /// 1, or 2 for a grounded choice.
    pub full_marks: f64,
    /// Those that a grounded choice gives.
    pub spans: Vec<Span>,
}

/// With `block_required`, only what stands in an answer block counts.
pub fn mark(row: &Row, reply: &str, block_required: bool) -> Marked {
    let (reply, glue) = match row.problem {
        // Time-R1 takes the last block.
        Problem::Grounding => (reply.rfind("<answer>").map_or(reply, |start| &reply[start..]), None),
        _ => split_glue(row, reply),
    };
    let (answer, accuracy) = answer_of(reply, block_required).and_then(|answer| compare(row, answer)).unzip();
    let (spans, full_marks) =
        (glue.map(spans_in).unwrap_or_default(), if row.problem == Problem::GroundedChoice { 2.0 } else { 1.0 });
    Marked { answer, accuracy: accuracy.unwrap_or(0.0).clamp(0.0, 1.0) + iou(&spans, &row.spans), full_marks, spans }
}

/// From 0 to 1: how right `other` would be if a reply's marked answer were the true one.
pub fn agreement(row: &Row, marked: &Marked, other: &str) -> f64 {
    let Some(answer) = marked.answer.clone() else { return 0.0 };
    let marked = mark(&Row { answer, spans: marked.spans.clone(), ..row.clone() }, other, false);
    marked.accuracy / marked.full_marks
}

fn compare(row: &Row, answer: &str) -> Option<(String, f64)> {
    Some(match row.problem {
        Problem::Grounding => {
            let [start, end] = spans_in(answer).pop().filter(|[start, end]| start < end)?;
            (format!("{start} to {end}"), iou(&[[start, end]], &spans_in(&row.answer)))
        }
        Problem::Reordering | Problem::Caption | Problem::YesOrNo => {
            let given = match row.problem {
                Problem::Caption => yes_or_no(parse_yes_or_no(answer)?).into(),
                Problem::YesOrNo => yes_or_no(yes_or_no_in(answer)?).into(),
                _ => parse_order(answer, row.options.len())?,
            };
            let right = given == row.answer;
            (given, f64::from(right))
        }
        Problem::Choice | Problem::GroundedChoice => {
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
        _ if bare(answer) == bare(&row.answer) => (answer.into(), 1.0),
        Problem::FreeForm | Problem::Description => (answer.into(), rouge(&row.answer, answer)),
    })
}
