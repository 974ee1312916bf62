//! Gives an answer one form, and refuses one that can't be scored.

use reelproof_spec::excerpt;

use crate::fields::Checked;
use crate::options::after_label;
use crate::{Problem, option_letter, parse_number, parse_order, parse_yes_or_no, spans_in, yes_or_no};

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
        let labelled = after_label(answer, index).is_some_and(|rest| {
            rest.is_empty() || same(rest.trim_end_matches('.'), options[index].trim_end_matches('.'))
        });
        labelled || same(answer, &option_letter(index).to_string())
    };
    let by_text: Vec<_> = (0..options.len()).filter(|&index| same(answer, &options[index])).collect();
    let index = (0..options.len()).find(by_letter).or(by_text.first().copied().filter(|_| by_text.len() == 1));
    index.map(option_letter).ok_or_else(|| {
        let numbered =
            if parse_number(answer).is_some() { ", or set the entry's columns.firstIndex to 0 or 1" } else { "" };
        format!(
            "the answer {} is not one of the options; use a letter from A to {}{numbered}",
            excerpt(answer),
            option_letter(options.len() - 1)
        )
    })
}
