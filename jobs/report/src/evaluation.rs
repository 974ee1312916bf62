//! An evaluation's predictions, with all that they depend on.

use reelproof_benchmarks::{Estimate, Metric, Prediction, Variant, describe};
use reelproof_spec::{BenchmarkName, PromptStyle, Result, Rule, Sampling, Video, to_json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const REPORT_FILE: &str = "report.json";
pub const PREDICTIONS_FILE: &str = "predictions.jsonl";
pub const REPORT_VERSION: u32 = 1;

/// The part of `report.json` that isn't worked out from the predictions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub protocol: Protocol,
    pub benchmarks: Vec<BenchmarkSetup>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub model: String,
    pub model_hash: String,
    pub arithmetic: String,
    pub prompts: Vec<PromptStyle>,
    pub frame_counts: Vec<u32>,
    pub sampling: Sampling,
    pub votes: u32,
    /// Those that the manifest replaced.
    pub templates: Value,
    pub seed: u32,
    pub parser_version: u32,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BenchmarkSetup {
    pub name: BenchmarkName,
    pub label: String,
    pub uri: String,
    /// Of the questions that were asked, and the sizes of their media.
    pub hash: String,
    pub subset: Option<String>,
    pub metric: String,
    pub rule: Rule,
    pub video: Video,
    /// A hash, if a judge has a say.
    pub judge: Option<String>,
    /// Questions that need a judge, where there was none.
    pub not_scored: usize,
    /// Those for which there was no file.
    pub missing_parts: Vec<String>,
}

pub struct Evaluation {
    pub setup: Setup,
    pub predictions: Vec<Prediction>,
}

/// One score: a benchmark's in one variant, or the mean of all benchmarks'.
pub struct Cell<'a> {
    pub name: String,
    /// None for a mean.
    pub benchmark: Option<usize>,
    pub variant: Variant,
    /// Equal for scores that may be compared.
    pub conditions: Value,
    pub estimate: Estimate,
    /// In the order of the benchmark's questions.
    pub predictions: Vec<&'a Prediction>,
}

impl Cell<'_> {
    pub fn conditions_hash(&self) -> String {
        blake3::hash(self.conditions.to_string().as_bytes()).to_hex()[..32].into()
    }
}

impl BenchmarkSetup {
    pub fn metric(&self) -> Result<&'static Metric> {
        describe(self.name).metric(Some(&self.metric))
    }
}

impl Protocol {
    /// The first gives the job's score.
    pub fn variants(&self) -> Vec<Variant> {
        let counts = self.frame_counts.iter().copied().map(Some).chain(self.frame_counts.is_empty().then_some(None));
        counts.flat_map(|frames| self.prompts.iter().map(move |&prompt| Variant { prompt, frames })).collect()
    }

    fn conditions(&self, benchmark: &BenchmarkSetup, Variant { prompt, frames }: Variant) -> Value {
        to_json(&json!({
            "benchmark": benchmark.name,
            "questions": benchmark.hash,
            "metric": benchmark.metric,
            "rule": benchmark.rule,
            "judge": benchmark.judge,
            "video": Video { max_frames: frames.or(benchmark.video.max_frames), ..benchmark.video },
            "prompt": prompt,
            "templates": self.templates,
            "sampling": self.sampling,
            "votes": self.votes,
            "parserVersion": self.parser_version,
        }))
    }
}

impl Evaluation {
    /// Each benchmark's in every variant, and then the means if there are several benchmarks.
    pub fn cells(&self) -> Result<Vec<Cell<'_>>> {
        let (Setup { protocol, benchmarks }, mut cells) = (&self.setup, Vec::new());
        for (index, benchmark) in benchmarks.iter().enumerate() {
            for variant in protocol.variants() {
                let is_own = |one: &&Prediction| one.benchmark == benchmark.label && one.variant == variant;
                let predictions = Vec::from_iter(self.predictions.iter().filter(is_own));
                let unmeasured = || {
                    let problem = format!(
                        "none of its questions counts for {}; choose another metric or subset, or set a judge",
                        benchmark.metric
                    );
                    reelproof_spec::Reason::InvalidSpec.because(problem).at(&benchmark.label)
                };
                cells.push(Cell {
                    name: format!("{}.{variant}", benchmark.label),
                    benchmark: Some(index),
                    variant,
                    conditions: protocol.conditions(benchmark, variant),
                    estimate: benchmark.metric()?.estimate(&predictions, benchmark.rule).ok_or_else(unmeasured)?,
                    predictions,
                });
            }
        }
        for variant in protocol.variants().into_iter().filter(|_| benchmarks.len() > 1) {
            let members = || cells.iter().filter(|cell| cell.variant == variant);
            let estimates = Vec::from_iter(members().enumerate().map(|(index, cell)| cell.estimate.apart(index)));
            let conditions = json!({"benchmarks": Vec::from_iter(members().map(|cell| &cell.conditions))});
            let (name, estimate) = (format!("(mean).{variant}"), Estimate::mean(&estimates).unwrap_or_default());
            cells.push(Cell { name, benchmark: None, variant, conditions, estimate, predictions: Vec::new() });
        }
        Ok(cells)
    }
}

/// The cell that stands for all benchmarks in a variant.
pub fn overall<'a, 'b>(cells: &'a [Cell<'b>], variant: Variant) -> Option<&'a Cell<'b>> {
    cells.iter().rfind(|cell| cell.variant == variant)
}
