//! Finds the answer in a reply. What is ambiguous is left unparsed, never guessed.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use reelproof_data::{Problem, Row, option_letter, parse_number, parse_yes_or_no};
use regex::Regex;

const TAGS: [&str; 4] = ["<think>", "</think>", "<answer>", "</answer>"];

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}

/// A reply to a grounded choice without its closing glue block, and what that holds.
pub fn split_glue<'a>(row: &Row, reply: &'a str) -> (&'a str, Option<&'a str>) {
    let block = reply.trim_end().strip_suffix("</glue>").and_then(|rest| rest.rsplit_once("<glue>"));
    block.filter(|_| row.problem == Problem::GroundedChoice).map_or((reply, None), |(rest, glue)| (rest, Some(glue)))
}

/// One think block, one answer block and any glue block, with only white space around them.
pub fn is_well_formed(row: &Row, reply: &str) -> bool {
    static LAYOUT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)^<think>.*</think>\s*<answer>.*</answer>$"));
    let (reply, _) = split_glue(row, reply);
    LAYOUT.is_match(reply.trim()) && TAGS.iter().all(|tag| reply.matches(tag).count() == 1)
}

/// All that comes before the answer block, without think tags.
pub fn reasoning_of(reply: &str) -> String {
    let before = reply.split_once("<answer>").map_or(reply, |(before, _)| before);
    before.replace("<think>", "").replace("</think>", "").trim().to_owned()
}

/// The first answer block. Without one, and unless one is required, whatever follows the reasoning.
pub fn answer_of(reply: &str, block_required: bool) -> Option<&str> {
    let answer = match (reply.split_once("<answer>"), reply.rsplit_once("</think>")) {
        (Some((_, rest)), _) => rest.split_once("</answer>")?.0,
        _ if block_required => return None,
        (None, Some((_, after))) => after,
        (None, None) if reply.contains("<think>") => return None,
        (None, None) => reply,
    };
    Some(answer.trim()).filter(|answer| !answer.is_empty())
}

/// A judge's verdict alone, after any reasoning of its own. Anything else is no verdict.
pub fn verdict_in(reply: &str) -> Option<bool> {
    match bare(answer_of(reply, false)?).as_str() {
        "1" | "yes" => Some(true),
        "0" | "no" => Some(false),
        _ => None,
    }
}

/// Lower case, without surrounding punctuation.
pub fn bare(text: &str) -> String {
    text.trim_matches(|c: char| c.is_whitespace() || ".!*\"'`()[]".contains(c)).to_lowercase()
}

pub fn choice_in(answer: &str, row: &Row) -> Option<char> {
    static LABELLED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)^[(*\[]*([A-Z])[.):\]*]+\s+(.+)$"));
    static CAPITAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b([A-Z])\b(?:['’-]\w| ([a-z]+))?"));
    let letters: Vec<char> = (0..row.options.len()).map(option_letter).collect();
    let with_text = |text: &str| -> BTreeSet<char> {
        letters
            .iter()
            .zip(row.option_texts())
            .filter(|(_, option)| bare(option) == bare(text))
            .map(|(&letter, _)| letter)
            .collect()
    };
    let only = |found: BTreeSet<char>| found.first().copied().filter(|_| found.len() == 1);

    if let Some(&letter) = letters.iter().find(|letter| bare(answer) == letter.to_lowercase().to_string()) {
        return Some(letter);
    }
    if !with_text(answer).is_empty() {
        return only(with_text(answer));
    }
    if let Some((_, [letter, text])) = LABELLED.captures(answer).map(|found| found.extract())
        && !with_text(text).is_empty()
    {
        return letter.chars().next().filter(|letter| with_text(text).contains(letter));
    }
    let named = CAPITAL.captures_iter(answer).filter_map(|found| {
        let (letter, next) = (found[1].chars().next()?, found.get(2).map(|word| word.as_str()));
        // "T-shirt" and "I'm" are words, and so are the "A" of "A man" and the "I" of "I see".
        let joined = next.is_none() && found[0].len() > 1;
        let word = "AI".contains(letter) && next.is_some_and(|next| !["is", "or", "and", "because"].contains(&next));
        (letters.contains(&letter) && !joined && !word).then_some(letter)
    });
    let ruled_out = |letter: &char| ["not", "Not", "n't"].iter().any(|not| answer.contains(&format!("{not} {letter}")));
    only(named.collect()).filter(|letter| !ruled_out(letter))
}

/// The first word, or else the last one after a comma, a colon or "is".
pub fn yes_or_no_in(answer: &str) -> Option<bool> {
    static CLOSING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:[,:.]|\bis)[\s*\x22]+(yes|no)\W*$"));
    static EITHER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\b(?:yes|no)\b"));
    let closing = || CLOSING.captures(answer).filter(|_| EITHER.find_iter(answer).count() == 1);
    parse_yes_or_no(answer).or_else(|| parse_yes_or_no(&closing()?[1]))
}

pub fn number_in(answer: &str) -> Option<f64> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"-?(?:[0-9]+(?:[.,][0-9]+)*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"));
    let answer = answer.replace('−', "-");
    let mut numbers = NUMBER.find_iter(&answer).map(|found| parse_number(found.as_str()));
    let first = numbers.next()??;
    numbers.all(|other| other == Some(first)).then_some(first)
}
