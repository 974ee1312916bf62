use reelproof_crds::{definitions, read_manifest};
use reelproof_spec::to_json;
use serde_json::{Value, json};

use crate::{manifest, phases};

fn refusal(text: &str) -> String {
    read_manifest(text).err().unwrap_or_else(|| panic!("accepted: {text}")).message
}

#[test]
fn invalid_specs_are_refused_with_their_field() {
    for line in include_str!("../../../tests/invalid-specs.txt").lines().skip(1) {
        let [kind, spec, words] = line.split(" | ").collect::<Vec<_>>()[..] else { panic!("{line}") };
        let message = refusal(&manifest(kind, spec));
        assert!(message.contains(words), "{spec}: {message}");
    }
}

#[test]
fn what_is_not_a_manifest_is_refused_without_showing_the_file() {
    assert!(refusal("").contains("holds 0 resources"));
    assert!(refusal(&manifest("PPOJob", "")).contains("use one of TrainingRun"));
    let message = refusal("password: hush\nspec: [a\nb: }");
    assert!(message.contains("line") && !message.contains("hush"), "{message}");
}

#[test]
fn the_examples_are_valid() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../manifests/examples");
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let examples: Vec<_> = files.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    assert!(!examples.is_empty());
    for text in examples {
        read_manifest(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    }
}

#[test]
fn a_phase_overrides_single_settings_but_a_whole_storage() {
    let run = r#"model: m, seed: 3, suspend: true, video: {maxFrames: 4, fps: 1}, storage: {uri: "s3://a", secretRef: {name: s}},
        phases: [{name: a, suspend: false, video: {maxFrames: 8}, storage: {uri: "s3://b"}, sft: {data: [{uri: d}]}}]"#;
    let expected = json!({"model": "m", "seed": 3, "suspend": true, "video": {"maxFrames": 8, "fps": 1.0}, "storage": {"uri": "s3://b"}});
    assert_eq!(to_json(&phases(run)[0].1.common), expected);
}

#[test]
fn every_field_is_described_and_each_definition_fits_an_annotation() {
    fn check(schema: &Value, path: &str) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            assert!(field["description"].is_string(), "{path}.{name} has no description");
            check(field.get("items").unwrap_or(field), &format!("{path}.{name}"));
        }
    }
    for definition in definitions() {
        check(&definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "");
        assert!(definition.to_string().len() < 200 << 10);
    }
}

#[test]
fn a_switch_without_a_value_is_refused() {
    let cases = [
        ("GRPOJob", "rewards: {consistency: }", "spec.rewards.consistency: has no value"),
        ("GRPOJob", "rewards: {accuracy: {verifier: }}", "spec.rewards.accuracy.verifier: has no value"),
        ("DataJob", "coldStart: {evaluator: }", "spec.coldStart.evaluator: has no value"),
        ("DataJob", "debias: ", "write {} for its defaults"),
    ];
    for (kind, fields, words) in cases {
        assert!(
            refusal(&manifest(kind, &format!("model: m, data: [{{uri: d}}], {fields}"))).contains(words),
            "{fields}"
        );
    }
}
