use candle_core::Device;
use serde_json::json;

use crate::support::{Project, grpo, sft, with};

#[test]
fn grpo_after_sft_takes_the_sft_result_as_its_reference() {
    for rank in [16, 5] {
        let project = Project::new();
        project.write_rewardable_rows();
        let second = with(grpo(json!({"tuning": {"lora": {"rank": rank}}})), json!({"model": "phase://sft"}));
        let ran = project.run(json!([sft(json!({})), second])).succeeded();
        let kl = ran.series(1, "kl");
        assert!(kl[0] == 0.0 && kl[2] > 1e-4, "{kl:?}");
        let config: serde_json::Value = serde_json::from_str(&ran.text(1, "adapter_config.json")).unwrap();
        assert_eq!(config["r"], if rank == 16 { 16 } else { 21 });
        let card = ran.text(1, "README.md");
        assert!(card.contains("1. SFTJob") && card.contains("2. GRPOJob"), "{card}");
    }
}

#[test]
fn grpo_raises_the_reward() {
    let project = Project::new();
    project.write_rewardable_rows();
    // With small groups, one seed in three settles on a poor digit before it has tried the others.
    let settings = json!({"steps": 120, "beta": 0, "groupSize": 128, "learningRate": 5e-3});
    let rewards = project.run(json!([grpo(settings)])).succeeded().series(0, "reward");
    let mean = |rewards: &[f64]| rewards.iter().sum::<f64>() / rewards.len() as f64;
    assert!(mean(&rewards[110..]) > mean(&rewards[..3]) + 0.3, "{rewards:?}");
}

#[test]
fn equal_rewards_teach_nothing_and_a_long_stretch_raises_a_condition() {
    let project = Project::new();
    project.write_rewardable_rows();
    // A random model never writes an answer block, so every reward is 0.
    let hopeless = |steps: u32| json!([grpo(json!({"prompt": "cot", "steps": steps, "groupSize": 2}))]);
    assert!(project.run(hopeless(19)).succeeded().condition("NoLearningSignal").is_null());
    let ran = project.run(hopeless(20)).succeeded();
    assert_eq!(ran.condition("NoLearningSignal")["status"], "True");
    assert_eq!(
        (ran.series(0, "equalRewardGroups"), ran.series(0, "gradNorm"), ran.series(0, "loss")),
        (vec![1.0; 20], vec![0.0; 20], vec![0.0; 20])
    );
}

#[test]
fn updates_at_a_rate_of_one_in_a_million_are_kept() {
    let project = Project::new();
    let next = json!({"name": "next", "model": "phase://sft", "sft": sft(json!({"steps": 1, "learningRate": 1e-6, "weightDecay": 0}))["sft"]});
    let ran = project.run(json!([sft(json!({})), next])).succeeded();
    let changes: Vec<f32> =
        ran.weights(0).iter().zip(ran.weights(1)).map(|(before, after)| (before - after).abs()).collect();
    // Adam's first step moves each weight by the rate, which is a hundredth of bf16's spacing at these sizes.
    let moved = changes.iter().filter(|change| (0.9e-6..1.1e-6).contains(*change)).count();
    assert!(moved * 100 > changes.len() * 95, "only {moved} of {} weights moved", changes.len());
}

/// Makes the model's loss NaN for any row with the token of "~".
fn poison(project: &Project) {
    let tokenizer: serde_json::Value =
        serde_json::from_slice(&std::fs::read(project.path("model/tokenizer.json")).unwrap()).unwrap();
    let (path, name) = (project.path("model/model.safetensors"), "model.text_model.embed_tokens.weight");
    let mut tensors = candle_core::safetensors::load(&path, &Device::Cpu).unwrap();
    let not_numbers = (tensors[name].narrow(0, 0, 1).unwrap() * f64::NAN).unwrap();
    let row = tokenizer["model"]["vocab"]["~"].as_u64().unwrap() as usize;
    tensors.insert(name.into(), tensors[name].slice_scatter0(&not_numbers, row).unwrap());
    candle_core::safetensors::save(&tensors, path).unwrap();
}

#[test]
fn a_step_that_is_not_finite_leaves_the_weights_and_the_optimiser_alone() {
    let project = Project::new();
    poison(&project);
    let (good, bad) = (json!({"question": "Why?", "answer": "So"}), json!({"question": "~", "answer": "So"}));
    project.write("mixed.json", json!([good, bad]));
    project.write("good.json", json!([good]));
    let run = |file, steps| {
        project
            .run(json!([sft(json!({"data": [{"uri": file}], "batchSize": 1, "steps": steps, "schedule": "constant"}))]))
            .succeeded()
    };
    let (mixed, clean) = (run("mixed.json", 6), run("good.json", 3));
    assert_eq!(mixed.text(0, "metrics.jsonl").matches("skipped").count(), 3);
    assert_eq!(mixed.weights(0), clean.weights(0));
}

#[test]
fn repeated_steps_that_are_not_finite_fail_the_phase_and_keep_the_last_good_checkpoint() {
    for phase in [sft, grpo] {
        let project = Project::new();
        poison(&project);
        let rows = (0..8).map(|index| json!({"question": if index == 0 { "Why?" } else { "~" }, "answer": "So"}));
        project.write("bad.json", json!(rows.collect::<Vec<_>>()));
        let seeds = (0..50).map(|seed| {
            let settings = json!({"seed": seed, "checkpoint": {"everySteps": 1, "keep": 1}});
            project.run(json!([with(
                phase(json!({"data": [{"uri": "bad.json"}], "batchSize": 1, "steps": 16})),
                settings
            )]))
        });
        let mut failures =
            seeds.inspect(|ran| ran.assert_refused(&["not finite in 3 steps running", "lower learningRate"]));
        // With some seed the good row comes before the third bad one.
        let ran = failures.find(|ran| ran.phase(0)["progress"]["step"] != 3).unwrap();
        assert_eq!(ran.condition("Failed")["reason"], "NotFinite");
        let good_step = ran.phase(0)["progress"]["step"].as_u64().unwrap() - 3;
        assert!(
            project.checkpoints().len() == 1
                && project.checkpoints()[0].ends_with(format!("{good_step:010}/manifest.json"))
        );
    }
}
