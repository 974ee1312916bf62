//! Gives options and answers one form each, and refuses an answer that can't be scored.

use reelproof_spec::excerpt;

use crate::fields::Checked;
use crate::{Problem, option_letter, parse_number, parse_order, parse_yes_or_no, spans_in, yes_or_no};

const MOST_OPTIONS: usize = 26;

/// The text after a label such as "B.", "B)" or "(B)".
fn after_label(text: &str, index: usize) -> Option<&str> {
    let letter = option_letter(index);
    let rest = text.strip_prefix('(').unwrap_or(text).strip_prefix([letter, letter.to_ascii_lowercase()])?;
    Some(rest.strip_prefix(['.', ')', ':'])?.trim_start())
}

pub fn unlabelled(options: Vec<String>) -> Checked<Vec<String>> {
    if options.len() > MOST_OPTIONS {
        return Err(format!("the row has {} options; keep at most {MOST_OPTIONS}", options.len()));
    }
    let texts: Vec<_> = options.iter().enumerate().map(|(index, option)| after_label(option, index)).collect();
    // Only when most have their label: one "A. Lincoln" among names is a name.
    let labelled = 2 * texts.iter().flatten().count() > options.len();
    Ok(texts.iter().zip(&options).map(|(text, whole)| text.filter(|_| labelled).unwrap_or(whole).to_owned()).collect())
}

pub fn checked_answer(problem: Problem, answer: String, options: &[String]) -> Checked<String> {
    match problem {
        Problem::Choice | Problem::GroundedChoice => choice_letter(&answer, options).map(String::from),
        Problem::Reordering => parse_order(&answer, options.len()).filter(|_| options.len() > 1).ok_or_else(|| {
            format!(
                "the answer {} is not an order of the options; name each letter once, as in B, A, C",
                excerpt(&answer)
            )
        }),
        Problem::Caption | Problem::YesOrNo => parse_yes_or_no(&answer)
            .map(|yes| yes_or_no(yes).into())
            .ok_or_else(|| format!("the answer {} is neither Yes nor No; write one of them", excerpt(&answer))),
        Problem::Grounding => match spans_in(&answer)[..] {
            [[start, end]] if start < end => Ok(format!("{start} to {end}")),
            _ => Err(format!("the answer {} is not one span; write seconds, such as 1.5 to 4", excerpt(&answer))),
        },
        Problem::Numerical | Problem::Regression if parse_number(&answer).is_none() => Err(format!(
            "the answer {} is not a number; write one such as 12.5, or change the row's type",
            excerpt(&answer)
        )),
        _ => Ok(answer),
    }
}

fn choice_letter(answer: &str, options: &[String]) -> Checked<char> {
    if options.is_empty() {
        return Err("a multiple choice row needs `options`; add them, or change the row's type".into());
    }
    let same = |a: &str, b: &str| a.to_lowercase() == b.to_lowercase();
    let by_letter = |&index: &usize| {
        let labelled = after_label(answer, index).is_some_and(|rest| rest.is_empty() || same(rest, &options[index]));
        labelled || same(answer, &option_letter(index).to_string())
    };
    let by_text: Vec<_> = (0..options.len()).filter(|&index| same(answer, &options[index])).collect();
    let index = (0..options.len()).find(by_letter).or(by_text.first().copied().filter(|_| by_text.len() == 1));
    index.map(option_letter).ok_or_else(|| {
        format!(
            "the answer {} is not one of the options; use a letter from A to {}",
            excerpt(answer),
            option_letter(options.len() - 1)
        )
    })
}
