//! Nightly evaluation.

use serde_json::{Value, json};

use crate::support::{Space, explanation, rclone, repository};

fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

/// Uploads a question on each of eight videos, with the answer A in `A.json` and B in `B.json`.
fn upload_quiz(space: &Space) {
    let folder = tempfile::tempdir().unwrap();
    for answer in ["A", "B"] {
        let row = |index: usize| {
            std::fs::copy(repository("tests/parity/fixtures/first.mkv"), folder.path().join(format!("{index}.mkv")))
                .unwrap();
            json!({"media": format!("{index}.mkv"), "question": format!("Q{index}?"), "options": ["x", "y"], "answer": answer})
        };
        std::fs::write(folder.path().join(format!("{answer}.json")), Value::from_iter((0..8).map(row)).to_string())
            .unwrap();
    }
    space.upload(folder.path(), "quiz");
}

fn schedule(space: &Space, name: &str, model: &str, mut spec: Value) -> Value {
    let fields = json!({"model": model, "benchmarks": [{"name": "custom", "uri": space.uri("quiz/A.json")}], "prompts": ["plain"], "sampling": {"maxNewTokens": 4}});
    let mut resource = space.resource("EvalSchedule", name, fields);
    spec["template"] = resource["spec"].take();
    resource["spec"] = spec;
    resource
}

/// The status once `count` evaluations have ended, and none is running.
fn after(space: &Space, name: &str, count: usize) -> Value {
    space.status_when(&format!("evalschedule/{name}"), |status| {
        status["history"].as_array().is_some_and(|all| all.len() == count) && status["state"] != "Running"
    })
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn a_schedule_fires_reuses_an_unchanged_model_s_result_and_catches_a_worse_one() {
    let space = Space::new("nightly");
    upload_quiz(&space);
    let teach = |answer: &str| {
        let sft = json!({"data": [{"uri": space.uri(&format!("quiz/{answer}.json"))}], "prompt": "plain", "steps": 40, "batchSize": 2, "learningRate": 0.01, "tuning": {"full": {}}});
        json!({"name": answer.to_lowercase(), "sft": sft})
    };
    space.apply(space.resource("TrainingRun", "models", json!({"phases": [teach("A"), teach("B")]}))).unwrap();
    let trained = space.reaches("trainingrun/models", "Succeeded");
    let put_in_place = |phase: usize| {
        rclone(&["sync", "--ignore-times", trained["phases"][phase]["output"].as_str().unwrap(), &space.uri("serving")])
    };
    put_in_place(0);

    let spec = json!({"schedule": "* * * * *", "timeZone": "Europe/Berlin", "promote": {"to": space.uri("best")}});
    space.apply(schedule(&space, "nightly", &space.uri("serving"), spec)).unwrap();
    space.status_when("evalschedule/nightly", |status| status["lastScheduleTime"].is_string());
    space.kubectl(r#"patch evalschedule/nightly --type merge -p {"spec":{"suspend":true}}"#);
    let first = after(&space, "nightly", 1)["history"][0].take();
    assert!(first["metrics"]["score"] == 100.0 && first["reused"] == false, "{first:#}");

    let run_now = |count: usize| {
        space.kubectl(&format!("annotate --overwrite evalschedule/nightly reelproof.io/run-now={count}"));
        after(&space, "nightly", count)
    };
    let second = run_now(2);
    assert!(second["history"][0]["reused"] == true && second["history"][0]["output"] == first["output"], "{second:#}");
    assert_eq!(condition(&second, "Regressed")["status"], "False");
    assert_eq!(
        space.kubectl("get jobs --no-headers -l reelproof.io/schedule=nightly,reelproof.io/stage=work").lines().count(),
        1
    );

    put_in_place(1);
    let third = run_now(3);
    assert!(
        condition(&third, "Regressed")["message"].as_str().unwrap().contains("fell to 0.0 from 100.0"),
        "{third:#}"
    );
    space.kubectl("wait --for=condition=Regressed --timeout=5s evalschedule/nightly");
    assert!(
        space
            .kubectl("get events --field-selector involvedObject.kind=EvalSchedule,reason=Regressed")
            .contains("Warning")
    );
    assert!(rclone(&["cat", &space.uri("best/promotion.json")]).contains(r#""value":100.0"#));

    rclone(&["purge", &space.uri("serving")]);
    let fourth = run_now(4);
    assert_eq!(
        [&condition(&fourth, "EvaluationFailed")["reason"], &condition(&fourth, "Regressed")["status"]],
        ["InputNotFound", "True"]
    );
    println!("{}", space.kubectl("get evalschedules,evaljobs"));
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn a_schedule_waits_for_a_run_and_then_follows_its_checkpoints() {
    let space = Space::new("follow");
    upload_quiz(&space);
    let mut following =
        schedule(&space, "follow", "run://long/sft?checkpoint=latest", json!({"schedule": "0 0 1 1 *"}));
    following["metadata"]["annotations"] = json!({"reelproof.io/run-now": "1"});
    space.apply(following).unwrap();
    let waiting = space.status_when("evalschedule/follow", |status| status["history"][0]["reason"] == "Waiting");
    assert!(waiting["history"][0]["message"].as_str().unwrap().contains("there is no TrainingRun long"));

    let sft = json!({"data": [{"uri": space.uri("quiz/A.json")}], "prompt": "plain", "steps": 1_000_000});
    space
        .apply(space.resource(
            "TrainingRun",
            "long",
            json!({"checkpoint": {"everySteps": 100, "keep": 1}, "phases": [{"name": "sft", "sft": sft}]}),
        ))
        .unwrap();
    let run =
        space.status_when("trainingrun/long", |status| status["phases"][0]["progress"]["step"].as_u64() > Some(250));
    after(&space, "follow", 1);
    space.kubectl("annotate --overwrite evalschedule/follow reelproof.io/run-now=2");
    let last = after(&space, "follow", 2)["history"][0].take();
    let step = last["model"].as_str().and_then(|model| {
        model.strip_prefix(run["phases"][0]["checkpoints"].as_str()?)?.strip_prefix("?checkpoint=")?.parse().ok()
    });
    assert!(last["state"] == "Succeeded" && step >= Some(200), "{last:#}");

    let gate = json!({"benchmarks": [{"name": "custom", "uri": space.uri("quiz/A.json")}], "sampling": {"maxNewTokens": 4}, "thresholds": [{"min": 99}]});
    space.kubectl("delete trainingrun/long");
    space.apply(space.resource("EvalJob", "gate", gate)).unwrap();
    let failed = space.reaches("evaljob/gate", "Failed");
    assert!(
        explanation(&failed).starts_with("ThresholdMissed: score is 0, below 99") && failed["output"].is_string(),
        "{failed:#}"
    );
}
