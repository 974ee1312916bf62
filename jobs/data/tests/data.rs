use reelproof_data::{Position, Problem, Row, read_rows};
use serde_json::{Value, json};

fn read(text: impl ToString) -> Result<Vec<Row>, String> {
    read_rows("d.json", text.to_string().as_bytes()).map_err(|failure| failure.message)
}

fn choice(options: Value, answer: &str) -> Result<(Vec<String>, String), String> {
    read(json!({"question": "Which?", "options": options, "answer": answer}))
        .map(|rows| (rows[0].options.clone(), rows[0].answer.clone()))
}

#[test]
fn a_video_r1_record_becomes_a_row() {
    let record = json!({
        "problem_id": 76.0, "problem": " How many? ", "data_type": "video", "problem_type": "regression", "options": null,
        "process": "<think>Count them.</think>", "solution": "<answer> 1,200.5 </answer>", "path": "./a//b c.mp4", "evidence": ["Many.", " "],
    });
    let expected = Row {
        id: "76.0".into(),
        media: Some("a/b c.mp4".into()),
        problem: Problem::Regression,
        question: "How many?".into(),
        options: Vec::new(),
        answer: "1,200.5".into(),
        reasoning: Some("Count them.".into()),
        evidence: vec!["Many.".into()],
        position: Position { line: 1, row: 1 },
        ..Row::default()
    };
    assert_eq!(read(json!([record])), Ok(vec![expected]));
}

#[test]
fn a_file_as_windows_saves_it_reads_like_a_clean_one() {
    let line = json!({"id": "a", "question": "Où?", "answer": 3});
    let (clean, saved) =
        (read(format!("{line}\n{line}")).unwrap(), read(format!("\u{feff}{line}\r\n\r\n{line}\r\n\r\n")).unwrap());
    assert_eq!((json!(saved), saved[1].position), (json!(clean), Position { line: 3, row: 2 }));
}

#[test]
fn rows_on_one_line_are_told_apart_and_field_names_ignore_case() {
    let good = json!({"Question": "q", "ANSWER": "a", "Media": "a.mp4"});
    let rows = read(json!([good, good])).unwrap();
    assert_eq!((rows[1].id.as_str(), rows[1].media.as_deref()), ("2", Some("a.mp4")));
    assert!(read(json!([good, good, {}])).unwrap_err().starts_with("d.json line 1, row 3: "));
}

#[test]
fn options_and_answers_are_read_however_they_are_labelled() {
    for options in [json!(["red", "blue"]), json!(["A. red", "B. blue"]), json!(["(a) red", "(b) blue"])] {
        for answer in ["B", "b", "B.", "(B)", "B. blue", "Blue", "<answer>B</answer>"] {
            assert_eq!(
                choice(options.clone(), answer),
                Ok((vec!["A. red".into(), "B. blue".into()], "B".into())),
                "{answer}"
            );
        }
    }
    assert_eq!(choice(json!(["red", "B. blue", "C. tan"]), "A").unwrap().0, ["A. red", "B. blue", "C. tan"]);
    assert_eq!(choice(json!(["A. Lincoln", "Grant"]), "A. Lincoln").unwrap().0, ["A. A. Lincoln", "B. Grant"]);
}

#[test]
fn what_cannot_be_read_is_named_with_its_line() {
    let cases = [
        (r#"{"question": "q", "answer": "B. red", "options": ["red", "blue"]}"#, "not one of the options"),
        (r#"{"question": "q", "answer": "1,5", "type": "numerical"}"#, "not a number"),
        (r#"{"question": "q", "answer": "<answer></answer>"}"#, "no `answer`"),
        (r#"{"problem": null, "solution": "a"}"#, "no `question`"),
        (r#"{"question": "q", "answer": "a", "type": "essay"}"#, "use multiple choice"),
        (r#"{"question": "q", "answer": "a", "media": "../up.mp4"}"#, "leaves the media root"),
        (r#"{"question": "q", "answer": "a", "media": "/etc/a.mp4"}"#, "leaves the media root"),
        (r#"{"question": "q", "answer": "a", "video": "a.mp4"}"#, "rename it to `media`"),
        (r#"{"question": "q", "answer": "a", "data_type": "video", "path": ""}"#, "no `path`"),
        (r#"{"question": "q", "answer": "a", "evidence": "one"}"#, "must be a list"),
        (r#"{"question": "q",}"#, "JSON array or JSON Lines"),
        (r#"{"question": "q", "answer": "A", "Choices": ["a"]}"#, "rename it to `options`"),
        (r#"{"question": "q", "answer": "a", "media": "a.mp4", "start": 3, "end": "0:02"}"#, "later than `start`"),
        (r#"{"question": "q", "answer": "a", "media": "a.png", "reversed": true}"#, "need a video"),
        (r#"{"question": "q", "answer": "4 to 2", "type": "temporal grounding"}"#, "not one span"),
        (r#"{"question": "q", "answer": "A, A", "options": ["a", "b"], "type": "reordering"}"#, "not an order"),
        (r#"{"question": "q", "answer": "A", "options": ["a"], "type": "grounded choice"}"#, "needs `spans`"),
        (r#"{"question": "q", "chosen": "a", "rejected": "a"}"#, "same as the chosen"),
        (r#"{"caption": "c", "answer": "maybe"}"#, "is neither Yes nor No"),
        (r#"{"positive": "c"}"#, "no `negative`"),
        ("7", "must be a JSON object"),
    ];
    for (record, words) in cases {
        let message = read(format!("[{{\"question\": \"q\", \"answer\": \"a\"}},\n{record}]")).unwrap_err();
        assert!(message.starts_with("d.json line 2") && message.contains(words), "{message}");
    }
    assert!(read(" ").unwrap_err().contains("no rows"));
    assert!(read_rows("d.json", b"\n\xe9").unwrap_err().message.contains("line 2: this is not UTF-8"));
}

fn shown(rows: &[Row], fields: &[&str]) -> Value {
    rows.iter().map(|row| fields.iter().map(|&name| json!(row)[name].take()).collect::<Value>()).collect()
}

#[test]
fn pairs_preferences_and_descriptions_read_back_as_they_are_written() {
    let rows = read(json!([
        {"media": "a.mp4", "start": "1:05", "end": 70, "positive": "A cat.", "negative": "A dog.", "metadata": {"k": null}},
        {"media": "a.mp4", "reversed": true, "caption": "A cat."},
        {"question": "Q?", "chosen": "<think>So.</think><answer>Red</answer>", "rejected": "<think>Eh.</think> Blue"},
    ]))
    .unwrap();
    let expected = json!([
        ["caption", "A cat.", "Yes", 65.0, "1", null],
        ["caption", "A dog.", "No", 65.0, "1", null],
        ["description", Row::DESCRIBE, "A cat.", null, null, null],
        ["free-form", "Q?", "Red", null, null, "Eh."],
    ]);
    assert_eq!(shown(&rows, &["type", "question", "answer", "start", "pair", "rejectedReasoning"]), expected);
    assert_eq!(json!(read(json!(rows)).unwrap()), json!(rows));
}

#[test]
fn published_files_become_rows() {
    let rows = read(
        r#"{"v_z": {"duration": 9, "timestamps": [[0, 4.5], [7, 6]], "sentences": [" Up. ", "Slip."]},
        "1": {"reverse": true, "forward_captions": ["In."], "reverse_captions": ["Out."]}}"#,
    );
    let expected = json!([["v_z", "Up.", 4.5, null], ["1", "In.", null, null], ["1", "Out.", null, true]]);
    assert_eq!(shown(&rows.unwrap(), &["media", "answer", "end", "reversed"]), expected);
    assert!(read(r#"{"../v": {"timestamps": []}}"#).unwrap_err().contains("leaves the media root"));

    let haven = |question, answer, form| json!({"Question": question, "Answer": answer, "Form": form, "Video Path": "C1", "End": "0:40"});
    let rows =
        read(json!([haven("What? A. Tea. B. Rum.", "B", "Multiple-choice"), haven("Wet?", "No", "Binary-choice")]));
    let expected = json!([["What?", ["A. Tea", "B. Rum"], "B", null], ["Wet?", ["A. Yes", "B. No"], "B", null]]);
    assert_eq!(shown(&rows.unwrap(), &["question", "options", "answer", "end"]), expected);
}
