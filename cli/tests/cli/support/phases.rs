//! Small phases of each kind, with any further settings.

use serde_json::{Value, json};

/// `base` with the fields of `more`.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn sft(more: Value) -> Value {
    json!({"name": "sft", "sft": with(json!({"data": [{"uri": "rows.json"}], "steps": 3, "learningRate": 0.01}), more)})
}

pub fn grpo(more: Value) -> Value {
    let base = json!({"data": [{"uri": "counts.json"}], "prompt": "plain", "steps": 3, "groupSize": 16, "learningRate": 0.01, "sampling": {"maxNewTokens": 20}});
    json!({"name": "grpo", "grpo": with(base, more)})
}

pub fn orpo(more: Value) -> Value {
    json!({"name": "orpo", "orpo": with(json!({"data": [{"uri": "pairs.json"}], "steps": 3, "learningRate": 0.01}), more)})
}

pub fn curate(name: &str, uri: &str, step: Value) -> Value {
    json!({"name": name, "curate": with(json!({"data": [{"uri": uri}]}), step)})
}

pub fn eval(more: Value) -> Value {
    let base = json!({"benchmarks": [{"name": "custom", "uri": "quiz.json"}], "prompts": ["plain"], "sampling": {"maxNewTokens": 4}});
    json!({"name": "eval", "eval": with(base, more)})
}
