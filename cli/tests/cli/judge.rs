//! The endpoint judge, against a server that misbehaves on purpose.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use serde_json::json;

use crate::server::{Seen, saying};
use crate::support::{Project, Ran, grpo};

/// `behave` gets the request's number, which is 0 and 1 for the two stages' probes, and gives a status and a reply.
fn serve(behave: impl Fn(usize) -> (u16, &'static str) + Send + Sync + 'static) -> (String, Arc<Seen>) {
    crate::server::serve(move |number, _| {
        let (status, reply) = behave(number);
        std::thread::sleep(Duration::from_millis(20));
        (status, saying(reply))
    })
}

fn run(project: &Project, endpoint: &str, steps: u32) -> Ran {
    project.write_rewardable_rows();
    let judge = json!({"endpoint": endpoint, "name": "judge", "concurrency": 2, "timeoutSeconds": 1, "secretRef": {"name": "key"}});
    let mut command =
        project.manifest(json!([grpo(json!({"steps": steps, "rewards": {"visualEvidence": {"judge": judge}}}))]));
    let ran = Ran::from(command.env("OPENAI_API_KEY", "hush-hush").output().unwrap());
    assert!(!format!("{}{}", ran.log, ran.json).contains("hush-hush"));
    ran
}

#[test]
fn a_slow_or_busy_judge_is_asked_again_and_changes_nothing() {
    let (healthy, _) = serve(|_| (200, "1"));
    let (flaky, seen) = serve(|number| match number {
        2 => (429, ""),
        4 => (503, ""),
        6 => {
            std::thread::sleep(Duration::from_millis(1500));
            (200, "0")
        }
        _ => (200, " Yes."),
    });
    let projects = [Project::new(), Project::new()];
    let (expected, got) = (run(&projects[0], &healthy, 3).succeeded(), run(&projects[1], &flaky, 3).succeeded());
    assert!(got.series(0, "visualEvidence").iter().all(|&share| share > 0.0));
    assert_eq!((got.weights(0), got.series(0, "missingVerdicts")), (expected.weights(0), vec![0.0; 3]));
    let requests = seen.requests.lock().unwrap();
    assert!(
        requests.len() > 7
            && requests.iter().all(|(key, body)| key == "Bearer hush-hush" && body["temperature"] == 0.0)
    );
}

#[test]
fn requests_in_flight_are_bounded() {
    let (endpoint, seen) = serve(|_| (200, "0"));
    run(&Project::new(), &endpoint, 3).succeeded();
    assert_eq!(seen.most_in_flight.load(SeqCst), 2);
}

#[test]
fn nonsense_is_counted_and_moves_no_weight() {
    let (endpoint, _) = serve(|_| (200, "1 or 0, who can say"));
    let project = Project::new();
    let ran = run(&project, &endpoint, 2).succeeded();
    assert!(ran.series(0, "missingVerdicts").iter().all(|&count| count > 0.0));
    assert_eq!(ran.weights(0), project.run(json!([grpo(json!({"steps": 2}))])).succeeded().weights(0));
}

#[test]
fn a_lasting_outage_saves_names_its_cause_and_is_resumed() {
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = mended.clone();
    let (endpoint, _) = serve(move |number| if number < 2 || is_mended.load(SeqCst) { (200, "1") } else { (404, "") });
    let project = Project::new();
    let failed = run(&project, &endpoint, 5);
    assert_eq!(
        (failed.code, &failed.condition("Failed")["reason"]),
        (Some(1), &json!("JudgeUnavailable")),
        "{}",
        failed.log
    );
    assert!(failed.condition("Failed")["message"].as_str().unwrap().contains("answered 404"));
    mended.store(true, SeqCst);
    assert!(run(&project, &endpoint, 5).succeeded().log.contains("resuming after step 2"));
}

#[test]
fn an_endpoint_is_probed_before_any_training_with_bounded_retries() {
    for (status, reason, requests) in [(401, "AccessDenied", 1), (404, "InvalidSpec", 1), (503, "JudgeUnavailable", 4)]
    {
        let (endpoint, seen) = serve(move |_| (status, "the key hush-hush is wrong"));
        let ran = run(&Project::new(), &endpoint, 3);
        assert_eq!(
            (&ran.condition("Failed")["reason"], seen.requests.lock().unwrap().len()),
            (&json!(reason), requests)
        );
        assert!(ran.phase(0)["progress"].is_null() && ran.log.contains("check the judge's endpoint"), "{}", ran.log);
    }
}

#[test]
fn a_model_in_the_process_can_judge() {
    let project = Project::new();
    project.write_rewardable_rows();
    // Taught to say 1 to anything.
    let lesson = |question| json!({"question": question, "answer": "1"});
    project.write("yes.json", json!(["Is it?", "Reply only 1 for yes or 0 for no."].map(lesson)));
    let judge = crate::support::sft(json!({"data": [{"uri": "yes.json"}], "prompt": "plain", "steps": 30}));
    let ran = project
        .run(json!([judge, grpo(json!({"rewards": {"visualEvidence": {"judge": {"model": "phase://sft"}}}}))]))
        .succeeded();
    let [reward, accuracy, evidence] = ["reward", "accuracy", "visualEvidence"].map(|name| ran.series(1, name)[0]);
    assert!(evidence > 0.0 && (reward - accuracy - 0.3 * evidence).abs() < 1e-9, "{reward} {accuracy} {evidence}");
}
