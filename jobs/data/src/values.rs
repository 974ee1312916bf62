//! Numbers, spans and orders, as both data files and replies write them.

use std::sync::LazyLock;

use regex::Regex;

use crate::{Span, option_letter};

/// A finite number. Commas may only separate thousands: "1,5" could be either of two numbers, so it is neither.
pub fn parse_number(text: &str) -> Option<f64> {
    let text = text.trim();
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let grouped = whole.split(',').skip(1).all(|group| group.len() == 3) && !fraction.contains(',');
    text.replace(',', "").parse().ok().filter(|number: &f64| grouped && number.is_finite())
}

/// Seconds, or M:SS, or H:MM:SS.
pub fn parse_time(text: &str) -> Option<f64> {
    let seconds = text.split(':').try_fold(0.0, |sum, part| Some(60.0 * sum + parse_number(part)?));
    seconds.filter(|seconds| seconds.is_finite())
}

/// Each "X to Y", "X and Y", "X-Y" or "X, Y" in a text, whether or not it runs forward.
pub fn spans_in(text: &str) -> Vec<Span> {
    static SPAN: LazyLock<Regex> = LazyLock::new(|| {
        let time = r"([0-9]+(?::[0-9]{2}){0,2}(?:\.[0-9]+)?)";
        Regex::new(&format!(r"(?i){time}\s*(?:seconds?|secs?|s)?\s*(?:to|and|[-–,])\s*{time}"))
            .expect("the pattern is a constant")
    });
    SPAN.captures_iter(text).filter_map(|found| Some([parse_time(&found[1])?, parse_time(&found[2])?])).collect()
}

/// "BAC", "b, a, c" or "B -> A -> C" as "B, A, C", if it names each of `count` options once and says nothing else.
pub fn parse_order(text: &str, count: usize) -> Option<String> {
    let letters: Vec<char> = text.chars().filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_uppercase()).collect();
    let whole = letters.len() == count && (0..count).all(|index| letters.contains(&option_letter(index)));
    whole.then(|| letters.iter().map(char::to_string).collect::<Vec<_>>().join(", "))
}

/// By a text's first word.
pub fn parse_yes_or_no(text: &str) -> Option<bool> {
    let text = text.to_lowercase();
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    match words[..] {
        ["yes", "no", ..] | ["no", "yes", ..] | [_, "or" | "and", "yes" | "no", ..] => None,
        ["yes", ..] | ["true" | "1"] => Some(true),
        ["no", ..] | ["false" | "0"] => Some(false),
        _ => None,
    }
}
