//! A line of `predictions.jsonl`.

use std::ops::Not;

use reelproof_data::{Position, Problem, Row};
use reelproof_spec::{PromptStyle, Rule};
use serde::{Deserialize, Serialize};

/// One way of putting a benchmark to a model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub prompt: PromptStyle,
    /// In a sweep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames: Option<u32>,
}

impl std::fmt::Display for Variant {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.prompt.name())?;
        self.frames.map_or(Ok(()), |frames| write!(formatter, ".{frames}frames"))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// With votes, the first that gave the winning answer.
    pub output: String,
    pub truncated: bool,
    /// Each vote's answer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub votes: Vec<Option<String>>,
    /// For a caption: P(Yes) / (P(Yes) + P(No)), where the reply gives its verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub support: Option<f64>,
    /// A judge's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<bool>,
    /// Why there is no reply, or no verdict on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
}

impl From<String> for Reply {
    fn from(output: String) -> Self {
        Self { output, ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    /// Its label.
    pub benchmark: String,
    #[serde(flatten)]
    pub variant: Variant,
    pub id: String,
    #[serde(flatten)]
    pub position: Position,
    pub media: Option<String>,
    #[serde(rename = "type")]
    pub problem: Problem,
    pub question: String,
    pub options: Vec<String>,
    pub answer: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair: Option<String>,
    #[serde(flatten)]
    pub reply: Reply,
    /// The answer found in the output, if it is clear.
    pub prediction: Option<String>,
    /// From 0 to 1.
    pub score: f64,
    /// The same by the benchmark's own rule, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub official: Option<f64>,
    /// For a grounded choice: IoU, and intersection over the predicted span.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<[f64; 2]>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub judged: bool,
    pub well_formed: bool,
}

/// Those of a published benchmark's row, or else a data file's one.
pub fn categories_of(row: &Row) -> Vec<String> {
    match &row.notes.category {
        Some(category) if row.notes.categories.is_empty() => vec![format!("category: {category}")],
        _ => row.notes.categories.clone(),
    }
}

pub(crate) fn part_of(categories: &[String]) -> &str {
    categories.first().and_then(|category| category.split_once(": ")).map_or("", |(_, part)| part)
}

impl Prediction {
    pub fn value(&self, rule: Rule) -> f64 {
        self.official.filter(|_| rule == Rule::Official).unwrap_or(self.score)
    }

    pub(crate) fn part(&self) -> &str {
        part_of(&self.categories)
    }

    /// Equal for questions whose results hang together: those about one video.
    pub(crate) fn cluster(&self) -> String {
        self.media.clone().unwrap_or_else(|| format!("/{} {}", self.id, self.question))
    }
}
