//! ORPO, and the evaluation of the judge that it trains.

use serde_json::{Value, json};

use crate::support::{Project, orpo, with};

fn judging(name: &str, uri: &str, prompts: Value) -> Value {
    let eval =
        json!({"benchmarks": [{"name": "custom", "uri": uri}], "prompts": prompts, "sampling": {"maxNewTokens": 48}});
    json!({"name": name, "model": "phase://orpo", "eval": eval})
}

#[test]
fn direct_and_reasoning_pairs_train_one_judge_whose_measures_add_up() {
    let project = Project::new();
    let row = |caption: &str, answer: &str| json!({"media": "first.mkv", "caption": caption, "answer": answer});
    let (reasoned, [yes, no]) =
        (json!({"reasoning": "x", "rejectedReasoning": "y"}), [row("a", "Yes"), row("b", "No")]);
    let with_reasons =
        |row: &Value, rejected: &str| with(with(row.clone(), reasoned.clone()), json!({"rejected": rejected}));
    project.write("pairs.json", json!([yes, no, with_reasons(&yes, "No"), with_reasons(&no, "Yes")]));
    // It has learned that "a" is true and "b" false, so it gets both of one pair, and one of each of the others.
    let pair = |positive, negative| json!({"media": "first.mkv", "positive": positive, "negative": negative});
    project.write("test.json", json!([pair("a", "b"), pair("a", "a"), pair("a", "a"), pair("b", "b")]));
    let short = json!({"templates": {"captionDirect": "?{{ caption }}", "captionCot": "!{{ caption }}"}});
    let training = orpo(json!({"steps": 200, "learningRate": 3e-3, "tuning": {"full": {}}}));
    let ran = project
        .run(json!([
            with(training, short.clone()),
            with(judging("eval", "test.json", json!(["direct", "cot"])), short)
        ]))
        .succeeded();

    let last = |name: &str| *ran.series(0, name).last().unwrap();
    assert!(last("pairAccuracy") == 1.0 && last("margin") > ran.series(0, "margin")[0] + 0.5, "{}", last("margin"));
    for (index, prompt) in ["direct", "cot"].into_iter().enumerate() {
        let mut measures = ran.report(1)["benchmarks"][0]["scores"][index]["metrics"].take();
        let margin = measures["rewardMargin"].take().as_f64().unwrap();
        let expected = json!({"accuracy": 62.5, "trueAccuracy": 75.0, "falseAccuracy": 50.0, "bias": 25.0, "pairedAccuracy": 25.0, "rewardMargin": null});
        assert!(measures == expected && (20.0..=25.0).contains(&margin), "{prompt}: {measures} {margin}");
    }
    assert_eq!(ran.phase(1)["metrics"]["pairedAccuracy"], 25.0);
    assert_eq!(ran.lines(1, "predictions.jsonl")[1]["output"], "<think>x</think>\n<answer>Yes</answer>");
    assert!(ran.text(1, "report.html").contains("pairedAccuracy <b>25.0</b>"));
}

#[test]
fn a_row_without_a_worse_reply_is_refused() {
    Project::new()
        .run(json!([orpo(json!({"data": [{"uri": "rows.json"}]}))]))
        .assert_refused(&["rows.json line 2", "no `rejected`"]);
}
