//! From a reply to its marks.

use std::sync::LazyLock;

use reelproof_data::{Problem, Row, Span, parse_number, spans_in};
use reelproof_scoring::{answer_of, bare, choice_in, iou, is_well_formed, mark, number_in, pattern};
use regex::Regex;

use crate::{Description, Prediction, Reply, Variant, categories_of};

/// An answer, in one form for equal ones, and what it is worth.
pub(crate) type Marks = Option<(String, f64)>;

pub(crate) enum Measure {
    /// As the accuracy reward does.
    Parser,
    Judge,
    /// The judge if there is one, or else the parser.
    Either,
    /// Gets the reply's answer.
    Own(fn(&Row, &str) -> Marks),
}

/// What official rules are given: the authors' scripts know nothing of reasoning.
pub(crate) fn said(reply: &str) -> &str {
    answer_of(reply, false).unwrap_or_default()
}

impl Description {
    /// Whether only a judge can mark the row.
    pub fn needs_judge(&self, row: &Row) -> bool {
        matches!((self.measure)(row), Measure::Judge)
    }

    /// Whether a judge's verdict could count for any reply to the row.
    pub fn may_be_judged(&self, row: &Row) -> bool {
        self.judges_unmatched || matches!((self.measure)(row), Measure::Judge | Measure::Either)
    }

    /// What a judge should be shown of a reply, if its verdict would count.
    pub fn for_judge<'a>(&self, row: &Row, output: &'a str) -> Option<&'a str> {
        let unmatched = || self.official.is_some_and(|rule| rule(row, output).is_none());
        let counts =
            matches!((self.measure)(row), Measure::Judge | Measure::Either) || (self.judges_unmatched && unmatched());
        answer_of(output, false).filter(|_| counts)
    }

    fn marks(&self, row: &Row, Reply { output, verdict, skipped, .. }: &Reply) -> Marks {
        match ((self.measure)(row), verdict) {
            _ if skipped.is_some() => None,
            (Measure::Judge, _) | (Measure::Either, Some(_)) => {
                answer_of(output, false).map(|answer| (answer.into(), f64::from(*verdict == Some(true))))
            }
            (Measure::Parser | Measure::Either, _) => {
                let marked = mark(row, output, false);
                marked.answer.map(|answer| (answer, marked.accuracy / marked.full_marks))
            }
            (Measure::Own(measure), _) => measure(row, answer_of(output, false)?),
        }
    }

    /// The commonest answer wins, and of equally common ones the earliest.
    pub fn vote(&self, row: &Row, mut replies: Vec<Reply>) -> Reply {
        if replies.len() < 2 {
            return replies.pop().unwrap_or_default();
        }
        let votes: Vec<_> = replies.iter().map(|reply| self.marks(row, reply).map(|(answer, _)| answer)).collect();
        let forms: Vec<_> = votes.iter().map(|vote| vote.as_deref().map(bare)).collect();
        let backing = |&index: &usize| forms.iter().filter(|form| form.is_some() && **form == forms[index]).count();
        Reply { votes, ..replies.swap_remove((0..forms.len()).rev().max_by_key(backing).unwrap_or(0)) }
    }

    pub fn predict(&self, benchmark: &str, variant: Variant, row: &Row, reply: Reply) -> Prediction {
        let (prediction, score) = self.marks(row, &reply).unzip();
        let judged = self.for_judge(row, &reply.output).is_some() && reply.verdict.is_some();
        let fallback = f64::from(judged && reply.verdict == Some(true));
        let official =
            self.official.filter(|_| !self.needs_judge(row)).map(|rule| rule(row, &reply.output).unwrap_or(fallback));
        let span =
            (row.problem == Problem::GroundedChoice).then(|| mark(row, &reply.output, false).spans.first().copied());
        Prediction {
            benchmark: benchmark.into(),
            variant,
            id: row.id.clone(),
            position: row.position,
            media: row.media_name(),
            problem: row.problem,
            question: row.question.clone(),
            options: row.options.clone(),
            answer: row.answer.clone(),
            categories: categories_of(row),
            pair: row.notes.pair.clone(),
            prediction,
            score: score.unwrap_or(0.0),
            official,
            overlap: span.map(|span| span.map_or([0.0; 2], |span| best_overlap(span, &row.spans))),
            judged,
            well_formed: is_well_formed(row, &reply.output),
            reply,
        }
    }
}

/// The best IoU and the best IoP with any one true span. A moment inside one has an IoP of 1.
fn best_overlap(given @ [start, end]: Span, truths: &[Span]) -> [f64; 2] {
    let over_predicted = |&[from, to]: &Span| match end - start {
        0.0 => f64::from((from..=to).contains(&start)),
        length => (end.min(to) - start.max(from)).max(0.0) / length,
    };
    [
        truths.iter().map(|&truth| iou(&[given], &[truth])).fold(0.0, f64::max),
        truths.iter().map(over_predicted).fold(0.0, f64::max),
    ]
}

/// Mean relative accuracy, with the thresholds rounded as NumPy rounds them.
pub(crate) fn relative_accuracy(given: f64, truth: f64) -> f64 {
    let threshold = |index: i32| if index == 9 { 0.95 } else { f64::from(index) * ((0.95 - 0.5) / 9.0) + 0.5 };
    (0..10).filter(|&index| (given - truth).abs() / truth <= 1.0 - threshold(index)).count() as f64 / 10.0
}

pub(crate) fn by_relative_accuracy(row: &Row, answer: &str) -> Marks {
    let given = number_in(answer)?;
    Some((given.to_string(), relative_accuracy(given, parse_number(&row.answer)?)))
}

/// Equal to any true answer: in lower case, or as numbers to two decimals. Several are written as a Python list.
pub(crate) fn by_equality(row: &Row, answer: &str) -> Marks {
    let listed = row.answer.strip_prefix("['").map(|rest| rest.split("', '").map(bare).collect());
    let truths: Vec<String> = listed.unwrap_or_else(|| vec![bare(&row.answer)]);
    let hundredths = |number: f64| (number * 100.0).round_ties_even();
    let given = number_in(answer).map(hundredths);
    let equals =
        |truth: &String| *truth == bare(answer) || (given.is_some() && given == parse_number(truth).map(hundredths));
    let number = parse_number(&row.answer).map(hundredths);
    Some((answer.into(), f64::from(truths.iter().any(equals) || (given.is_some() && given == number))))
}

/// The capitals of a text such as "AC", "A, C" or "Action B then Action A".
fn letters_alone(text: &str) -> Option<Vec<char>> {
    let words =
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !["and", "then", "Action", "action"].contains(word));
    let letters: Vec<char> = words.flat_map(str::chars).collect();
    (!letters.is_empty() && letters.iter().all(|letter| ('A'..='F').contains(letter))).then_some(letters)
}

pub(crate) fn by_order_of_letters(row: &Row, answer: &str) -> Marks {
    let given = letters_alone(answer)?;
    Some((String::from_iter(&given), f64::from(Some(given) == letters_alone(&row.answer))))
}

pub(crate) fn by_set_of_letters(row: &Row, answer: &str) -> Marks {
    let set = |letters: Vec<char>| String::from_iter(std::collections::BTreeSet::from_iter(letters));
    let given = set(letters_alone(answer).or_else(|| Some(vec![choice_in(answer, row)?]))?);
    let right = Some(&given) == letters_alone(&row.answer).map(set).as_ref();
    Some((given, f64::from(right)))
}

pub(crate) fn numbers_in(text: &str) -> Vec<f64> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9]+(?:\.[0-9]+)?"));
    NUMBER.find_iter(text).filter_map(|found| found.as_str().parse().ok()).collect()
}

/// A span needs an IoU above 0.7, and a box one above 0.5.
pub(crate) fn by_overlap(row: &Row, answer: &str) -> Marks {
    if let [start, end] = numbers_in(&row.answer)[..] {
        let given = spans_in(answer).pop()?;
        return Some((format!("{given:?}"), f64::from(iou(&[given], &[[start, end]]) > 0.7)));
    }
    let [given, truth]: [[f64; 4]; 2] = [numbers_in(answer).try_into().ok()?, numbers_in(&row.answer).try_into().ok()?];
    let area = |[left, top, right, bottom]: [f64; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared =
        area(std::array::from_fn(
            |side| if side < 2 { given[side].max(truth[side]) } else { given[side].min(truth[side]) },
        ));
    Some((format!("{given:?}"), f64::from(shared / (area(given) + area(truth) - shared) > 0.5)))
}
