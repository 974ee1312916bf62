use serde_json::{Value, json};

use crate::support::{Project, Ran, grpo, sft, with};

#[test]
fn a_row_that_cannot_be_used_is_refused_before_training_with_its_line() {
    let judged =
        grpo(json!({"data": [{"uri": "bad.jsonl"}], "rewards": {"visualEvidence": {"judge": {"model": "model"}}}}));
    let taught = sft(json!({"data": [{"uri": "bad.jsonl"}], "prompt": "cot"}));
    let good = json!({"question": "Which?", "options": ["x", "y"], "answer": "A", "evidence": ["It is x."], "reasoning": "So."});
    let cases = [
        (&judged, json!({"evidence": []}), "no `evidence`"),
        (&judged, json!({"answer": "E"}), "use a letter from A to B"),
        (&judged, json!({"type": "numerical", "answer": "many"}), "is not a number"),
        (&judged, json!({"media": "gone.mp4"}), "gone.mp4 does not exist"),
        (&taught, json!({"reasoning": "~".repeat(2048)}), "exceed the model's 2048"),
        (&taught, json!({"reasoning": null}), "use the direct prompt"),
    ];
    for (phase, change, words) in cases {
        let project = Project::new();
        project.write("bad.jsonl", format!("{good}\n\n{}\n", with(good.clone(), change)));
        let ran = project.run(json!([phase]));
        ran.assert_refused(&["bad.jsonl line 3", words]);
        assert!(ran.phase(0)["progress"].is_null());
    }
}

#[test]
fn a_bad_clip_or_a_long_prompt_names_its_row_and_loses_no_step() {
    // The text fits the model, and so does the clip, but not both.
    let long = "~".repeat(2000);
    for (change, words) in [
        (json!({"media": "rows.json"}), "convert it to MP4"),
        (json!({"question": long, "media": "first.mkv"}), "exceed the model's 2048"),
    ] {
        let (project, good) = (Project::new(), json!({"question": "Why?", "answer": "So"}));
        project.write("bad.jsonl", format!("{}{}", format!("{good}\n").repeat(30), with(good.clone(), change)));
        let ran = project.run(json!([sft(json!({"data": [{"uri": "bad.jsonl"}], "batchSize": 1, "steps": 31}))]));
        ran.assert_refused(&["bad.jsonl line 31", words]);
        let step = ran.phase(0)["progress"]["step"].as_u64().unwrap();
        assert!(project.checkpoints()[0].ends_with(format!("{step:010}/manifest.json")));
    }
}

#[test]
fn a_bad_model_is_refused_with_its_name() {
    let damage: [(&str, Value, &str); 4] = [
        ("config.json", json!({"model_type": "llava"}), "the architecture llava is not supported"),
        ("config.json", json!("{"), "not supported"),
        ("model.safetensors", json!("cut short"), "model/model.safetensors: it is not a whole safetensors file"),
        ("tokenizer.json", json!([]), "model/tokenizer.json"),
    ];
    for (file, content, words) in damage {
        let project = Project::new();
        project.write(&format!("model/{file}"), content);
        project.run(json!([sft(json!({}))])).assert_refused(&[&project.path("model").display().to_string(), words]);
    }
    Project::new()
        .run(json!([with(sft(json!({})), json!({"model": "nowhere"}))]))
        .assert_refused(&["nowhere has no config.json", "hf://OWNER/NAME"]);
}

#[test]
fn a_bare_reward_stays_on_or_is_refused() {
    let project = Project::new();
    project.write_rewardable_rows();
    let run = |rewards: &str| {
        let spec = format!(
            "model: model\n  data: [{{uri: counts.json}}]\n  prompt: plain\n  sampling: {{maxNewTokens: 20}}\n  groupSize: 16\n  rewards:\n    {rewards}"
        );
        project.write(
            "job.yaml",
            format!("apiVersion: reelproof.io/v1alpha1\nkind: GRPOJob\nmetadata: {{name: a}}\nspec:\n  {spec}\n"),
        );
        Ran::from(project.command(&["run", "job.yaml", "-o", "json"]).output().unwrap())
    };
    let metrics = &run("accuracy:").succeeded().json["status"]["metrics"];
    assert!(metrics["reward"].as_f64().unwrap() > 0.0 && metrics["reward"] == metrics["accuracy"], "{metrics}");
    run("length:").assert_refused(&["job.yaml", "spec.rewards.length: has no value"]);
    project
        .run(json!([sft(json!({"tuning": {"full": null}}))]))
        .assert_refused(&["spec.phases[0].sft.tuning.full: has no value"]);
}

#[test]
fn a_missing_ffmpeg_says_how_to_get_it() {
    let project = Project::new();
    Ran::from(project.manifest(json!([sft(json!({}))])).env("PATH", "").output().unwrap())
        .assert_refused(&["apt-get install ffmpeg"]);
}
