//! End-to-end tests on the cluster in `KUBECONFIG`, with the operator installed. `make e2e` sets that up.

mod alone;
mod faults;
mod proxy;
mod ranks;
mod recipes;
mod schedules;
mod scheduling;
mod support;

use std::collections::BTreeSet;
use std::process::Stdio;

use reelproof_spec::Common;
use reelproof_store::{Access, Secrets};
use reelproof_worker::ModelPin;
use serde_json::{Value, json};

use crate::support::{Space, explanation, output_of, rclone, resumed_step, weights_hash};

fn upload_model(space: &Space, name: &str) -> String {
    let access = Access::new(&Common::default(), Secrets::Environment);
    let files = ModelPin::resolve(&access, &format!("hf://HuggingFaceTB/{name}").as_str().into())
        .unwrap()
        .fetch(&access)
        .unwrap();
    space.upload(&files.base, name);
    space.uri(name)
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn the_real_model_is_trained_and_evaluated_as_on_a_laptop() {
    let (space, folder) = (Space::new("real"), tempfile::tempdir().unwrap());
    let row = |clip| json!({"media": clip, "question": "What is shown?", "reasoning": "I see squares.", "answer": "Colored squares", "evidence": ["There are squares."]});
    std::fs::write(
        folder.path().join("squares.json"),
        json!(["first.mkv", "second.mkv", "image.png"].map(row)).to_string(),
    )
    .unwrap();
    space.upload(folder.path(), "inputs");
    let (uri, sampling) = (space.uri("inputs/squares.json"), json!({"maxNewTokens": 24}));
    let rewards = json!({"visualEvidence": {"judge": {"model": upload_model(&space, "SmolLM2-135M-Instruct")}}});
    let phases = json!([
        {"name": "sft", "sft": {"data": [{"uri": uri}], "batchSize": 1, "steps": 18, "learningRate": 5e-4}, "checkpoint": {"everySteps": 10}},
        {"name": "grpo", "model": "phase://sft", "grpo": {"data": [{"uri": uri}], "batchSize": 1, "groupSize": 4, "sampling": sampling, "rewards": rewards}},
        {"name": "eval", "model": "phase://grpo", "eval": {"benchmarks": [{"name": "custom", "uri": uri}], "sampling": sampling}},
    ]);
    let video = json!({"maxFrames": 4, "maxPixelsPerFrame": 65536});
    let run = space.resource(
        "TrainingRun",
        "real",
        json!({"model": upload_model(&space, "SmolVLM2-256M-Video-Instruct"), "video": video, "phases": phases}),
    );

    space.apply(&run).unwrap();
    let mut watch = space.command("get trainingruns -w").stdout(Stdio::piped()).spawn().unwrap();
    let status = space.status_when("trainingrun/real", |status| status["state"] == "Succeeded");
    space.kubectl("wait --for=condition=Succeeded --timeout=5s trainingrun/real");
    watch.kill().unwrap();
    let watched = String::from_utf8(watch.wait_with_output().unwrap().stdout).unwrap();
    println!("{watched}");
    let steps: BTreeSet<_> = watched.split_whitespace().filter(|word| word.ends_with("/18")).collect();
    assert!(steps.len() >= 3 && watched.contains("loss "), "{watched}");

    let list = |phase: usize| rclone(&["lsf", status["phases"][phase]["output"].as_str().unwrap()]).replace('\n', " ");
    assert_eq!(
        list(1),
        "README.md adapter_config.json adapter_model.safetensors events.out.tfevents.reelproof lineage.json metrics.jsonl samples.jsonl "
    );
    assert_eq!(list(2), "predictions.jsonl report.html report.json ");
    assert!(status["phases"][2]["metrics"]["score"].as_f64().unwrap() > 50.0, "{status:#}");
    assert!(
        space
            .kubectl("get events --field-selector involvedObject.kind=TrainingRun")
            .contains("every phase has succeeded")
    );

    std::fs::write(folder.path().join("run.yaml"), run.to_string()).unwrap();
    let mut local = space.reelproof(folder.path(), &format!("run run.yaml --storage {} -o json", space.uri("laptop")));
    let local: Value = serde_json::from_str(&output_of(&mut local, "").unwrap()).unwrap();
    let local = &local["status"]["phases"];
    let score = |phases: &Value| phases[2]["metrics"]["score"].as_f64().unwrap();
    assert_eq!((&local[1]["reused"], score(local)), (&json!(false), score(&status["phases"])));
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn a_deleted_or_suspended_pod_costs_no_step_and_no_retry() {
    let space = Space::new("resume");
    let job = |name: &str, suspend: bool| {
        let data = [json!({"uri": space.uri("inputs/rows.json")})];
        space.resource(
            "SFTJob",
            name,
            json!({"data": data, "steps": 2500, "retries": 0, "suspend": suspend, "storage": space.storage(name)}),
        )
    };
    let past = |step: u64| {
        space.status_when("sftjob/disturbed", |status| {
            status["state"] == "Running" && status["progress"]["step"].as_u64() > Some(step)
        })
    };
    space.apply(job("disturbed", false)).unwrap();
    let step = past(0)["progress"]["step"].as_u64().unwrap();
    space.kubectl("delete pods -l reelproof.io/stage=work");
    space.status_when("sftjob/disturbed", |status| status["attempt"]["number"] == 2 && status["state"] == "Running");
    past(step);
    space.apply(job("disturbed", true)).unwrap();
    let seen = space.reaches("sftjob/disturbed", "Suspended")["progress"]["step"].as_u64().unwrap();
    space.kubectl("wait --for=delete --timeout=60s jobs -l reelproof.io/attempt=2");
    space.apply(job("disturbed", false)).unwrap();
    let disturbed = space.reaches("sftjob/disturbed", "Succeeded");
    let log = space.kubectl("logs -l reelproof.io/attempt=2 --tail=-1");
    let resumed = resumed_step(&log);
    assert!(resumed >= Some(seen), "step {seen} was seen, but: {log}");

    space.apply(job("calm", false)).unwrap();
    assert_eq!(weights_hash(&disturbed["output"]), weights_hash(&space.reaches("sftjob/calm", "Succeeded")["output"]));
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn bad_input_takes_no_gpu_and_a_mended_run_reuses_its_phases() {
    let space = Space::new("mend");
    let run = |file: &str, gpus: u32| {
        let eval = json!({"benchmarks": [{"name": "custom", "uri": space.uri(file)}], "sampling": {"maxNewTokens": 2}});
        let phases = json!([
            {"name": "sft", "sft": {"data": [{"uri": space.uri("inputs/rows.json")}]}},
            {"name": "eval", "model": "phase://sft", "resources": {"gpus": gpus, "cpu": "100m"}, "eval": eval},
        ]);
        space.apply(space.resource("TrainingRun", "a.b", json!({"phases": phases}))).unwrap();
    };
    run("inputs/$(HOME).json", 16);
    let failed = explanation(&space.reaches("trainingrun/a.b", "Failed"));
    assert!(
        failed.starts_with("InputNotFound: phase eval: ") && failed.contains("$(HOME).json does not exist"),
        "{failed}"
    );
    let jobs = space.get("jobs -l reelproof.io/phase=eval");
    assert!(jobs["items"].as_array().unwrap().len() == 1 && !jobs.to_string().contains("nvidia.com/gpu"));

    run("inputs/rows.json", 16);
    space.kubectl("wait --for=condition=Failed=false --timeout=30s trainingrun/a.b");
    space.status_when("trainingrun/a.b", |status| explanation(status).contains("Insufficient nvidia.com/gpu"));
    let pod = &space.get("pods -l reelproof.io/phase=eval,reelproof.io/stage=work")["items"][0]["spec"];
    assert_eq!(
        (&pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], &pod["automountServiceAccountToken"]),
        (&json!("16"), &json!(false))
    );

    run("inputs/rows.json", 0);
    let output = space.reaches("trainingrun/a.b", "Succeeded")["phases"][0]["output"].clone();
    space.kubectl("delete trainingrun/a.b --cascade=foreground");
    run("inputs/rows.json", 0);
    let again = space.reaches("trainingrun/a.b", "Succeeded");
    assert_eq!(
        [&again["phases"][0]["output"], &again["phases"][0]["reused"], &again["phases"][1]["reused"]],
        [&output, &json!(true), &json!(true)]
    );
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn a_job_says_what_it_waits_for_and_a_bare_reward_is_never_dropped() {
    let space = Space::new("waiting");
    let grpo = |name: &str, rewards: Value| {
        let data = [json!({"uri": space.uri("inputs/rows.json")})];
        space.resource("GRPOJob", name, json!({"data": data, "sampling": {"maxNewTokens": 4}, "rewards": rewards}))
    };
    let mut job = grpo("late", json!({"accuracy": null}));
    job["spec"]["storage"]["secretRef"]["name"] = "late".into();
    space.apply(job).unwrap();
    assert_eq!(space.get("grpojob/late")["spec"]["rewards"]["accuracy"]["weight"], 1);
    space.status_when("grpojob/late", |status| explanation(status).contains(r#"secret "late" not found"#));
    space.add_secret("late");
    space.reaches("grpojob/late", "Succeeded");

    for (name, verb) in [("applied", "apply"), ("created", "create")] {
        output_of(&mut space.command(&format!("{verb} -f -")), &grpo(name, json!({"length": null})).to_string())
            .unwrap();
        assert!(
            explanation(&space.reaches(&format!("grpojob/{name}"), "Failed"))
                .contains("spec.rewards.length: has no value")
        );
    }
    let mut job = grpo("fleeting", json!({}));
    job["spec"]["storage"] = json!({"uri": "/scratch/out"});
    space.apply(job).unwrap();
    assert!(explanation(&space.reaches("grpojob/fleeting", "Failed")).contains("storage that outlasts a pod"));
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn the_api_server_refuses_what_the_command_line_refuses() {
    let space = Space::new("schema");
    for line in include_str!("../../invalid-specs.txt").lines().skip(1) {
        let [kind, spec, words] = line.split(" | ").collect::<Vec<_>>()[..] else { panic!("{line}") };
        let refusal = space
            .apply(format!("apiVersion: reelproof.io/v1alpha1\nkind: {kind}\nmetadata: {{name: a}}\nspec: {{{spec}}}"))
            .expect_err(spec);
        assert!(refusal.contains(words), "{spec}: {refusal}");
    }
    let long = space.resource("SFTJob", &"a".repeat(64), json!({"data": [{"uri": "d"}]}));
    assert!(space.apply(long).unwrap_err().contains("at most 63 characters"));

    // A run with the most phases must stay within the API server's budget for rules.
    let data = vec![json!({"uri": "d".repeat(1024), "mediaRoot": "m".repeat(200)}); 32];
    let phase = |index: usize| json!({"name": format!("p{index}"), "model": if index == 0 { "m".into() } else { format!("phase://p{}", index - 1) }, "grpo": {"data": data[..if index < 4 { 32 } else { 1 }]}});
    let largest = space.resource("TrainingRun", "largest", json!({"phases": (0..32).map(phase).collect::<Value>()}));
    output_of(&mut space.command("create --dry-run=server -f -"), &largest.to_string()).unwrap();
}
