//! Every kind of job in one run.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::json;

use crate::support::{Space, rclone, repository};

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn all_five_kinds_succeed_with_independent_branches_side_by_side() {
    let (space, folder) = (Space::new("five"), tempfile::tempdir().unwrap());
    let haven =
        |answer| json!({"Question": "Is it a grid?", "Answer": answer, "Form": "Binary-choice", "Video Path": "first"});
    let trace =
        json!({"media": "first.mkv", "question": "?", "reasoning": r#"<start="1", end="2", desc="a">"#, "answer": "x"});
    for (name, rows) in [("haven.json", json!([haven("Yes")])), ("traces.json", json!([trace]))] {
        std::fs::write(folder.path().join(name), rows.to_string()).unwrap();
    }
    space.upload(folder.path(), "inputs");
    let traces = [json!({"uri": space.uri("inputs/traces.json")})];
    let rewards = json!({"antiHallucination": {"evaluator": {"model": "phase://fae"}}, "consistency": {}});
    let sampling = json!({"temperature": 0.1, "maxNewTokens": 80});
    let phases = json!([
        {"name": "claims", "curate": {"data": [{"uri": space.uri("inputs/haven.json")}], "claims": {}}},
        {"name": "fae", "orpo": {"data": [{"uri": "phase://claims"}], "steps": 600}},
        {"name": "sft", "sft": {"data": traces, "prompt": "plain", "steps": 4000, "learningRate": 2e-3, "tuning": {"full": {}}}},
        {"name": "fae-eval", "model": "phase://fae", "eval": {"benchmarks": [{"name": "custom", "uri": "phase://claims"}], "prompts": ["direct"]}},
        {"name": "grpo", "model": "phase://sft", "grpo": {"data": traces, "prompt": "plain", "steps": 2, "sampling": sampling, "rewards": rewards}},
    ]);
    space.apply(space.resource("TrainingRun", "five", json!({"phases": phases}))).unwrap();

    let together = RefCell::new(BTreeSet::new());
    let status = space.status_when("trainingrun/five", |status| {
        together.borrow_mut().extend(status["phase"].as_str().filter(|names| names.contains(',')).map(str::to_owned));
        status["state"] == "Succeeded"
    });
    println!("running together: {:?}", together.borrow());
    assert!(together.borrow().iter().any(|names| names.contains("sft")));
    assert_eq!(
        space.kubectl("get sftjobs,grpojobs,orpojobs,evaljobs,datajobs --no-headers").matches("Succeeded").count(),
        5
    );
    let metric = |phase: usize, name: &str| status["phases"][phase]["metrics"][name].as_f64();
    assert!(
        metric(0, "rows") == Some(2.0)
            && metric(3, "pairedAccuracy").is_some()
            && metric(4, "antiHallucination") > Some(0.0),
        "{status:#}"
    );
    assert_eq!(rclone(&["lsf", status["phases"][0]["output"].as_str().unwrap()]), "data.jsonl\nreport.json\n");
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn the_api_server_accepts_the_examples() {
    let space = Space::new("examples");
    space.kubectl(&format!("apply --dry-run=server --recursive -f {}", repository("manifests/examples").display()));
    if let Ok(folder) = std::env::var("REELPROOF_EXAMPLES") {
        println!("{}", space.kubectl(&format!("apply --dry-run=server -f {folder}")));
    }
}
