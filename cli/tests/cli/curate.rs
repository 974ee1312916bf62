//! Data jobs, with a server that plays the writers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::pods::Pods;
use crate::server::{consultant, images, prompt, saying, serve, weighing};
use crate::support::{Project, Ran, columns, curate, orpo, sft, with};

fn activities(project: &Project) {
    let video = |sentences: Value| json!({"timestamps": [[2, 3], [0, 1], [0, 4], [1, 2]], "sentences": sentences});
    let second = json!({"timestamps": [[0, 1]], "sentences": ["Alone."]});
    project.write(
        "activities.json",
        json!({"first": video(json!(["Third.", "First.", "All.", "Second."])), "second": second}),
    );
}

#[test]
fn descriptions_become_pairs_that_train_a_judge() {
    let (endpoint, seen) = serve(|_, body| {
        let last = prompt(body).rsplit(": ").next().unwrap().trim_matches('"');
        let reply = match prompt(body).split(' ').next().unwrap() {
            "Describe" => format!("Seen {}", body["seed"]),
            "These" => format!(
                "\"{} views\"",
                prompt(body).matches("Seen").count() + usize::from(prompt(body).contains("Alone"))
            ),
            "Rewrite" if last == "3 views" => last.into(),
            "Rewrite" => format!("<think>Hm.</think>{last}, wrong"),
            _ => last.replace("wrong", "right"),
        };
        (200, saying(&reply))
    });
    let (project, writer) = (Project::new(), consultant(&endpoint));
    activities(&project);
    let ran = project.run(json!([
        curate(
            "captions",
            "activities.json",
            json!({"captions": {"describers": [writer], "samples": 2, "writer": writer}})
        ),
        curate("pairs", "phase://captions", json!({"pairs": {"writer": writer}})),
        curate("debias", "phase://pairs", json!({"debias": {}})),
        orpo(json!({"data": [{"uri": "phase://debias", "limit": 3}], "steps": null, "batchSize": 1})),
    ]));
    let ran = ran.succeeded();
    let expected = json!([
        ["2 views, right", "Yes", 2.0, "attribute", "model-labelled"],
        ["2 views, wrong", "No", 2.0, "attribute", "model-labelled"]
    ]);
    let rows = ran.lines(2, "data.jsonl");
    assert_eq!(columns(&rows[..2], &["question", "answer", "start", "category", "labels"]), expected);
    assert_eq!(BTreeSet::from_iter(rows.iter().map(|row| row["category"].as_str())).len(), 4);
    assert_eq!(columns(&[ran.report(1)], &["read", "kept", "rows", "dropped"]), json!([[5, 4, 8, {"unchanged": 1}]]));
    assert_eq!(ran.phase(3)["progress"]["total"], 6);
    // Each segment is shown with its own frames.
    assert_eq!(BTreeSet::from_iter(seen.bodies().iter().map(images).filter(|images| !images.is_empty())).len(), 5);
}

#[test]
fn reversal_rows_play_both_ways_and_keep_their_media_root_among_others() {
    let (endpoint, seen) =
        serve(|_, body| (200, saying(&format!("Facts:\n- {}\n- It moves.", prompt(body).lines().last().unwrap()))));
    let project = Project::new();
    std::fs::create_dir(project.path("videos")).unwrap();
    std::fs::rename(project.path("second.mkv"), project.path("videos/7.mkv")).unwrap();
    let record = |reverse: bool| json!({"reverse": reverse, "forward_captions": ["It fills."], "reverse_captions": ["It empties."]});
    project.write("rtime.json", json!({"7": record(true)}));
    project.write("more.json", json!([{"media": "image.png", "question": "?", "answer": "a", "evidence": ["Known."]}]));
    let evidence = json!({"data": [{"uri": "more.json"}, {"uri": "phase://reversal"}], "evidence": {"teacher": consultant(&endpoint)}});
    let ran = project.run(json!([
        curate("reversal", "", json!({"data": [{"uri": "rtime.json", "mediaRoot": "videos"}], "reversal": {}})),
        curate("evidence", "", evidence),
        sft(json!({"data": [{"uri": "phase://evidence"}]})),
    ]));
    let mut rows = ran.succeeded().lines(1, "data.jsonl");
    rows.sort_by_key(|row| row["reversed"] == true);
    let expected = json!([
        [null, ["Known."], null],
        [null, ["Answer: \"It fills.\"", "It moves."], "model-labelled"],
        [true, ["Answer: \"It empties.\"", "It moves."], "model-labelled"],
    ]);
    assert_eq!(
        (columns(&rows, &["reversed", "evidence", "labels"]), &rows[1]["options"]),
        (expected, &rows[2]["options"])
    );
    let bodies = seen.bodies();
    assert!(images(&bodies[0]).iter().rev().eq(&images(&bodies[1])) && images(&bodies[0]) != images(&bodies[1]));
}

#[test]
fn a_cold_start_keeps_only_sound_and_supported_traces() {
    let unit = |text: &str| format!(r#"<start="0.0", end="1.0", desc="{text}">"#);
    let (endpoint, seen) = serve(move |_, body| {
        let field = |name: &str| {
            prompt(body).lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim_matches('"')
        };
        let trace =
            |reasoning: &str, answer: &str| saying(&format!("<think>{reasoning} So.</think><answer>{answer}</answer>"));
        let reply = match (prompt(body).split(' ').next().unwrap(), field("Question: ")) {
            _ if body["logprobs"] == true => weighing(if field("Caption: ") == "lie" { 0.1 } else { 0.9 }, 0.1 + 1e-3),
            ("These", _) => saying(&unit("an event")),
            (_, "format") => trace("No units.", "x"),
            (_, "wrong") => trace(&unit("fine"), "y"),
            ("Answer", question) => trace(&unit(question), field("Answer: ")),
            _ => saying("A frame."),
        };
        (200, reply)
    });
    let (project, mock) = (Project::new(), consultant(&endpoint));
    activities(&project);
    project.write(
        "asked.json",
        json!(
            ["fine", "format", "wrong", "lie"]
                .map(|text| json!({"media": "second.mkv", "question": text, "answer": "x"}))
        ),
    );
    let step = json!({"data": [{"uri": "asked.json"}, {"uri": "activities.json"}], "coldStart": {"captioner": mock, "writer": mock, "evaluator": mock}});
    let ran = project
        .run(json!([curate("traces", "", step), sft(json!({"data": [{"uri": "phase://traces"}], "prompt": "dpl"}))]))
        .succeeded();
    assert_eq!(ran.report(0)["dropped"], json!({"format": 1, "wrongAnswer": 1, "unsupported": 1, "tooFewEvents": 1}));
    let rows = ran.lines(0, "data.jsonl");
    assert_eq!((&rows[0]["reasoning"], &rows[1]["type"]), (&json!(unit("fine") + " So."), &json!("reordering")));
    let option = |letter: &str| {
        rows[1]["options"].as_array().unwrap().iter().find_map(|option| option.as_str()?.strip_prefix(letter))
    };
    assert_eq!(
        Vec::from_iter(rows[1]["answer"].as_str().unwrap().split(", ").filter_map(option)),
        [". First.", ". Second.", ". Third."]
    );
    assert!(rows[1]["start"].is_null());
    let bodies = seen.bodies();
    let stills: Vec<_> = bodies.iter().filter(|body| prompt(body).starts_with("Describe")).map(images).collect();
    assert!(stills.len() == 4 && BTreeSet::from_iter(stills.concat()).len() == 4);
}

#[test]
fn preferences_are_made_only_where_the_judge_wavers() {
    let project = Project::new();
    let lesson = |(question, seen, answer)| json!({"media": "first.mkv", "question": question, "reasoning": seen, "answer": answer});
    project.write("lessons.json", json!([("a", "x", "Yes"), ("a", "y", "No"), ("b", "x", "Yes")].map(lesson)));
    let caption = |(text, answer)| json!({"media": "first.mkv", "caption": text, "answer": answer});
    project.write("captions.json", json!([("a", "No"), ("b", "Yes"), ("b", "No")].map(caption)));
    let judge = sft(
        json!({"data": [{"uri": "lessons.json"}], "prompt": "plain", "steps": 250, "learningRate": 5e-3, "tuning": {"full": {}}}),
    );
    let step = curate(
        "preferences",
        "captions.json",
        json!({"preferences": {"samples": 16, "temperature": 0.5}, "maxNewTokens": 48}),
    );
    let step = with(step, json!({"model": "phase://sft", "templates": {"captionCot": "{{ caption }}"}}));
    let ran = project.run(json!([judge, step, orpo(json!({"data": [{"uri": "phase://preferences"}]}))])).succeeded();
    let expected = json!([["No", null, "Yes", null], ["No", "y", "Yes", "x"]]);
    assert_eq!(
        columns(&ran.lines(1, "data.jsonl"), &["answer", "reasoning", "rejected", "rejectedReasoning"]),
        expected
    );
    assert_eq!(ran.report(1)["dropped"], json!({"alwaysRight": 1, "alwaysWrong": 1}));
}

#[test]
fn haven_s_questions_become_captions_with_no_model() {
    let project = Project::new();
    project.write(
        "haven.json",
        json!([{"Question": "Is it wet?", "Answer": "No", "Form": "Binary-choice", "Video Path": "first"}]),
    );
    let spec = json!({"data": [{"uri": "haven.json"}], "claims": {}});
    project.write(
        "job.yaml",
        json!({"apiVersion": "reelproof.io/v1alpha1", "kind": "DataJob", "metadata": {"name": "a"}, "spec": spec}),
    );
    let ran = Ran::from(project.command(&["run", "job.yaml", "-o", "json"]).output().unwrap()).succeeded();
    let rows = Ran::from(
        project.command(&["rows", ran.json["status"]["output"].as_str().unwrap(), "-o", "json"]).output().unwrap(),
    );
    let claim = |answer: &str| format!("The answer to \"Is it wet?\" is \"{answer}\".");
    let expected = json!([[claim("No"), "Yes", "0", null], [claim("Yes"), "No", "0", null]]);
    assert_eq!(columns(rows.json.as_array().unwrap(), &["question", "answer", "pair", "labels"]), expected);
}

/// A job of 300 requests, in two blocks.
fn many_requests(project: &Project, endpoint: &str) -> Value {
    project.write("many.json", Value::from_iter((0..300).map(|index| json!({"question": index, "answer": "a"}))));
    curate("curate", "many.json", json!({"claims": {"writer": with(consultant(endpoint), json!({"concurrency": 4}))}}))
}

fn echo(body: &Value) -> (u16, Value) {
    (200, saying(prompt(body).lines().nth(1).unwrap_or_default()))
}

fn assert_whole(ran: &Ran) {
    let expected = Value::from_iter((0..300).map(|index| json!([format!("Question: \"{index}\"")])));
    assert_eq!(columns(&ran.lines(0, "data.jsonl"), &["question"]), expected);
}

#[test]
fn a_killed_job_repeats_no_finished_request() {
    const ANSWERED: usize = 280;
    let (project, is_held) = (Project::new(), Arc::new(AtomicBool::new(true)));
    let held = is_held.clone();
    let (endpoint, seen) = serve(move |number, body| {
        while number >= 2 + ANSWERED && held.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(5));
        }
        echo(body)
    });
    let phases = json!([many_requests(&project, &endpoint)]);
    let (mut job, deadline) =
        (project.manifest(phases.clone()).spawn().unwrap(), Instant::now() + Duration::from_secs(60));
    // Each of the four threads stores an answer before it sends its next request.
    while seen.bodies().len() < ANSWERED + 4 {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(5));
    }
    job.kill().and_then(|()| job.wait()).unwrap();
    assert_eq!(seen.most_in_flight.load(SeqCst), 4);
    is_held.store(false, SeqCst);
    assert_whole(&project.run(phases).succeeded());
    let bodies = seen.bodies();
    assert!(bodies.len() == 304 && bodies[ANSWERED..].iter().all(|later| !bodies[..ANSWERED].contains(later)));
}

#[test]
fn ranks_share_the_requests_and_an_outage_drops_nothing() {
    let (project, is_mended) = (Project::new(), Arc::new(AtomicBool::new(false)));
    let mended = is_mended.clone();
    let (endpoint, seen) =
        serve(move |number, body| if number < 100 || mended.load(SeqCst) { echo(body) } else { (503, json!({})) });
    let mut pods = Pods::new(&project, many_requests(&project, &endpoint)).prepared();
    assert_eq!(pods.alone().json["outcome"]["failed"]["reason"], "JudgeUnavailable");
    is_mended.store(true, SeqCst);
    let before = seen.bodies().len();
    assert_whole(&pods.finish(2));
    assert_eq!(seen.bodies().len() - before, 300 - 98);
}

#[test]
fn a_few_unusable_rows_are_counted_and_more_fail_the_job() {
    for refused in [3, 4] {
        let is_refused = move |body: &Value| (0..refused).any(|index| prompt(body).contains(&format!("\"{index}\"")));
        let (project, (endpoint, _)) =
            (Project::new(), serve(move |_, body| if is_refused(body) { (400, json!({})) } else { echo(body) }));
        let ran = project.run(json!([many_requests(&project, &endpoint)]));
        match refused {
            3 => assert_eq!(ran.succeeded().report(0)["dropped"], json!({"unusable": 3})),
            _ => ran.assert_refused(&["over 1% of the rows", "many.json line 1, row 1", "answered 400"]),
        }
    }
}

#[test]
fn rows_of_the_wrong_kind_and_an_empty_result_are_refused() {
    let project = Project::new();
    project
        .run(json!([curate("a", "rows.json", json!({"pairs": {}}))]))
        .assert_refused(&["rows.json line 2", "reads descriptions"]);
    activities(&project);
    project
        .run(json!([curate("a", "activities.json", json!({"reversal": {}}))]))
        .assert_refused(&["kept nothing", "oneDirection"]);
}
