//! Video-DPL's rewards and users' own, through whole jobs.

use serde_json::{Value, json};

use crate::server::{consultant, images, prompt, saying, serve, weighing};
use crate::support::{Project, Ran, grpo, orpo, sft, with};

const TRACE: &str = r#"<start="1", end="2", desc="a">"#;

/// Teaches the tiny model one trace, and then runs GRPO on it with `rewards`, after `more` phases.
fn with_units(project: &Project, more: &[Value], rewards: Value) -> Ran {
    project.write_rewardable_rows();
    project.write("units.json", json!([{"media": "first.mkv", "question": "?", "reasoning": TRACE, "answer": "x"}]));
    let common = json!({"data": [{"uri": "units.json"}], "prompt": "plain"});
    let taught = sft(with(common.clone(), json!({"steps": 150, "learningRate": 5e-3, "tuning": {"full": {}}})));
    let settings = json!({"steps": 2, "groupSize": 4, "learningRate": 1e-6, "sampling": {"temperature": 0.1, "maxNewTokens": 80}, "rewards": rewards});
    let last = with(grpo(with(common, settings)), json!({"model": "phase://sft"}));
    project.run([taught].iter().chain(more).chain([&last]).cloned().collect())
}

#[test]
fn servers_see_a_unit_s_own_segment_and_each_term_is_stored() {
    let (endpoint, seen) =
        serve(|_, body| (200, if body["logprobs"] == true { weighing(0.35, 0.15) } else { saying("x") }));
    let evaluator = with(consultant(&endpoint), json!({"video": {"maxFrames": 1}}));
    let rewards =
        json!({"antiHallucination": {"evaluator": evaluator}, "consistency": {"reference": consultant(&endpoint)}});
    let project = Project::new();
    let ran = with_units(&project, &[], rewards).succeeded();
    let samples = ran.lines(1, "samples.jsonl");
    assert_eq!((samples.len(), &samples[3]["step"]), (4, &json!(2)));
    let terms = ["accuracy", "format", "antiHallucination", "consistency"]
        .map(|name| samples[0]["rewards"][name].as_f64().unwrap());
    assert!(
        terms.iter().zip([1.0, 1.0, 0.5, 1.0]).all(|(got, expected)| (got - expected).abs() < 1e-9),
        "{}",
        samples[0]
    );
    assert!((ran.series(1, "reward")[0] - 2.3).abs() < 1e-9);
    // A group's four equal replies are asked about once.
    let bodies = seen.bodies();
    let shown: Vec<_> =
        bodies.iter().filter(|body| prompt(body).contains("Caption: \"a\"")).map(|body| images(body).len()).collect();
    assert_eq!((bodies.len(), shown), (4, vec![1, 1]));
}

#[test]
fn an_evaluator_from_a_phase_keeps_its_frames_and_scores_as_in_its_evaluation() {
    let (project, frames) = (Project::new(), json!({"video": {"maxFrames": 1, "maxPixelsPerFrame": 1024}}));
    project.write("unit.json", json!([{"media": "first.mkv", "start": 1, "end": 2, "caption": "a", "answer": "Yes"}]));
    let eval = json!({"name": "eval", "model": "phase://orpo", "eval": {"benchmarks": [{"name": "custom", "uri": "unit.json"}], "prompts": ["direct"]}});
    let rewards = json!({"antiHallucination": {"evaluator": {"model": "phase://orpo"}}, "consistency": {}});
    let ran = with_units(&project, &[with(orpo(json!({})), frames.clone()), with(eval, frames)], rewards).succeeded();
    let support = ran.lines(2, "predictions.jsonl")[0]["support"].as_f64().unwrap();
    assert!((1.4 * ran.series(3, "antiHallucination")[0] - support).abs() < 1e-6, "{support}");
    assert_eq!(ran.series(3, "missingVerdicts"), [0.0; 2]);
}

#[test]
fn an_evaluator_without_probabilities_is_refused_before_training() {
    let (endpoint, _) = serve(|_, _| (200, saying("Yes")));
    let project = Project::new();
    project.write_rewardable_rows();
    let rewards = json!({"rewards": {"antiHallucination": {"evaluator": consultant(&endpoint)}}});
    project.run(json!([grpo(rewards)])).assert_refused(&["the evaluator mock gives no top_logprobs"]);
}

#[test]
fn a_custom_reward_is_learned_and_a_bad_reply_from_it_moves_nothing() {
    let run = |project: &Project, rewards: fn(&str) -> Value, steps: u32| {
        let (endpoint, seen) = serve(move |_, body| {
            (
                200,
                json!({"rewards": Value::from_iter(body["completions"].as_array().unwrap().iter().map(|text| rewards(text.as_str().unwrap())))}),
            )
        });
        project.write(
            "own.json",
            json!([{"media": "first.mkv", "question": "?", "answer": "-", "metadata": {"level": 3}}]),
        );
        let custom = json!([{"name": "digits", "endpoint": format!("{endpoint}/reward"), "weight": 2, "secretRef": {"name": "key"}}]);
        let settings = json!({"data": [{"uri": "own.json"}], "steps": steps, "rewards": {"custom": custom}});
        (Ran::from(project.manifest(json!([grpo(settings)])).env("REWARD_API_KEY", "hush").output().unwrap()), seen)
    };
    let project = Project::new();
    let (ran, seen) = run(&project, |text| text.chars().filter(char::is_ascii_digit).count().into(), 30);
    let (ran, (key, body)) = (ran.succeeded(), seen.requests.lock().unwrap()[2].clone());
    let digits = ran.series(0, "custom.digits");
    assert!(digits[29] > 2.0 * digits[0] && ran.series(0, "reward")[0] == 2.0 * digits[0], "{digits:?}");
    assert_eq!(
        (&*key, &body["row"]["metadata"], &body["mediaUri"]),
        ("Bearer hush", &json!({"level": 3}), &json!(project.path("first.mkv")))
    );

    let (failed, _) = run(&project, |_| "high".into(), 5);
    assert_eq!(failed.condition("Failed")["reason"], "JudgeUnavailable");
    assert!(failed.log.contains("the reward digits sent no list of 16 numbers"), "{}", failed.log);
    assert_eq!(run(&project, |_| Value::Null, 2).0.succeeded().series(0, "equalRewardGroups"), [1.0; 2]);
}

#[test]
fn later_updates_on_a_batch_are_clipped() {
    let project = Project::new();
    project.write_rewardable_rows();
    let ran = project.run(json!([grpo(json!({"updatesPerBatch": 3, "learningRate": 0.03}))])).succeeded();
    assert!(
        ran.series(0, "clipped").iter().all(|&share| share < 1.0)
            && ran.series(0, "clipped")[0] > 0.0
            && ran.series(0, "kl")[0] > 0.0
    );

    // Both divide one sum: by 20 tokens a reply, or by those that there were.
    let [fixed, counted] =
        [json!({"variant": "drGrpo"}), json!({"variant": "dapo", "scaleRewards": false, "maskTruncated": false})].map(
            |settings| project.run(json!([grpo(with(settings, json!({"steps": 1, "groupSize": 64})))])).succeeded(),
        );
    let (ratio, tokens) =
        (counted.series(0, "gradNorm")[0] / fixed.series(0, "gradNorm")[0], fixed.series(0, "completionTokens")[0]);
    assert!(tokens < 20.0 && (ratio - 20.0 / tokens).abs() < 1e-6, "{ratio} {tokens}");
}
