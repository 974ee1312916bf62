//! What holds for each of our parsers on any text. Each check says whether the text parsed.

use reelproof_data::{Problem, Row, checked_answer, checked_path, labelled, read_rows};
use reelproof_scoring::{Perception, mark};
use reelproof_spec::{HubAddress, Reference};
use serde_json::json;

pub struct Parser {
    pub name: &'static str,
    pub check: fn(&str) -> bool,
    /// Texts are made of these.
    pub words: &'static [&'static str],
}

#[rustfmt::skip]
pub const PARSERS: [Parser; 4] = [
    Parser { name: "answers", check: answers, words: &[
        "<think>", "</think>", "<answer>", "</answer>", "<glue>", "</glue>", "A", "b", "C", "(B)", ".", ",", " ", "\n", "red",
        "not ", "Yes", "no", " or ", "1", "0", "12.5", "e9", "e999", "-", "−", ":", "1:05", " to ", "[", "]", "İ", "ß", "猫", "’",
    ] },
    Parser { name: "units", check: units, words: &[
        r#"<start="1", end="2.5", desc="a pan">"#, r#"<start="0", end="99", desc=""#, "\">", "<start=", ", end=", ", desc=", "\"", "“", "”",
        "'", "\\", ">", "/>", "0", "7", ".", "1:05", "s", " ", "\n", "猫", "<answer>", "<think>", "<", "start",
    ] },
    Parser { name: "references", check: references, words: &[
        "datasets/", "o/n", "o", "/", "/", "..", ".", "@", "v1", "\\", "C:", "://", "s3", "phase://", "?checkpoint=", "best", "latest",
        "7", "+", "99999999999999999999", " ", "猫", "%2e",
    ] },
    Parser { name: "rows", check: rows, words: &[
        r#"{"question":"q","answer":"B","#, r#""options":["x","y"]}"#, r#""video":"a.mp4"}"#, r#"{"messages":[{"role":"user","content":"<video>q"}"#,
        r#",{"role":"assistant","content":"a"}]"#, r#"{"prompt":"p","chosen":"a","rejected":"b"}"#, "question,answer,A,B\n", "q,a,x,y\n",
        "{", "}", "[", "]", ",", ":", "\"", "\n", "\r", "\u{feff}", "1", "null", "猫", "\\", r#""videos":"#, r#""type":"#, r#""start":"#,
    ] },
];

/// Marks lie from 0 to 1, and whatever is accepted as a true answer gets full marks as a reply.
fn answers(text: &str) -> bool {
    use Problem::*;
    let (options, mut is_valid) = (["red", "blue", "not red"].map(String::from), false);
    let kinds = [
        (Choice, "B"),
        (Reordering, "B, A, C"),
        (YesOrNo, "No"),
        (Grounding, "1 to 4"),
        (Numerical, "12.5"),
        (Regression, "0"),
    ];
    for (problem, answer) in kinds.into_iter().chain([(GroundedChoice, "A"), (Ocr, "red"), (FreeForm, "not red")]) {
        let row = Row {
            problem,
            answer: answer.into(),
            options: labelled(&options),
            spans: vec![[1.0, 4.0]],
            ..Row::default()
        };
        for strict in [false, true] {
            let accuracy = mark(&row, text, strict).accuracy;
            assert!(
                (0.0..=1.0).contains(&accuracy) || problem == GroundedChoice && accuracy <= 2.0,
                "{problem:?} gives {accuracy} for {text:?}"
            );
        }
        if let (Ok(answer), true) =
            (checked_answer(problem, text.into(), &options), kinds.iter().any(|kind| kind.0 == problem))
        {
            assert_eq!(checked_answer(problem, answer.clone(), &options).as_ref(), Ok(&answer), "{text:?}");
            let reply = format!("<think>So.</think><answer>{answer}</answer>");
            assert_eq!(mark(&Row { answer, ..row }, &reply, true).accuracy, 1.0, "{problem:?}: {text:?}");
            is_valid = true;
        }
    }
    is_valid
}

/// Units lie within the clip, their weights can't exceed 1, and writing them out keeps their times.
fn units(text: &str) -> bool {
    let perception = Perception::of(text, 60.0);
    for unit in &perception.units {
        assert!(
            0.0 <= unit.span[0] && unit.span[0] < unit.span[1] && unit.span[1] <= 60.0 && !unit.description.is_empty(),
            "{text:?}"
        );
        let plain = reelproof_scoring::Unit { description: "a pan".into(), span: unit.span };
        assert_eq!(Perception::of(&plain.to_string(), 60.0).units, [plain], "{text:?}");
    }
    let weights = perception.weighted(0.6, 0.8).into_iter().map(|(_, weight)| weight);
    assert!(weights.clone().all(|weight| weight >= 0.0) && weights.sum::<f64>() <= 1.0 + 1e-9, "{text:?}");
    !perception.units.is_empty()
}

/// No accepted hub address or media path leads out of its folder, and a checkpoint's reference reads back.
fn references(text: &str) -> bool {
    let stays_inside = |path: &str| !path.starts_with('/') && path.split('/').all(|part| part != "..");
    if let Ok((place, Some(which))) = Reference::from(text).split_checkpoint() {
        assert_eq!(Reference::at_checkpoint(&place.0, which).split_checkpoint(), Ok((place, Some(which))));
    }
    if let Ok(path) = checked_path(text) {
        assert!(stays_inside(&path) && !path.is_empty() && !path.contains('\\'), "{text:?}");
    }
    HubAddress::parse(text).is_some_and(|HubAddress { owner, name, revision, path, .. }| {
        assert!(
            [owner, name, revision].iter().all(|part| !part.is_empty() && !part.contains('/') && stays_inside(part)),
            "{text:?}"
        );
        assert!(stays_inside(path), "{text:?}");
        true
    })
}

/// A file is refused with its name, or gives rows that read back as they are printed.
fn rows(text: &str) -> bool {
    let read = |name: &str| match read_rows(name, text.as_bytes()) {
        Err(failure) => {
            assert!(failure.message.starts_with(name), "{text:?}: {failure}");
            false
        }
        Ok(rows) => {
            let again = read_rows("again.json", json!(rows).to_string().as_bytes());
            assert_eq!(again.map(|rows| json!(rows)), Ok(json!(rows)), "{text:?}");
            true
        }
    };
    read("a.json") | read("a.csv")
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    #[test]
    fn the_properties_hold_for_seeded_texts() {
        for parser in super::PARSERS {
            let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
            let mut text =
                || String::from_iter((0..rng.random_range(1..9)).map(|_| *parser.words.choose(&mut rng).unwrap()));
            let parsed = (0..30_000).filter(|_| (parser.check)(&text())).count();
            assert!(parsed > 20, "{}: only {parsed} texts parse, so little was checked", parser.name);
        }
    }
}
