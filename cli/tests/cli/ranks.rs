//! Several ranks, each a process.

use serde_json::{Value, json};

use crate::pods::Pods;
use crate::support::{Project, Ran, distance, grpo, orpo, sft, signal, tensors_in, with};

fn tunings() -> [Value; 2] {
    [json!({"lora": {}}), json!({"full": {"trainVision": true}})]
}

fn exact(phase: Value) -> Value {
    with(phase, json!({"precision": "f32", "video": {"maxFrames": 4, "maxPixelsPerFrame": 8000}}))
}

/// Its divisor is the tokens of all ranks.
fn dapo(more: Value) -> Value {
    grpo(with(more, json!({"variant": "dapo", "maskTruncated": false, "updatesPerBatch": 2})))
}

fn qwen() -> Project {
    Some(Project::of("tiny-qwen2.5-vl")).inspect(Project::write_rewardable_rows).unwrap()
}

/// How far the change in weights is from the expected change.
fn drift(project: &Project, got: &Ran, expected: &Ran) -> f32 {
    let start =
        if got.file(0, "adapter_config.json").exists() { Vec::new() } else { tensors_in(&project.path("model")) };
    let change = |ran: &Ran| {
        Vec::from_iter(
            ran.weights(0).iter().zip(start.iter().chain(std::iter::repeat(&0.0))).map(|(end, start)| end - start),
        )
    };
    distance(&change(got), &change(expected))
}

/// The rows are a video, an image and a text, so ranks get different modalities; and with four, one gets no row.
#[test]
fn any_number_of_ranks_trains_as_one_does() {
    for (phase, tuning) in [sft, grpo, orpo, dapo].into_iter().flat_map(|phase| tunings().map(|tuning| (phase, tuning)))
    {
        let phase = exact(phase(json!({"tuning": tuning, "learningRate": 1e-3})));
        let projects = [qwen(), qwen(), qwen()];
        let expected = projects[0].run(json!([phase])).succeeded();
        for (project, nodes) in projects[1..].iter().zip([2, 4]) {
            let got = Pods::new(project, phase.clone()).prepared().finish(nodes);
            let [ours, theirs] = [&got, &expected]
                .map(|ran| Vec::from_iter(ran.series(0, "gradNorm").iter().map(|&length| length as f32)));
            assert!(distance(&ours, &theirs) < 1e-5 && drift(project, &got, &expected) < 1e-3, "{phase} on {nodes}");
            assert!(std::fs::read_dir(project.path("reelproof-storage/rendezvous")).is_err(), "the key is gone");
        }
    }
}

#[test]
fn a_stopped_team_saves_one_step_and_goes_on_with_another_size() {
    for tuning in tunings() {
        let settings = json!({"tuning": tuning, "steps": 60, "learningRate": 1e-4});
        let phase = exact(with(sft(settings), json!({"checkpoint": {"everySteps": 4}})));
        let (calm, project) = (qwen(), qwen());
        let expected = calm.run(json!([phase])).succeeded();
        let mut pods = Pods::new(&project, phase).prepared();
        let running = pods.start(3);
        project.wait_for_checkpoints(1);
        signal(&running[2], "TERM");
        let stopped = pods.wait_all(running);
        let step = &stopped[0].json["report"]["progress"]["step"];
        assert!(stopped.iter().all(|pod| pod.code == Some(75) && pod.json["report"]["progress"]["step"] == *step));

        let resumed = pods.finish(2);
        assert!(resumed.log.contains(&format!("resuming after step {step}\n")), "{}", resumed.log);
        assert!(drift(&project, &resumed, &expected) < 1e-3);
    }
}

#[test]
fn a_frozen_or_killed_rank_stops_the_others_and_all_restart_from_the_checkpoint() {
    let phase = json!({"checkpoint": {"everySteps": 4}, "stallSeconds": 3});
    let phase = exact(with(sft(json!({"tuning": {"full": {}}, "steps": 80, "learningRate": 1e-4})), phase));
    let calm = qwen();
    let expected = Pods::new(&calm, phase.clone()).prepared().finish(2);
    for (sent, reason, words) in
        [("STOP", "Stalled", "rank 1 made no progress in 3 s"), ("KILL", "Interrupted", "rank 1 was lost")]
    {
        let project = qwen();
        let mut pods = Pods::new(&project, phase.clone()).prepared();
        let mut running = pods.start(2);
        project.wait_for_checkpoints(1);
        signal(&running[1], sent);
        let leader = pods.wait(0, running.remove(0));
        running[0].kill().and_then(|()| running[0].wait()).unwrap();
        assert_eq!(
            (leader.code, &leader.json["outcome"]["failed"]["reason"]),
            (Some(75), &json!(reason)),
            "{}",
            leader.log
        );
        assert!(leader.log.contains(words), "{}", leader.log);

        let resumed = pods.finish(2);
        assert!(resumed.log.contains("resuming after step") && resumed.weights(0) == expected.weights(0));
    }
}

#[test]
fn one_ranks_bad_row_is_every_ranks_failure() {
    let (project, good) = (qwen(), json!({"question": "Why?", "answer": "So"}));
    project.write("bad.json", json!([good, with(good.clone(), json!({"media": "rows.json"})), good]));
    let mut pods = Pods::new(&project, sft(json!({"data": [{"uri": "bad.json"}], "tuning": {"full": {}}}))).prepared();
    let running = pods.start(3);
    pods.wait_all(running).iter().for_each(|pod| pod.assert_refused(&["bad.json line 1, row 2", "convert it to MP4"]));
}

#[test]
fn an_evaluation_split_over_ranks_gives_the_same_predictions() {
    let row = |index: usize| json!({"question": format!("What is {index}?"), "answer": "6", "media": ([Some("first.mkv"), Some("image.png"), None, None][index % 4])});
    let eval = json!({"benchmarks": [{"name": "custom", "uri": "many.json"}], "prompts": ["cot", "plain"], "sampling": {"temperature": 1, "maxNewTokens": 4}});
    let phase = json!({"name": "eval", "eval": eval, "video": {"maxFrames": 4, "maxPixelsPerFrame": 8000}});
    let projects = [qwen(), qwen()];
    projects.iter().for_each(|project| project.write("many.json", Value::from_iter((0..170).map(row))));
    let expected = projects[0].run(json!([phase])).succeeded().text(0, "predictions.jsonl");
    assert_eq!(expected.lines().count(), 340);
    assert_eq!(Pods::new(&projects[1], phase).prepared().finish(3).text(0, "predictions.jsonl"), expected);
}

#[test]
fn a_pod_without_its_gpu_fails_and_a_laptop_uses_its_cpu() {
    let (project, phase) = (qwen(), with(sft(json!({})), json!({"resources": {"gpus": 16}})));
    let failed = Pods::new(&project, phase.clone()).prepared().alone();
    failed.assert_refused(&["cannot use the GPU", "set resources.gpus to 0"]);
    assert!(failed.json["outcome"]["failed"]["reason"] == "GpuUnavailable" && project.checkpoints().is_empty());
    assert!(project.run(json!([phase])).succeeded().log.contains("computing on the CPU"));
}
