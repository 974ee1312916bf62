use serde_json::{Value, json};

use crate::pods::Pods;
use crate::support::{Project, Ran, grpo, orpo, sft, with};

/// The held-out row is the same as the trained one, so its loss after a step is the next step's.
fn project() -> (Project, Value) {
    let project = Project::new();
    let row = |side| json!({"media": "first.mkv", "question": "How many?", "type": "regression", "answer": "6", "rejected": "12", "side": side});
    project.write("twins.json", json!([row("v1"), row("v2")]));
    let data = json!([{"uri": "twins.json", "holdOut": {"share": 0.5, "by": "side"}}]);
    (project, json!({"data": data, "steps": 5, "validation": {"everySteps": 2}}))
}

fn steps_with(ran: &Ran, metric: &str) -> Vec<u64> {
    ran.lines(0, "metrics.jsonl")
        .iter()
        .filter(|line| line[metric].is_number())
        .map(|line| line["step"].as_u64().unwrap())
        .collect()
}

#[test]
fn held_out_rows_are_measured_with_the_step_s_weights_and_change_nothing() {
    for (phase, tuning) in [sft, orpo]
        .into_iter()
        .flat_map(|phase| [json!({}), json!({"full": {"trainVision": true}})].map(|tuning| (phase, tuning)))
    {
        let ((project, settings), (team, _)) = (project(), project());
        let phase = |more| {
            with(phase(with(with(settings.clone(), json!({"tuning": tuning})), more)), json!({"precision": "f32"}))
        };
        let ran = project.run(json!([phase(json!({}))])).succeeded();
        assert_eq!(ran.weights(0), project.run(json!([phase(json!({"validation": null}))])).succeeded().weights(0));
        for ran in [ran, Pods::new(&team, phase(json!({}))).prepared().finish(2)] {
            assert_eq!(steps_with(&ran, "heldOutLoss"), [2, 4, 5]);
            let ratio = ran.lines(0, "metrics.jsonl")[1]["heldOutLoss"].as_f64().unwrap() / ran.series(0, "loss")[2];
            assert!((ratio - 1.0).abs() < 1e-5, "{ratio}");
        }
    }
}

#[test]
fn grpo_measures_the_accuracy_of_greedy_replies() {
    let (project, settings) = project();
    let taught = sft(with(settings.clone(), json!({"steps": 80, "prompt": "plain", "validation": null})));
    let accuracy = |model: &str| {
        let phase = with(grpo(with(settings.clone(), json!({"steps": 1, "learningRate": 0}))), json!({"model": model}));
        project.run(json!([taught, phase])).succeeded().phase(1)["metrics"]["heldOutAccuracy"].as_f64().unwrap()
    };
    assert!(accuracy("model") < 1.0 && accuracy("phase://sft") == 1.0);
    project
        .run(json!([sft(json!({"validation": {"everySteps": 1}}))]))
        .assert_refused(&["needs a data entry with holdOut"]);
}
