use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Project, Ran, grpo, sft, with};

fn long_grpo(checkpoint: Value) -> Value {
    json!([with(grpo(json!({"steps": 60, "batchSize": 1})), json!({"checkpoint": checkpoint}))])
}

/// Sends the signal once a checkpoint exists.
fn stop_midway(project: &Project, phases: Value, signal: &str) -> Ran {
    let child = project.manifest(phases).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    project.wait_for_checkpoints(2);
    crate::support::signal(&child, signal);
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_stopped_run_resumes_to_the_same_weights() {
    let fresh = || Some(Project::new()).inspect(Project::write_rewardable_rows).unwrap();
    let undisturbed = fresh();
    let expected = undisturbed.run(long_grpo(json!({}))).succeeded();
    for signal in ["TERM", "KILL"] {
        let (project, phases) = (fresh(), long_grpo(json!({"everySteps": 3})));
        let stopped = stop_midway(&project, phases.clone(), signal);
        assert_eq!(stopped.code, (signal == "TERM").then_some(75), "{}", stopped.log);
        std::fs::remove_dir_all(project.path("cache")).unwrap();
        if signal == "KILL" {
            let newest = project.checkpoints().pop().unwrap();
            let manifest: Value = serde_json::from_slice(&std::fs::read(&newest).unwrap()).unwrap();
            std::fs::write(
                newest.with_file_name(manifest["attempt"].as_str().unwrap()).join("rank-0000-weights.safetensors"),
                "damaged",
            )
            .unwrap();
        }
        let resumed = project.run(phases).succeeded();
        let from = if signal == "TERM" { stopped.phase(0)["progress"]["step"].to_string() } else { String::new() };
        assert!(resumed.log.contains(&format!("resuming after step {from}")), "{}", resumed.log);
        assert_eq!(resumed.log.contains("passing over the checkpoint"), signal == "KILL");
        assert_eq!(
            (resumed.weights(0), resumed.series(0, "reward")),
            (expected.weights(0), expected.series(0, "reward"))
        );
    }
}

#[test]
fn only_what_an_edit_affects_runs_again() {
    let project = Project::new();
    project.write_rewardable_rows();
    let reused = |beta: f64| {
        let ran = project
            .run(json!([sft(json!({})), with(grpo(json!({"beta": beta})), json!({"model": "phase://sft"}))]))
            .succeeded();
        ([0, 1].map(|phase| ran.phase(phase)["reused"] == true), ran)
    };
    assert_eq!(reused(0.04).0, [false, false]);
    assert_eq!(reused(0.04).0, [true, true]);
    assert_eq!(reused(0.1).0, [true, false]);
    // Only GRPO's rows use this clip.
    std::fs::copy(project.path("first.mkv"), project.path("second.mkv")).unwrap();
    let (flags, ran) = reused(0.1);
    assert_eq!(flags, [true, false]);
    std::fs::remove_file(ran.file(0, "adapter_model.safetensors")).unwrap();
    assert_eq!(reused(0.1).0, [false, false]);
}

#[test]
fn a_damaged_output_is_not_trained_on() {
    let project = Project::new();
    let path = project.run(json!([sft(json!({}))])).succeeded().file(0, "adapter_model.safetensors");
    let mut bytes = std::fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, bytes).unwrap();
    let ran = project.run(json!([with(sft(json!({})), json!({"model": path.parent()}))]));
    assert_eq!(ran.condition("Failed")["reason"], "StorageDamaged", "{}", ran.log);
}
