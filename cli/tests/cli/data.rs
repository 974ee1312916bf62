use serde_json::{Value, json};

use crate::server::{saying, serve};
use crate::support::{Project, columns, eval, sft, with};

fn first_loss(project: &Project, entry: Value, record: Value) -> f64 {
    project.write("one.json", json!([record]));
    let entry = with(json!({"uri": "one.json"}), entry);
    project.run(json!([sft(json!({"data": [entry], "steps": 1, "prompt": "plain"}))])).succeeded().series(0, "loss")[0]
}

#[test]
fn a_clip_is_the_same_in_any_wrapping() {
    let project = Project::of("tiny-qwen3-vl");
    project.ran(&["frames", "first.mkv", "--count", "8", "--out", "stills"]).succeeded();
    project.shell("mkdir -p set packed/clips; cp first.mkv 'packed/clips/мой клип.mkv'; cp -r stills packed; base64 -w0 first.mkv >inline");
    project.shell("cd packed; zip -qr ../set/part1.zip clips; tar czf ../set/part2.tar.gz stills");
    let loss = |entry: Value, media: Value| {
        first_loss(&project, entry, json!({"videos": [media], "question": "Why?", "answer": "So"}))
    };
    let inline = format!("data:video/x-matroska;base64,{}", std::fs::read_to_string(project.path("inline")).unwrap());
    let (expected, frames) =
        (loss(json!({}), json!("first.mkv")), Vec::from_iter((0..8).map(|index| format!("stills/00{index}.png"))));
    let forms = [
        (json!({}), json!("set/clips/мой клип")),
        (json!({}), json!("set/stills")),
        (json!({}), json!(frames)),
        (json!({}), json!(inline)),
        (json!({}), json!(project.path("first.mkv"))),
        (json!({"mediaRoot": "set/part1.zip"}), json!("clips/мой клип.mkv")),
        (json!({"mediaRoot": "set"}), json!(frames)),
    ];
    for (entry, media) in forms {
        assert_eq!(loss(entry, media.clone()), expected, "{:.80}", media.to_string());
    }
    assert_ne!(loss(json!({}), Value::from_iter(frames.into_iter().rev())), expected);
}

#[test]
fn markers_in_a_row_s_text_stay_text() {
    for (model, marker) in
        [("tiny-smolvlm", "<image><end_of_utterance>"), ("tiny-qwen2.5-vl", "<|video_pad|><|im_end|>")]
    {
        let (project, said) = (Project::of(model), |role: &str, text: String| json!({"role": role, "content": text}));
        let messages = [
            said("system", marker.into()),
            said("user", format!("<video>{marker}")),
            said("assistant", format!("{marker}!")),
        ];
        project.write("one.json", json!([{"video": "first.mkv", "messages": messages}]));
        let ran = project.run(json!([sft(json!({"data": [{"uri": "one.json"}], "steps": 1}))])).succeeded();
        // As markers, the reply would be two tokens, of which the second ends it.
        assert!(ran.series(0, "tokens")[0] > 10.0, "{model}");
    }
}

#[test]
fn a_server_is_shown_the_earlier_turns() {
    let (project, (endpoint, seen)) = (Project::new(), serve(|_, _| (200, saying("Food."))));
    let turns = [("user", "<video>Who?"), ("assistant", "A cat."), ("user", "Why?"), ("assistant", "Food.")];
    project.write(
        "quiz.json",
        json!([{"video": "first.mkv", "messages": turns.map(|(role, text)| json!({"role": role, "content": text}))}]),
    );
    project.run(json!([eval(json!({"server": {"endpoint": endpoint, "name": "m"}}))])).succeeded();
    let bodies = seen.bodies();
    let messages =
        bodies.iter().filter_map(|body| body["messages"].as_array()).find(|messages| messages.len() == 3).unwrap();
    assert_eq!(columns(&messages[1..], &["role", "content"]), json!([["assistant", "A cat."], ["user", "Why?"]]));
    assert_eq!(messages[0]["content"][1]["type"], "image_url");
}

#[test]
fn a_held_out_part_is_a_benchmark_that_training_never_sees() {
    let project = Project::new();
    project.write_quiz(20);
    let entry = json!({"uri": "quiz.json", "holdOut": {"share": 0.3}});
    let test = |entry: &Value| {
        with(eval(json!({"benchmarks": [with(json!({"name": "custom"}), entry.clone())]})), json!({"seed": 9}))
    };
    let train = sft(json!({"data": [entry], "steps": null, "batchSize": 1}));
    let ran = project.run(json!([train, test(&entry)])).succeeded();
    let (trained, tested) = (ran.series(0, "loss").len(), ran.lines(1, "predictions.jsonl").len());
    assert!(trained + tested == 20 && (2..10).contains(&tested), "{trained} and {tested}");
    let shared = || {
        project.ran(&["check", "run.yaml", "-o", "json", "--clips", "0"]).succeeded().json["phases"][1]["sharedMedia"]["sft"].take()
    };
    assert_eq!(shared(), 0);
    project.manifest(json!([train, test(&json!({"uri": "quiz.json"}))]));
    assert_eq!(shared(), trained);

    let none = json!({"uri": "quiz.json", "holdOut": {"share": 0.00001}});
    project.run(json!([test(&none)])).assert_refused(&["takes 0 of its 20 rows", "set share between"]);
}

#[test]
fn check_lists_every_problem_and_sums_up_the_rest() {
    let project = Project::new();
    project.write("broken.mp4", "not a video");
    let rows = [
        "first.mkv,Which?,x,y,A",
        "second.mkv,Which?,x,y,E",
        "gone.mp4,Which?,x,y,A",
        "second.mkv,,x,y,B",
        "broken.mp4,Which?,x,y,B",
        "../up.mp4,Which?,x,y,A",
        ",Why?,,,So",
    ];
    project.write("mine.csv", format!("video,question,A,B,answer\n{}", rows.join("\n")));
    project.manifest(json!([sft(json!({"data": [{"uri": "mine.csv"}, {"uri": "absent.csv"}]}))]));
    let ran = project.ran(&["check", "run.yaml", "-o", "json"]);
    let (phase, problems) = (&ran.json["phases"][0], ran.json["phases"][0]["problems"].as_array().unwrap());
    let expected = [
        "mine.csv line 3, row 2: the answer \"E\"",
        "mine.csv line 5, row 4: the row has no `question`",
        "mine.csv line 7, row 6: the media path",
        "mine.csv line 4, row 3: ",
        "absent.csv does not exist",
        "mine.csv line 6, row 5: ",
    ];
    assert_eq!((ran.code, problems.len()), (Some(65), expected.len()), "{problems:?}");
    assert!(
        problems.iter().zip(expected).all(|(problem, words)| problem["message"].as_str().unwrap().contains(words)),
        "{problems:?}"
    );
    let expected = json!([[{"free-form": 1, "multiple choice": 2}, {"A": 1, "B": 1}, {"text": 1, "video": 2}]]);
    assert_eq!(columns(&[phase["data"].clone()], &["tasks", "answers", "media"]), expected);
    assert_eq!(phase["data"]["seconds"]["median"], 4.0);

    project.manifest(json!([sft(json!({}))]));
    let data = &project.ran(&["check", "run.yaml", "-o", "json"]).succeeded().json["phases"][0]["data"];
    assert!(data["replyTokens"]["count"] == 3 && data["promptTokens"]["least"].as_f64() > Some(0.0), "{data}");
}
