//! One evaluation. Where exact replies matter, the model under test is a scripted server.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::pods::Pods;
use crate::server::{consultant, images, prompt, saying, serve};
use crate::support::{Project, Ran, columns, eval, grpo, sft, signal, with};

const HOSTILE: &str = "<script>alert(1)</script><img src=x onerror=\"alert(1)\">";

fn number(body: &Value) -> Option<usize> {
    prompt(body).strip_prefix('Q')?.split('?').next()?.parse().ok()
}

fn quiz(clips: usize) -> Project {
    let project = Project::new();
    project.write_quiz(clips);
    project
}

#[test]
fn drift_is_measured_by_category_and_shown_with_frames_and_escaped_reasoning() {
    let project = quiz(10);
    // Directly, 0 to 7 are right. Reasoning loses 0, 2 and 4, and gains 9.
    let (server, _) = serve(|_, body| {
        let letter = |right: bool| if right { "A" } else { "B" };
        let reply = match number(body) {
            Some(index) if prompt(body).contains("<think>") => {
                format!("<think>{HOSTILE}</think><answer>{}</answer>", letter(![0, 2, 4, 8].contains(&index)))
            }
            index => format!("Based on the video, {}", letter(index < Some(8))),
        };
        (200, saying(&reply))
    });
    let ran =
        project.run(json!([eval(json!({"server": consultant(&server), "prompts": ["direct", "cot"]}))])).succeeded();
    let (report, metrics) = (ran.report(0), &ran.phase(0)["metrics"]);
    assert_eq!(
        columns(std::slice::from_ref(metrics), &["score", "cotScore", "drift", "custom.cot"]),
        json!([[80.0, 60.0, -20.0, 60.0]])
    );
    let (drift, shift) =
        (&report["benchmarks"][0]["drift"][0], ["name", "direct", "reasoned", "rightToWrong", "wrongToRight"]);
    assert_eq!([&drift["rightToWrongIds"], &drift["wrongToRightIds"]], [&json!(["0", "2", "4"]), &json!(["9"])]);
    assert_eq!(
        columns(drift["categories"].as_array().unwrap(), &shift),
        json!([["category: even", 80.0, 20.0, 3, 0], ["category: odd", 80.0, 100.0, 0, 1]])
    );
    let page = ran.text(0, "report.html");
    assert!(page.contains("&lt;script&gt;alert(1)") && !page.contains("<script") && !page.contains("<img src=x"));
    assert_eq!(page.matches("src=\"data:image/jpeg;base64,").count(), 4 * 6);
    assert!(!page.contains(&server) && !report.to_string().contains(&server));

    let output = ran.phase(0)["output"].as_str().unwrap();
    let again = project
        .ran(&["score", "--benchmark", "custom", "--annotations", "quiz.json", "--predictions", output, "-o", "json"])
        .succeeded()
        .json;
    assert_eq!(
        [&again["score"], &again["total"], &again["unparsed"], &again["others"][0]["score"]],
        [&json!(80.0), &json!(10), &json!(0), &json!(60.0)]
    );
}

#[test]
fn votes_and_sweeps_reach_the_model() {
    let project = quiz(2);
    let (server, seen) = serve(|_, body| (200, saying(if images(body).len() > 2 { "A" } else { "B" })));
    let settings = json!({"votes": 3, "frameCounts": [4, 2]});
    let ran = project.run(json!([eval(with(settings.clone(), json!({"server": consultant(&server)})))])).succeeded();
    assert_eq!(
        columns(&[ran.phase(0)["metrics"].clone()], &["score", "custom.plain.4frames", "custom.plain.2frames"]),
        json!([[100.0, 100.0, 0.0]])
    );
    let seeds = std::collections::BTreeSet::from_iter(seen.bodies().iter().map(|body| body["seed"].to_string()));
    assert!(
        seen.bodies().len() == 12 && seeds.len() == 6 && seen.bodies().iter().all(|body| body["temperature"] == 1.0)
    );

    // More votes than a batch holds, from a model that writes noise.
    project.write("words.json", json!([{"media": "first.mkv", "question": "?", "answer": "a"}]));
    let noise = eval(
        json!({"votes": 30, "benchmarks": [{"name": "custom", "uri": "words.json"}], "sampling": {"maxNewTokens": 1}}),
    );
    let line = project.run(json!([noise])).succeeded().lines(0, "predictions.jsonl").remove(0);
    let (votes, backing) = (line["votes"].as_array().unwrap(), |vote: &Value| {
        line["votes"].as_array().unwrap().iter().filter(|&other| other == vote).count()
    });
    assert!(votes.len() == 30 && backing(&line["prediction"]) < 30 && votes.contains(&line["prediction"]), "{line}");
}

#[test]
fn a_baseline_is_evaluated_once_and_thresholds_stop_later_phases() {
    let project = quiz(8);
    let against = |thresholds: Value| {
        let gate = with(
            eval(json!({"baseline": {"model": "phase://a"}, "thresholds": thresholds})),
            json!({"model": "phase://b"}),
        );
        project.run(json!([project.teach("A"), project.teach("B"), gate, sft(json!({}))]))
    };
    let stopped = against(json!([{"min": 50}, {"metric": "worseThanBaseline", "max": 0}]));
    stopped.assert_refused(&["score is 0, below 50, and worseThanBaseline is 1, above 0"]);
    assert_eq!([&stopped.condition("Failed")["reason"], &stopped.phase(3)["state"]], ["ThresholdMissed", "Pending"]);
    // Eight videos all turn wrong: z² is 8.
    let baseline = &stopped.report(2)["baseline"];
    assert!(
        baseline["score"] == 100.0
            && baseline["gap"] == -100.0
            && (baseline["p"].as_f64().unwrap() - 0.004_678).abs() < 1e-6,
        "{baseline}"
    );

    let passed = against(json!([{"metric": "baselineGap", "min": -100}])).succeeded();
    assert!(passed.phase(2)["reused"] == true && passed.phase(2)["output"] == stopped.phase(2)["output"]);
    let alone =
        project.run(json!([project.teach("A"), with(eval(json!({})), json!({"model": "phase://a"}))])).succeeded();
    assert_eq!(alone.phase(1)["reused"], true);
    against(json!([{"metric": "scor", "min": 1}])).assert_refused(&["no metric \"scor\"", "custom.plain"]);
}

#[test]
fn a_report_records_its_protocol_and_unlike_ones_are_not_compared() {
    let project = quiz(3);
    let run = |frames: u32, more: Value| {
        project.run(json!([with(eval(more), json!({"video": {"maxFrames": frames, "maxPixelsPerFrame": 4096}}))]))
    };
    let (first, other) = (run(4, json!({})).succeeded(), run(2, json!({})).succeeded());
    let (protocol, benchmark) = (&first.report(0)["protocol"], &first.report(0)["benchmarks"][0]);
    assert_eq!(
        json!([
            benchmark["video"]["maxFrames"],
            benchmark["video"]["maxPixelsPerFrame"],
            protocol["prompts"],
            protocol["sampling"]["temperature"],
            protocol["parserVersion"]
        ]),
        json!([4, 4096, ["plain"], 0.0, 1])
    );
    assert_eq!([&protocol["modelHash"], &benchmark["hash"]].map(|hash| hash.as_str().unwrap().len()), [32; 2]);

    let [first, other] = [&first, &other].map(|ran| ran.phase(0)["output"].as_str().unwrap());
    assert_eq!(run(4, json!({"baseline": {"report": first}})).succeeded().phase(0)["metrics"]["baselineGap"], 0.0);
    run(2, json!({"baseline": {"report": first}})).assert_refused(&["baseline.report", "differs in video"]);
    let table = project.ran(&["report", first, other, first, "-o", "json"]).succeeded().json;
    let against_first = |index: usize| &table["results"][index]["scores"][0]["againstFirst"];
    assert!(against_first(1) == &json!({"unlike": ["video"]}) && against_first(2)["p"] == 1.0, "{table}");
    project.write_quiz(4);
    run(4, json!({"baseline": {"report": first}})).assert_refused(&["differs in questions"]);
}

#[test]
fn a_clip_that_cannot_be_read_stays_in_the_denominator_within_a_budget() {
    let project = quiz(4);
    let model = project.run(json!([project.teach("A")])).succeeded().phase(0)["output"].clone();
    project.write("2.mkv", "not a video");
    let run = |more| project.run(json!([with(eval(more), json!({"model": model}))]));
    run(json!({})).assert_refused(&["quiz.json line 1, row 3", "2.mkv", "1 of 4 questions", "maxSkippedPercent"]);
    let ran = run(json!({"maxSkippedPercent": 25})).succeeded();
    assert_eq!(columns(&[ran.phase(0)["metrics"].clone()], &["score", "total", "skipped"]), json!([[75.0, 4.0, 1.0]]));
    assert!(ran.log.contains("resuming after 3 questions"), "{}", ran.log);
}

#[test]
fn an_evaluation_that_is_killed_goes_on_to_the_same_replies_on_other_ranks() {
    let project = quiz(100);
    let phase = eval(json!({"sampling": {"temperature": 1, "minNewTokens": 60, "maxNewTokens": 60}}));
    let whole = project.run(json!([with(phase.clone(), json!({"storage": {"uri": "elsewhere"}}))])).succeeded();
    let mut pods = Pods::new(&project, phase).prepared();
    let pod = pods.command(0).stdout(Stdio::null()).spawn().unwrap();
    let journal = || project.path("reelproof-storage/journals").read_dir().ok()?.next()?.ok()?.path().read_dir().ok();
    while !journal()
        .is_some_and(|mut pages| pages.any(|page| !page.unwrap().file_name().to_string_lossy().starts_with('.')))
    {
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    signal(&pod, "KILL");
    assert_eq!(pods.wait(0, pod).code, None);
    let resumed = pods.finish(2);
    assert!(resumed.log.contains("resuming after"), "{}", resumed.log);
    assert_eq!(resumed.text(0, "predictions.jsonl"), whole.text(0, "predictions.jsonl"));
    assert!(journal().is_none());
}

#[test]
fn a_server_that_fails_is_asked_only_what_is_left_and_a_finished_result_is_never_reused() {
    let (project, down) = (quiz(6), Arc::new(AtomicBool::new(true)));
    let is_down = down.clone();
    let (server, seen) =
        serve(
            move |_, body| {
                if number(body) >= Some(4) && is_down.load(SeqCst) { (403, Value::Null) } else { (200, saying("A")) }
            },
        );
    let run = || project.run(json!([eval(json!({"server": with(consultant(&server), json!({"concurrency": 1}))}))]));
    run().assert_refused(&["403"]);
    down.store(false, SeqCst);
    assert_eq!(run().succeeded().phase(0)["metrics"]["score"], 100.0);
    assert_eq!(Vec::from_iter(seen.bodies().iter().filter_map(number)), [0, 1, 2, 3, 4, 4, 5]);
    assert_eq!(run().succeeded().phase(0)["reused"], false);
}

#[test]
fn a_published_benchmark_is_found_in_its_folder_with_its_frames_bounds_and_judge() {
    let project = Project::new();
    for folder in ["MVBench/json", "MVBench/video/tvqa/frames_fps3_hq/show", "MMVU/videos/Art"] {
        std::fs::create_dir_all(project.path(folder)).unwrap();
    }
    (1..=12).for_each(|frame| {
        image::RgbImage::new(32, 32)
            .save(project.path(&format!("MVBench/video/tvqa/frames_fps3_hq/show/{frame:05}.jpg")))
            .unwrap()
    });
    project.write(
        "MVBench/json/episodic_reasoning.json",
        json!([{"video": "show", "question": "Why?", "candidates": ["x", "y"], "answer": "x", "start": 1, "end": 2}]),
    );
    std::fs::copy(project.path("first.mkv"), project.path("MMVU/videos/Art/0.mp4")).unwrap();
    let row = |kind, choices, answer| json!({"id": kind, "video": "https://hub/videos/Art/0.mp4", "question_type": kind, "question": kind, "choices": choices, "answer": answer});
    project.write(
        "MMVU/validation.json",
        json!([row("open-ended", json!({}), "Zoom"), row("multiple-choice", json!({"A": "x", "B": "y"}), "B")]),
    );

    let ((server, seen), (judge, judged)) = (serve(|_, _| (200, saying("A"))), serve(|_, _| (200, saying("1"))));
    let benchmarks =
        json!([{"name": "mvbench", "uri": "MVBench"}, {"name": "mmvu", "uri": "MMVU", "video": {"maxFrames": 1}}]);
    let run = |more| {
        project
            .run(json!([eval(with(json!({"benchmarks": benchmarks, "server": consultant(&server)}), more))]))
            .succeeded()
    };
    let ran = run(json!({}));
    assert_eq!(Vec::from_iter(seen.bodies().iter().map(|body| images(body).len())), [3, 1]);
    let report = ran.report(0);
    assert_eq!(
        json!([
            report["score"],
            report["benchmarks"][1]["notScored"],
            report["benchmarks"][0]["missingParts"].as_array().unwrap().len()
        ]),
        json!([50.0, 1, 19])
    );
    assert!(
        ran.log.contains("mvbench is incomplete") && ran.text(0, "report.html").contains("1 questions need a judge")
    );
    assert_eq!(run(json!({"judge": consultant(&judge)})).phase(0)["metrics"]["mmvu.plain"], 50.0);
    assert!(judged.bodies().len() == 1 && prompt(&judged.bodies()[0]).ends_with("Reference: \"Zoom\"\nOutput: \"A\""));
}

#[test]
fn a_training_job_s_page_has_its_curves_and_its_samples_as_text() {
    let project = Project::new();
    project.write("counts.json", json!([{"question": HOSTILE, "type": "regression", "answer": "6"}]));
    let ran = project.run(json!([grpo(json!({}))])).succeeded();
    project.ran(&["report", ran.phase(0)["output"].as_str().unwrap(), "--out", "page.html"]).succeeded();
    let page = std::fs::read_to_string(project.path("page.html")).unwrap();
    for title in ["loss", "reward: accuracy", "reward: format", "kl", "completionTokens"] {
        assert!(page.contains(&format!("<figcaption><b>{title}</b>")), "{title}");
    }
    assert!(page.contains("Step 3") && page.contains("&lt;script&gt;") && !page.contains("<script"));
    Ran::assert_refused(&project.ran(&["report", "model"]), &["has neither metrics.jsonl nor report.html"]);
}
