use serde_json::{Value, json};

use crate::support::{Project, Ran, sft};

#[test]
fn a_model_learns_its_rows_and_the_evaluation_and_ask_show_it() {
    let project = Project::new();
    let row = |clip, answer| json!({"media": clip, "question": "Which <script>?", "options": ["one", "two"], "answer": answer});
    project.write("two.json", json!([row("first.mkv", "A"), row("second.mkv", "B")]));
    project.write(
        "swapped.json",
        json!([row("second.mkv", "A"), row("first.mkv", "B"), row("second.mkv", "B"), row("first.mkv", "B")]),
    );
    let benchmarks = ["two.json", "swapped.json"].map(|uri| json!({"name": "custom", "uri": uri}));
    let eval =
        json!({"benchmarks": benchmarks, "prompts": ["direct", "cot", "plain"], "sampling": {"maxNewTokens": 4}});
    let train = sft(json!({"data": [{"uri": "two.json"}], "steps": 150}));
    let ran = project.run(json!([train, {"name": "eval", "model": "phase://sft", "eval": eval}])).succeeded();

    // The mean of 100% and 25%, not the share of all six rows.
    assert_eq!(
        (&ran.phase(1)["metrics"]["score"], &ran.json["status"]["headline"]),
        (&json!(62.5), &json!("score 62.5"))
    );
    let report: Value = serde_json::from_str(&ran.text(1, "report.json")).unwrap();
    assert_eq!(
        (&report["benchmarks"][1]["scores"][0]["score"], &report["benchmarks"][1]["video"]["maxFrames"]),
        (&json!(25.0), &json!(4))
    );
    assert_eq!(ran.text(1, "predictions.jsonl").lines().count(), 18);
    let page = ran.text(1, "report.html");
    assert!(page.contains("Which &lt;script&gt;?") && !page.contains("<script>"), "{page}");

    let question = "Which <script>?\nA. one\nB. two\nReply with only the letter of the right option.";
    for (clip, answer) in [("first.mkv", "A\n"), ("second.mkv", "B\n")] {
        let asked = project
            .command(&["ask", ran.phase(0)["output"].as_str().unwrap(), clip, question, "--max-frames", "4"])
            .output()
            .unwrap();
        assert_eq!(String::from_utf8_lossy(&asked.stdout), answer);
    }
}

#[test]
fn rows_prints_its_own_format_and_opens_no_media() {
    let project = Project::new();
    let record = json!({"problem_id": 7, "problem": "Which?", "options": ["A. x", "B. y"], "solution": "<answer>B</answer>", "path": "./gone.mp4"});
    project.write("in.json", json!([record]));
    let print = |file| String::from_utf8(project.command(&["rows", file]).output().unwrap().stdout).unwrap();
    let row: Value = serde_json::from_str(&print("in.json")).unwrap();
    assert_eq!(
        [&row["question"], &row["options"], &row["answer"], &row["media"]],
        [&json!("Which?"), &record["options"], &json!("B"), &json!("gone.mp4")]
    );
    project.write("again.jsonl", print("in.json"));
    assert_eq!(print("again.jsonl"), print("in.json"));
}

#[test]
fn frames_lists_its_files_and_their_times() {
    let project = Project::new();
    let ran = Ran::from(
        project.command(&["frames", "first.mkv", "--count", "2", "--out", "a b", "-o", "json"]).output().unwrap(),
    )
    .succeeded();
    assert_eq!(ran.json, json!([{"file": "a b/000.png", "seconds": 1.0}, {"file": "a b/001.png", "seconds": 3.0}]));
    assert_eq!(image::image_dimensions(project.path("a b/001.png")).unwrap(), (90, 60));
}

#[test]
fn a_folder_of_frames_is_the_same_clip_as_its_video_and_needs_no_ffmpeg() {
    let project = Project::of("tiny-qwen3-vl");
    Ran::from(project.command(&["frames", "first.mkv", "--count", "8", "--out", "frames"]).output().unwrap())
        .succeeded();
    for index in 0..8 {
        std::fs::rename(
            project.path(&format!("frames/00{index}.png")),
            project.path(&format!("frames/f{}.png", index + 6)),
        )
        .unwrap();
    }
    project.write("frames/notes.txt", "not a frame");
    let loss = |media: &str, path: &str| {
        project.write("one.json", json!([{"media": media, "question": "Why?", "answer": "So"}]));
        let mut command = project.manifest(json!([sft(json!({"data": [{"uri": "one.json"}], "steps": 1}))]));
        Ran::from(command.env("PATH", path).output().unwrap()).succeeded().series(0, "loss")
    };
    assert_eq!(loss("frames", ""), loss("first.mkv", &std::env::var("PATH").unwrap()));
}
