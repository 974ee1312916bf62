//! Each reward, against values worked out by hand.

use std::sync::Mutex;

use reelproof_consult::{Adviser, Answer, Done, Panel, Question, Rewarder, Scored};
use reelproof_data::{Problem, Row, Segment};
use reelproof_feed::{Media, MediaFiles};
use reelproof_scoring::{Group, Prompts, Reply};
use reelproof_spec::{Common, PromptStyle, Reason, Result, Role};
use reelproof_store::{Access, Secrets, Stamp};
use serde_json::{Value, json};

/// Gives the value of the first word of its script that is in a question, and none if there is none. What it says
/// is that word's first letter.
struct Scripted<'a>(&'a [(&'a str, f64)], &'a Mutex<Vec<Question>>);

impl Adviser for Scripted<'_> {
    fn ask(&self, questions: &[&Question], done: Done) -> Result<()> {
        self.1.lock().unwrap().extend(questions.iter().map(|&question| question.clone()));
        questions.iter().enumerate().try_for_each(|(index, question)| {
            let found = self.0.iter().find(|(word, _)| question.text.contains(word));
            let answer = found.map(|&(word, value)| Answer { text: word[..1].into(), cut_short: false, value });
            done(index, answer.ok_or(Reason::JudgeUnavailable.because("down")))
        })
    }

    fn is_remote(&self) -> bool {
        true
    }
}

fn choice() -> Row {
    let options = ["A. red", "B. blue", "C. green"].map(String::from).to_vec();
    Row { problem: Problem::Choice, options, answer: "C".into(), ..Row::default() }
}

/// Of a clip that is the 10 seconds from second 100. Each reply is a reasoning, an answer and a length.
fn score(
    rewards: Value,
    row: &Row,
    script: &[(&str, f64)],
    replies: &[(&str, &str, usize)],
) -> (Scored, Vec<Question>) {
    let style = if rewards.get("visualEvidence").or(rewards.get("accuracy")).is_some() {
        PromptStyle::Cot
    } else {
        PromptStyle::Dpl
    };
    let spec =
        &serde_json::from_value(json!({"data": [], "sampling": {"maxNewTokens": 1000}, "rewards": rewards})).unwrap();
    let asked = Mutex::default();
    let mut panel = Panel::default();
    for role in [Role::Judge, Role::Evaluator, Role::Verifier, Role::Reference] {
        panel.advisers.insert(role, Box::new(Scripted(script, &asked)));
    }
    let reply = |&(reasoning, answer, tokens): &(&str, &str, usize)| Reply {
        text: format!("<think>{reasoning}</think><answer>{answer}</answer>"),
        tokens,
    };
    let group = Group { row, style, duration: Some(10.0), replies: replies.iter().map(reply).collect() };
    let place = Access::new(&Common::default(), Secrets::Environment).open(&"a.mp4".into()).unwrap();
    let files = MediaFiles::One(Stamp::new(0, String::new()));
    let media = Media::new(place, files, "", Segment { start: Some(100.0), ..Segment::default() });
    let scored = Rewarder { spec, prompts: &Prompts::default(), panel: &panel }.score(&group, Some(&media)).unwrap();
    (scored, asked.lock().unwrap().clone())
}

#[track_caller]
fn assert_totals((scored, _): &(Scored, Vec<Question>), expected: &[f64]) {
    let totals: Vec<_> = scored.terms.iter().map(|terms| terms.total).collect();
    assert!(
        totals.len() == expected.len() && totals.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-9),
        "{totals:?}"
    );
}

fn units(units: &[(u32, u32, &str)]) -> String {
    units.iter().map(|(start, end, text)| format!(r#"<start="{start}", end="{end}", desc="{text}">"#)).collect()
}

fn with_evidence(replies: &[(&str, &str, usize)]) -> (Scored, Vec<Question>) {
    score(
        json!({"length": {}, "visualEvidence": {"judge": {}}}),
        &choice(),
        &[("seen", 1.0), ("guessed", 0.0)],
        replies,
    )
}

#[test]
fn the_judge_is_asked_once_about_each_correct_reasoning() {
    let scored = with_evidence(&[
        ("seen", "C", 320),
        ("seen", "C", 513),
        ("guessed", "C", 512),
        ("seen wrongly", "A", 400),
        ("", "C", 1),
    ]);
    assert_totals(&scored, &[2.5, 2.3, 2.2, 1.0, 2.0]);
    assert!(scored.1.len() == 2 && scored.1.iter().all(|question| question.media.is_none()));
}

#[test]
fn the_length_bonus_needs_two_correct_replies() {
    assert_totals(&with_evidence(&[("guessed", "C", 400), ("guessed", "A", 400)]), &[2.0, 1.0]);
}

#[test]
fn a_missing_verdict_gives_no_one_an_advantage() {
    let scored = with_evidence(&[("seen", "C", 1), ("lost", "C", 1), ("guessed", "C", 1)]);
    assert_totals(&scored, &[2.0; 3]);
    assert_eq!(scored.0.tallies["visualEvidence"].missing, ["down"]);
    let [known, unknown] = ["pan", "pot"].map(|text| units(&[(0, 1, text)]));
    let rewards = json!({"antiHallucination": {"evaluator": {}}});
    assert_totals(&score(rewards, &choice(), &[("pan", 1.0)], &[(&known, "C", 1), (&unknown, "C", 1)]), &[2.0; 2]);
}

#[test]
fn the_format_has_a_half_for_the_layout_and_a_half_for_the_units() {
    let (sound, late) = (units(&[(0, 1, "a")]), units(&[(0, 1, "a"), (10, 11, "b")]));
    let replies =
        [(&*sound, "A", 1), (&late, "A", 1), ("none", "A", 1), (&sound, "A</answer>", 1), ("", "A<think>", 1)];
    assert_totals(&score(json!({}), &choice(), &[], &replies), &[1.0, 0.5, 0.5, 0.5, 0.0]);
}

#[test]
fn the_overlong_penalty_grows_over_the_last_fifth() {
    let replies = [("", "A", 800), ("", "A", 850), ("", "A", 1000)];
    assert_totals(&score(json!({"overlong": {}}), &choice(), &[], &replies), &[0.5, 0.25, -0.5]);
}

#[test]
fn anti_hallucination_weighs_each_unit_s_own_segment() {
    let reasonings = [
        // One unit: 0.7 / 1.4.
        units(&[(0, 4, "pan")]),
        // A repeated description counts once.
        units(&[(0, 4, "pan"), (6, 8, "Pan.")]),
        // These overlap by 2 of 6 seconds: (2/3 × 0.7 + 2/3 × 0.4) / 2.2.
        units(&[(0, 4, "pan"), (2, 6, "egg")]),
        // Four are divided by 4, not 3.8: (0.7 + 0.4 + 1 + 0.1) / 4. The last ends with the clip.
        units(&[(0, 4, "pan"), (4, 6, "egg"), (6, 8, "oil"), (8, 99, "cat")]),
        units(&[(3, 4, "oil")]),
    ];
    let replies: Vec<_> =
        reasonings.iter().zip(["C", "C", "C", "C", "A"]).map(|(text, answer)| (&**text, answer, 1)).collect();
    let script = [("pan", 0.7), ("egg", 0.4), ("oil", 1.0), ("cat", 0.1)];
    let scored = score(json!({"antiHallucination": {"evaluator": {}}}), &choice(), &script, &replies);
    assert_totals(&scored, &[2.1, 2.1, 2.0 + 0.2 / 3.0, 2.11, 1.0]);
    let cuts: Vec<_> =
        scored.1.iter().flat_map(|asked| &asked.media).map(|media| [media.cut.start, media.cut.end.unwrap()]).collect();
    assert_eq!(cuts, [[100.0, 104.0], [102.0, 106.0], [104.0, 106.0], [106.0, 108.0], [108.0, 110.0]]);
}

#[test]
fn consistency_compares_the_reference_with_the_reply_and_hides_its_reasoning() {
    let [to_c, to_a] = ["Cress", "Apple"].map(|text| units(&[(0, 1, text)]) + " So it is secret.");
    let (script, replies) =
        ([("Cress", 0.0), ("Apple", 0.0)], [(&*to_c, "C", 1), (&to_a, "C", 1), ("none", "C", 1), (&to_a, "A", 1)]);
    let scored = score(json!({"consistency": {}}), &choice(), &script, &replies);
    assert_totals(&scored, &[2.2, 2.0, 1.5, 1.0]);
    assert!(scored.1.iter().all(|asked| asked.media.is_none() && !asked.text.contains("secret")));
    assert_totals(
        &score(json!({"consistency": {"accuracyAbove": -1}}), &choice(), &script, &replies),
        &[2.2, 2.0, 1.5, 1.2],
    );
}

#[test]
fn a_verifier_scores_open_answers_only() {
    let (rewards, script) = (json!({"accuracy": {"verifier": {}}}), [("kitten", 0.9), ("puppy", 0.2)]);
    let open = Row { answer: "A young cat".into(), ..Row::default() };
    assert_totals(
        &score(rewards.clone(), &open, &script, &[("", "kitten", 1), ("", "puppy", 1), ("", "", 1)]),
        &[1.9, 1.2, 1.0],
    );
    assert_totals(&score(rewards, &choice(), &[], &[("", "C", 1)]), &[2.0]);
}
