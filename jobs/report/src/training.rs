//! A training job's page.

use std::collections::BTreeSet;

use reelproof_spec::Result;
use serde_json::{Value, json};

use crate::chart::{Chart, Point};
use crate::page::render;

/// Any other metric, such as a reward's term, follows these.
const FIRST: [&str; 4] = ["loss", "reward", "kl", "completionTokens"];
const STEPS_WITH_SAMPLES: usize = 10;

/// From the lines of `metrics.jsonl` and `samples.jsonl`.
pub fn training_page(output: &str, steps: &[Value], samples: &[Value]) -> Result<String> {
    let names_in =
        |object: &Value| Vec::from_iter(object.as_object().into_iter().flatten().map(|(name, _)| name.clone()));
    let terms = BTreeSet::from_iter(samples.iter().flat_map(|sample| names_in(&sample["rewards"])));
    let mut names = Vec::from_iter(BTreeSet::from_iter(steps.iter().flat_map(names_in).filter(|name| name != "step")));
    names.sort_by_key(|name| {
        FIRST.iter().position(|first| first == name).unwrap_or(FIRST.len() + usize::from(!terms.contains(name)))
    });
    let chart = |name: &String| {
        let point = |step: &Value| Some(Point { x: step["step"].as_f64()?, y: step[name].as_f64()?, interval: None });
        let title = if terms.contains(name) { format!("reward: {name}") } else { name.clone() };
        Chart::new(&title, vec![(name.clone(), steps.iter().filter_map(point).collect())], |step| step.to_string())
    };
    let by_step: Vec<_> = samples.chunk_by(|a, b| a["step"] == b["step"]).collect();
    let shown = by_step.iter().rev().step_by(by_step.len().div_ceil(STEPS_WITH_SAMPLES).max(1));
    let charts: Vec<_> = names.iter().filter_map(chart).collect();
    render(
        include_str!("pages/training.html"),
        &json!({"output": output, "steps": steps.len(), "charts": charts, "samples": Vec::from_iter(shown)}),
    )
}
