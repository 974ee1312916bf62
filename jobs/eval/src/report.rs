//! `predictions.jsonl`, `report.json` and `report.html`.

use std::path::Path;

use minijinja::value::Serde;
use reelproof_spec::{Eval, Metrics, PromptStyle, Reason, Result, Video, to_json};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Prediction;
use crate::judging::judging;

const VERSION: u32 = 1;
/// Raise this when the same reply would be marked differently.
const PARSER_VERSION: u32 = 1;
const MISSES_SHOWN: usize = 100;

/// What, beside the job's spec, the scores depend on.
pub struct Protocol {
    pub model: String,
    pub model_id: String,
    /// Each benchmark's file and its hash.
    pub data: Vec<(String, String)>,
    pub video: Video,
    /// Those that the manifest replaced.
    pub templates: Value,
    pub seed: u32,
    pub arithmetic: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Score {
    prompt: PromptStyle,
    /// In percent, with unparsed replies counted as wrong.
    score: f64,
    total: usize,
    unparsed: usize,
    truncated: usize,
    well_formed: usize,
    /// For a benchmark with captions.
    #[serde(skip_serializing_if = "Metrics::is_empty")]
    judging: Metrics,
}

fn score(predictions: &[Prediction], benchmark: usize, prompt: PromptStyle) -> Score {
    let own: Vec<_> = predictions.iter().filter(|one| one.benchmark == benchmark && one.prompt == prompt).collect();
    let count = |test: fn(&Prediction) -> bool| own.iter().filter(|one| test(one)).count();
    Score {
        prompt,
        score: 100.0 * own.iter().map(|one| one.score).sum::<f64>() / own.len() as f64,
        total: own.len(),
        unparsed: count(|one| one.prediction.is_none()),
        truncated: count(|one| one.truncated),
        well_formed: count(|one| one.well_formed),
        judging: judging(&own),
    }
}

/// Returns the job's metrics.
pub fn write_report(folder: &Path, spec: &Eval, protocol: &Protocol, predictions: &[Prediction]) -> Result<Metrics> {
    let by_prompt = |benchmark| spec.prompts.iter().map(|&prompt| score(predictions, benchmark, prompt)).collect();
    let scores: Vec<Vec<Score>> = (0..spec.benchmarks.len()).map(by_prompt).collect();
    let mean = |prompt: usize| scores.iter().map(|scores| scores[prompt].score).sum::<f64>() / scores.len() as f64;
    let first = |count: fn(&Score) -> usize| scores.iter().map(|scores| count(&scores[0])).sum::<usize>() as f64;
    let mut metrics: Metrics = spec
        .prompts
        .iter()
        .enumerate()
        .map(|(index, prompt)| (format!("{}Score", prompt.name()), mean(index)))
        .collect();
    let headline =
        [("score", mean(0)), ("total", first(|score| score.total)), ("unparsed", first(|score| score.unparsed))];
    metrics.extend(headline.map(|(name, value)| (name.to_owned(), value)));
    for name in scores.iter().flat_map(|scores| scores[0].judging.keys()) {
        let values: Vec<_> = scores.iter().filter_map(|scores| scores[0].judging.get(name)).collect();
        metrics.insert(name.clone(), values.iter().copied().sum::<f64>() / values.len() as f64);
    }

    let benchmarks = spec.benchmarks.iter().zip(&protocol.data).zip(&scores);
    let benchmarks = benchmarks.map(|((benchmark, (uri, hash)), scores)| json!({"name": benchmark.name, "uri": uri, "hash": hash, "scores": scores}));
    let mut sampling = spec.sampling.clone();
    sampling.temperature.get_or_insert(0.0);
    let report = json!({
        "version": VERSION,
        "score": mean(0),
        "benchmarks": benchmarks.collect::<Value>(),
        "protocol": {
            "model": protocol.model,
            "modelHash": protocol.model_id,
            "video": to_json(&protocol.video),
            "sampling": sampling,
            "prompts": spec.prompts,
            "templates": protocol.templates,
            "seed": protocol.seed,
            "arithmetic": protocol.arithmetic,
            "parserVersion": PARSER_VERSION,
        },
    });
    std::fs::write(folder.join("report.json"), format!("{report:#}\n"))?;
    std::fs::write(
        folder.join("predictions.jsonl"),
        predictions.iter().map(|one| format!("{}\n", json!(one))).collect::<String>(),
    )?;

    let misses: Vec<_> = predictions.iter().filter(|one| one.score < 1.0).collect();
    let context = json!({"report": report, "misses": misses[..misses.len().min(MISSES_SHOWN)], "missed": misses.len()});
    // The name's ending turns escaping on.
    let page =
        minijinja::Environment::new().render_named_str("report.html", include_str!("report.html"), Serde(&context));
    std::fs::write(folder.join("report.html"), page.map_err(|error| Reason::WorkerCrashed.because(error))?)?;
    Ok(metrics)
}
