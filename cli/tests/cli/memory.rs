//! The memory plan.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::pods::Pods;
use crate::support::{Project, Ran, grpo, sft, with};

/// The tiny model's files, under the settings of Qwen2.5-VL-7B. Only its weights are missing.
fn seven_billion() -> Project {
    let project = Project::of("tiny-qwen2.5-vl");
    let config = json!({
        "model_type": "qwen2_5_vl", "hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "vocab_size": 152064,
        "num_attention_heads": 28, "num_key_value_heads": 4, "max_position_embeddings": 128000, "vision_config": {"hidden_size": 1280},
    });
    project.write("model/config.json", config);
    project.write(
        "long.json",
        json!([{"media": "first.mkv", "question": "~".repeat(300), "answer": "A", "evidence": ["So."]}]),
    );
    project
}

fn check(project: &Project, phase: Value, gpu_memory: &str) -> Ran {
    project.manifest(json!([phase]));
    project.command(&["check", "run.yaml", "--gpu-memory", gpu_memory, "-o", "json"]).output().unwrap().into()
}

fn plan(project: &Project, phase: Value, gpu_memory: &str) -> Value {
    let plan = check(project, phase, gpu_memory).json["phases"][0]["memory"].take();
    println!("{plan}");
    plan
}

fn papers_grpo(tuning: Value, gpus: u32, video: &Value) -> Value {
    json!({"name": "grpo", "resources": {"gpus": gpus}, "video": video, "grpo": {"data": [{"uri": "long.json"}], "tuning": tuning}})
}

#[test]
fn the_papers_recipes_fit_their_gpus() {
    let project = seven_billion();
    let evaluator = json!({"benchmarks": [{"name": "custom", "uri": "long.json"}], "sampling": {"maxNewTokens": 1}});
    let evaluator = json!({"name": "eval", "resources": {"gpus": 1}, "video": {"maxFrames": 16, "maxPixelsTotal": 940800}, "eval": evaluator});
    let evaluator = plan(&project, evaluator, "80G")["weights"].as_u64().unwrap();
    assert_eq!(evaluator, 2 * 8_292_166_656);
    for video in
        [json!({"maxFrames": 16, "maxPixelsPerFrame": 100352}), json!({"maxFrames": 64, "maxPixelsTotal": 1605632})]
    {
        let room = 80_000_000_000 - evaluator;
        assert_eq!(plan(&project, papers_grpo(json!({"full": {}}), 8, &video), &room.to_string())["fits"], true);
        assert_eq!(plan(&project, papers_grpo(json!({"lora": {}}), 1, &video), "40G")["fits"], true);
        let alone = check(&project, papers_grpo(json!({"full": {}}), 1, &video), "80G");
        assert!(
            alone.json["phases"][0]["problems"].to_string().contains("; use tuning.lora, or more resources.gpus"),
            "{}",
            alone.json
        );
    }
}

#[test]
fn less_memory_gives_smaller_micro_batches_and_then_recomputation() {
    let (project, video) = (seven_billion(), json!({"maxFrames": 16, "maxPixelsPerFrame": 100352}));
    let paces = ["141G", "60G", "32G"].map(|memory| plan(&project, papers_grpo(json!({}), 1, &video), memory));
    let paces = paces.map(|plan| (plan["microBatch"].as_u64().unwrap(), plan["pace"]["recompute"] == true));
    assert!(paces[0] == (8, false) && paces[1].0 < 8 && !paces[1].1 && paces[2].1, "{paces:?}");
}

#[test]
fn a_job_that_cannot_fit_is_refused_before_its_first_step_with_what_to_lower() {
    let project = Project::of("tiny-qwen2.5-vl");
    let large = with(sft(json!({})), json!({"video": {"maxFrames": 768}, "resources": {"memory": "300Mi"}}));
    let refused = Pods::new(&project, large.clone()).alone();
    refused.assert_refused(&["of each pod's 0.29", "raise resources.memory; or lower video.maxFrames"]);
    assert_eq!(refused.json["outcome"]["failed"]["reason"], "InsufficientMemory");
    check(&project, large.clone(), "80G").assert_refused(&["sft: a row of up to", "lower video.maxFrames"]);

    // A pod that turns out smaller than the first pod was told.
    let mut pods = Pods::new(&project, with(large, json!({"resources": {"memory": "8Gi"}}))).prepared();
    pods.order["spec"]["common"]["resources"]["memory"] = "300Mi".into();
    let refused = pods.alone();
    assert!(refused.json["outcome"]["failed"]["reason"] == "InsufficientMemory" && refused.json["report"].is_null());
}

#[test]
fn check_follows_phases_names_every_phases_problem_and_writes_nothing() {
    let project = Project::of("tiny-qwen3-vl");
    let later = |name: &str| with(grpo(json!({})), json!({"name": name, "model": "phase://sft"}));
    project.manifest(json!([sft(json!({})), later("one"), later("two")]));
    let run = || project.command(&["check", "run.yaml"]).output().unwrap();
    let printed = String::from_utf8(run().stdout).unwrap();
    assert!(
        printed.starts_with("sft: ok, 3 rows\n")
            && printed.contains("\n  memory: ")
            && printed.matches("counts.json does not exist").count() == 2,
        "{printed}"
    );
    project.write_rewardable_rows();
    Ran::from(run()).succeeded();
    assert!(!project.path("reelproof-storage").exists());
}

/// In bytes, as the kernel counts them.
fn peak_memory(mut command: Command) -> f64 {
    let (mut child, mut peak) = (command.stdout(Stdio::null()).spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let highest =
            status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
        peak = highest.map_or(peak, |kib| kib * 1024.0);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(child.wait().unwrap().success());
    peak
}

#[test]
fn the_estimate_is_within_a_fifth_of_the_measured_peak() {
    let sampling = json!({"minNewTokens": 96, "maxNewTokens": 96});
    let eval = json!({"benchmarks": [{"name": "custom", "uri": "words.json"}], "sampling": sampling});
    let training = |tuning: Value| json!({"data": [{"uri": "words.json"}], "tuning": tuning, "steps": 2, "batchSize": 1, "learningRate": 1e-6});
    let cases = [
        ("LoRA SFT", sft(training(json!({}))), 8, 512),
        ("LoRA GRPO", grpo(with(training(json!({})), json!({"sampling": sampling, "groupSize": 8}))), 4, 256),
        ("full SFT", sft(training(json!({"full": {}}))), 4, 256),
        (
            "full SFT with the tower, in f32",
            with(sft(training(json!({"full": {"trainVision": true}}))), json!({"precision": "f32"})),
            2,
            256,
        ),
        ("evaluation", json!({"name": "eval", "eval": eval}), 4, 256),
    ];
    let mut ratios = Vec::new();
    for (name, phase, frames, side) in cases {
        let (project, video) = (Project::new(), json!({"maxFrames": frames, "maxPixelsPerFrame": side * side}));
        let row = |index: usize| {
            let clip = format!("{index}.mkv");
            std::fs::copy(project.path("first.mkv"), project.path(&clip)).unwrap();
            json!({"media": clip, "question": "Describe it.", "answer": "The squares of a grid change their colors."})
        };
        project.write("words.json", Value::from_iter((0..24).map(row)));
        let phase = with(phase, json!({"model": "hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "video": video}));
        let estimate = plan(&project, phase.clone(), "80G")["total"].as_f64().unwrap();
        let measured = peak_memory(project.manifest(json!([phase])));
        println!("{name}: estimated {:.2} GiB, measured {:.2}", estimate / 2_f64.powi(30), measured / 2_f64.powi(30));
        ratios.push(estimate / measured);
    }
    assert!(ratios.iter().all(|ratio| (0.8..1.2).contains(ratio)), "{ratios:?}");
}

#[test]
fn video_dpl_fits_its_gpus_with_the_evaluator_and_the_reference_in_the_process() {
    let (project, evaluator) = (seven_billion(), seven_billion());
    let evaluator = json!({"model": evaluator.path("model"), "video": {"maxFrames": 16, "maxPixelsTotal": 940800}});
    let mut phase = papers_grpo(json!({"full": {}}), 8, &json!({"maxFrames": 64, "maxPixelsTotal": 1605632}));
    phase["grpo"]["rewards"] = json!({"antiHallucination": {"evaluator": evaluator}, "consistency": {}});
    let plan = plan(&project, phase, "78Gi");
    // The reference is the KL term's, so only the evaluator adds weights.
    let copies = plan["consultants"].as_f64().unwrap() / (2.0 * 8_292_166_656.0);
    assert!(plan["fits"] == true && (1.0..1.3).contains(&copies), "{plan}");
}

#[test]
fn check_says_what_a_save_needs_and_what_an_eviction_costs() {
    let (project, video) = (seven_billion(), json!({"maxFrames": 16, "maxPixelsPerFrame": 100352}));
    let save = |grace: u32| {
        let phase =
            with(papers_grpo(json!({"full": {}}), 8, &video), json!({"pod": {"terminationGracePeriodSeconds": grace}}));
        check(&project, phase, "80G").json["phases"][0]["save"].take()
    };
    // 7.6 billion weights with two moments each, in f32, at 200 MB a second.
    assert_eq!(
        [&save(0)["hostMemory"], &save(0)["seconds"]].map(|value| value.as_f64().unwrap().round()),
        [91_387_398_144.0, 457.0]
    );
    assert_eq!(
        [120, 600, 1000].map(|grace| save(grace)["lostSecondsOnEviction"].as_f64().unwrap().round()),
        [1057.0, 600.0, 0.0]
    );
}
