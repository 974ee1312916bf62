use std::path::Path;

use candle_core::Device;
use serde_json::json;

use crate::support::{Project, Ran, distance, grpo, sft, tensors_in, with};

fn moved(project: &Project, ran: &Ran, name: &str) -> f32 {
    let read = |folder: &Path| {
        let tensors = candle_core::safetensors::load(folder.join("model.safetensors"), &Device::Cpu).unwrap();
        tensors[name].to_dtype(candle_core::DType::F32).unwrap()
    };
    (read(&ran.file(0, "")) - read(&project.path("model")))
        .unwrap()
        .abs()
        .unwrap()
        .mean_all()
        .unwrap()
        .to_scalar()
        .unwrap()
}

#[test]
fn the_default_rate_moves_every_weight_and_the_tower_only_on_request() {
    for train_vision in [false, true] {
        let project = Project::of("tiny-qwen3-vl");
        let settings = json!({"tuning": {"full": {"trainVision": train_vision}}, "steps": 1, "learningRate": null, "weightDecay": 0});
        let ran = project.run(json!([sft(settings)])).succeeded();
        // Adam's first step moves each weight by the rate, which is a hundredth of bf16's spacing at these sizes.
        let by_the_rate = |name| (0.9e-6..1.1e-6).contains(&moved(&project, &ran, name));
        assert!(by_the_rate("model.language_model.layers.0.mlp.up_proj.weight"));
        assert!(by_the_rate("model.visual.patch_embed.proj.weight") == train_vision);
        assert!(train_vision || moved(&project, &ran, "model.visual.merger.linear_fc2.weight") == 0.0);
    }
}

#[test]
fn lora_and_full_tuning_follow_each_other_and_each_takes_its_start_as_the_reference() {
    let project = Project::of("tiny-qwen2.5-vl");
    project.write_rewardable_rows();
    let full = with(
        grpo(json!({"tuning": {"full": {"trainVision": true}}, "learningRate": 1e-3})),
        json!({"name": "full", "model": "phase://sft"}),
    );
    let ran =
        project.run(json!([sft(json!({})), full, with(grpo(json!({})), json!({"model": "phase://full"}))])).succeeded();
    for kl in [ran.series(1, "kl"), ran.series(2, "kl")] {
        assert!(kl[0] == 0.0 && kl[2] > 1e-4, "{kl:?}");
    }
    let config: serde_json::Value = serde_json::from_str(&ran.text(2, "adapter_config.json")).unwrap();
    assert_eq!(config["base_model_name_or_path"], ran.phase(1)["output"]);
    assert!(
        ran.text(1, "README.md").contains("library_name: transformers")
            && ran.text(2, "README.md").contains("3. GRPOJob")
    );
}

#[test]
fn an_export_is_the_adapted_model_and_overwrites_nothing() {
    let project = Project::of("tiny-qwen2.5-vl");
    let loss_of = |model: &str| {
        let phase = with(sft(json!({"steps": 1})), json!({"model": model, "precision": "f32"}));
        project.run(json!([phase])).succeeded().series(0, "loss")[0]
    };
    let output = project.run(json!([sft(json!({}))])).succeeded().phase(0)["output"].as_str().unwrap().to_owned();
    let export = |more: &[&str]| {
        Ran::from(project.command(&[&["export", &output, "-o", "json"], more].concat()).output().unwrap())
    };
    assert_eq!(export(&["--out", "a/exact", "--precision", "f32"]).succeeded().json["type"], "f32");
    assert!((loss_of("a/exact") / loss_of(&output) - 1.0).abs() < 1e-6 && loss_of(&output) < 0.95 * loss_of("model"));

    assert_eq!(export(&["--out", "usual"]).succeeded().json["type"], "bf16");
    assert!(
        (1e-4..4e-3).contains(&distance(&tensors_in(&project.path("usual")), &tensors_in(&project.path("a/exact"))))
    );
    let names = candle_core::safetensors::load(project.path("usual/model.safetensors"), &Device::Cpu).unwrap();
    assert!(
        ["model.layers.0.self_attn.q_proj.bias", "visual.merger.mlp.0.weight", "lm_head.weight"]
            .iter()
            .all(|&name| names.contains_key(name))
    );
    export(&["--out", "usual"]).assert_refused(&["new or empty"]);
}
