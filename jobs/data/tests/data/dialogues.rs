use reelproof_data::Row;
use serde_json::{Value, json};

use crate::{read, shown};

fn said(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

/// Alone in its file, as a line of JSON Lines.
fn rows(record: Value) -> Vec<Row> {
    let rows = read(record).unwrap();
    assert_eq!(json!(read(json!(rows)).unwrap()), json!(rows), "they read back as they are printed");
    rows
}

#[test]
fn every_form_of_a_conversation_gives_the_same_rows() {
    let llava = |first: &str| {
        [("human", first), ("gpt", "A cat."), ("human", "Why?"), ("gpt", "Food.")]
            .map(|(from, value)| json!({"from": from, "value": value}))
    };
    let messages = |first: Value| {
        [said("user", first), said("assistant", "A cat."), said("user", "Why?"), said("assistant", "Food.")]
    };
    let text = json!({"type": "text", "text": "Who?", "video": null});
    let forms = [
        json!({"video": "a.mp4", "conversations": llava("<image>\nWho?")}),
        json!({"video": "a.mp4", "conversations": llava("Who?\n<video>"), "type": "conv"}),
        json!({"videos": ["a.mp4"], "messages": messages("<video>Who?".into())}),
        json!({"videos": ["a.mp4"], "messages": json!(messages("Who?".into())).to_string()}),
        json!({"videos": ["a.mp4"], "messages": messages(json!([{"type": "video"}, text]))}),
        json!({"messages": messages(json!([{"type": "video", "video": "a.mp4"}, text]))}),
        json!({"messages": messages(json!([text, {"type": "video_url", "video_url": {"url": "a.mp4"}}]))}),
        json!({"video": "a.mp4", "prompt": messages("Who?".into())[..3], "completion": "Food."}),
        json!({"video": "a.mp4", "conversation": [{"human": "Who?", "assistant": "A cat."}, {"human": "Why?", "assistant": "Food."}]}),
    ];
    let earlier = json!([{"role": "user", "content": "Who?", "media": true}, said("assistant", "A cat.")]);
    let expected = json!([
        ["1-1", "a.mp4", "Who?", "A cat.", {"prompt": "Who?", "reply": "A cat."}],
        ["1-2", "a.mp4", "Why?", "Food.", {"earlier": earlier, "prompt": "Why?", "reply": "Food."}],
    ]);
    for form in forms {
        assert_eq!(shown(&rows(form.clone()), &["id", "media", "question", "answer", "dialogue"]), expected, "{form}");
    }
}

#[test]
fn every_form_of_a_preference_gives_the_same_pair() {
    let (user, good, bad) = (said("user", "Who?"), said("assistant", "A cat."), said("assistant", "A dog."));
    let forms = [
        json!({"prompt": "Who?", "chosen": "A cat.", "rejected": "A dog."}),
        json!({"prompt": [user], "chosen": [good], "rejected": [bad]}),
        json!({"chosen": [user, good], "rejected": [user, bad]}),
        json!({"prompt": "Who?", "chosen": [user, good], "rejected": [user, bad]}),
        json!({"messages": [user, good], "rejected_response": "A dog."}),
        json!({"messages": [user, good], "rejected_messages": [user, bad]}),
        json!({"conversations": [{"from": "human", "value": "Who?"}], "chosen": {"from": "gpt", "value": "A cat."}, "rejected": {"from": "gpt", "value": "A dog."}}),
    ];
    let expected = json!([["A cat.", "A dog.", {"prompt": "Who?", "reply": "A cat.", "rejected": "A dog."}]]);
    for form in forms {
        assert_eq!(shown(&rows(form.clone()), &["answer", "rejected", "dialogue"]), expected, "{form}");
    }
}

#[test]
fn listed_options_make_a_choice_and_a_solution_is_the_answer() {
    let question = said("user", "<video>Which?\nA. red\nB. blue\nGive the letter.");
    let all = [
        json!({"video": "a.mp4", "messages": [question, said("assistant", "B. blue.")]}),
        json!({"video": "a.mp4", "messages": [question], "solution": "<answer>B</answer>"}),
        json!({"video": "a.mp4", "messages": [question, said("assistant", "It is the sky's.")], "solution": "B"}),
    ];
    for record in all {
        let rows = rows(record);
        assert_eq!(shown(&rows, &["question", "options", "answer"]), json!([["Which?", ["A. red", "B. blue"], "B"]]));
        assert_eq!(rows[0].dialogue.as_ref().unwrap().prompt, "Which?\nA. red\nB. blue\nGive the letter.");
    }
}

#[test]
fn only_the_format_s_own_placeholder_is_taken_out() {
    let turns = |text: &str| [said("user", text), said("assistant", "<video> is a tag.")];
    let question = |record: Value| rows(record).remove(0).question;
    assert_eq!(
        question(json!({"video": "a.mp4", "messages": turns("Is <image> <video>like <video>?")})),
        "Is <image> like <video>?"
    );
    assert_eq!(question(json!({"messages": turns("What is <video>?")})), "What is <video>?");
    assert_eq!(question(json!({"video": "a.mp4", "question": "<video>?", "answer": "a"})), "<video>?");

    let late = rows(
        json!({"videos": [["f/2.jpg", "f/1.jpg"]], "messages": ([turns("Hello."), turns("<video>Now?")].concat())}),
    );
    assert_eq!(shown(&late, &["media", "framePaths"]), json!([[null, null], ["f/2", ["f/2.jpg", "f/1.jpg"]]]));
}

#[test]
fn a_conversation_that_cannot_be_taught_is_refused() {
    let (user, reply) = (said("user", "Who?"), said("assistant", "A cat."));
    let cases = [
        (json!({"messages": [user]}), "question 1 has no reply"),
        (json!({"messages": [user, user, reply]}), "must take turns"),
        (json!({"messages": [user, said("tool", "7")]}), "the role \"tool\""),
        (json!({"messages": [said("user", json!([{"type": "video"}])), reply]}), "names no file"),
        (json!({"messages": [said("user", json!([{"type": "audio"}])), reply]}), "use text, video or image"),
        (json!({"chosen": [user, reply], "rejected": [said("user", "What?"), reply]}), "only in their last reply"),
        (json!({"messages": [user, reply], "rejected_response": "A cat."}), "same as the chosen"),
        (json!({"messages": vec![&user; 513]}), "at most 512"),
    ];
    for (record, words) in cases {
        let message = read(record).unwrap_err();
        assert!(message.starts_with("d.json line 1, row 1: ") && message.contains(words), "{message}");
    }
}
