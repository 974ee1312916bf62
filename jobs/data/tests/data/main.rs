mod dialogues;
mod tables;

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
        (r#"{"question": "q", "answer": "a", "movie": "a.mp4"}"#, "rename it to `media`"),
        (r#"{"question": "q", "answer": "a", "media": "a\\..\\..\\b.mp4"}"#, "leaves the media root"),
        (r#"{"question": "q", "answer": "a", "video": "https://example.com/a.mp4"}"#, "URLs aren't fetched"),
        (r#"{"question": "q", "answer": "a", "videos": [["1.png", "../2.png"]]}"#, "leaves the media root"),
        (r#"{"question": "q", "answer": "a", "videos": ["a.mp4", "b.mp4"]}"#, "one video or one image"),
        (r#"{"question": "q", "answer": "a", "images": ["a.png", "b.png"]}"#, "one video or one image"),
        (r#"{"question": "q", "answer": 1, "options": ["x", "y"]}"#, "columns.firstIndex"),
        (r#"{"question": "q", "answer": "a", "data_type": "video", "path": ""}"#, "no `path`"),
        (r#"{"question": "q", "answer": "a", "evidence": 1}"#, "must be a list"),
        (r#"{"question": "q",}"#, "JSON array or JSON Lines"),
        (r#"{"question": "q", "answer": "A", "Choices": "a or b"}"#, "holds one text"),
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

#[test]
fn time_r1_s_spans_are_within_their_segments() {
    let record = json!({"video": "./dataset/timer1/videos/a/b.mp4", "timestamp": [1.0, 4.5], "sentence": "A fall.", "video_start": 39.0, "video_end": 84.7, "evidence": ["It falls."]});
    let expected =
        json!([["temporal grounding", "dataset/timer1/videos/a/b.mp4", "1 to 4.5", 39.0, 84.7, ["It falls."]]]);
    assert_eq!(
        shown(&read(json!([record])).unwrap(), &["type", "media", "answer", "start", "end", "evidence"]),
        expected
    );
    let elsewhere = json!([{"video": "/home/them/videos/a/b.mp4", "timestamp": [1, 2], "sentence": "A fall."}]);
    assert_eq!(read(elsewhere).unwrap()[0].media.as_deref(), Some("a/b.mp4"));
}

#[test]
fn records_are_the_same_wherever_the_window_on_the_file_ends() {
    let record = |index: usize| json!({"question": "é\n".repeat(index % 97 + 1), "answer": -1.5e-7 * index as f64 - 1.0, "reversed": false});
    let records = Vec::from_iter((0..20_000).map(record));
    let lines = Vec::from_iter(records.iter().map(Value::to_string)).join("\n");
    for text in
        (0..40).step_by(3).map(|shift| " ".repeat(shift) + &lines).chain([format!("[{}]", lines.replace('\n', ",\n"))])
    {
        let rows = read(text).unwrap();
        assert_eq!((rows.len(), rows[19_999].position), (20_000, Position { line: 20_000, row: 20_000 }));
        assert!(
            rows.iter().zip(&records).all(|(row, record)| row.answer.parse() == Ok(record["answer"].as_f64().unwrap()))
        );
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let row = |more: &str| format!(r#"[{{"question": "q", "answer": "A", {more}}}]"#);
    let cases = [
        (row(&format!(r#""reasoning": "{}""#, "x".repeat(1 << 20))), "larger than 1 MiB"),
        (row(&format!(r#""metadata": {}{}"#, "[".repeat(100_000), "]".repeat(100_000))), "at most 128 deep"),
        (row(&format!(r#""options": {}"#, json!(vec!["x"; 27]))), "at most 26"),
        (r#"[{"question": "q", "answer": "a"}"#.into(), "cut short"),
        (r#"{"clip": {"colour": [{"question": "q", "answer": "a"}]}}"#.into(), "must name its `media`"),
    ];
    for (text, words) in cases {
        let message = read(text).unwrap_err();
        assert!(message.contains(words) && message.len() < 400, "{message}");
    }
}
