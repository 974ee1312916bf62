//! What sets one benchmark apart from the others.

use std::collections::HashMap;

use reelproof_data::{Checked, Found, Problem, Row};
use reelproof_spec::{Reason, Result, excerpt};
use serde_json::Value;

use crate::marking::Measure;
use crate::metrics::ACCURACY;
use crate::{Entry, Metric};

pub struct Description {
    /// The names of its files, where each holds one part.
    pub(crate) parts: &'static [&'static str],
    /// Where copies keep the annotation files. `{}` is a part's name, `{^}` the same with a capital,
    /// `*` any text, and `|` joins two places.
    pub(crate) layouts: &'static [&'static str],
    /// Files that add to the annotations, beside them. `{}` is the annotation file's stem.
    pub(crate) companions: &'static [&'static str],
    /// Where copies keep the media, apart from the top.
    pub media_folders: &'static [&'static str],
    /// Of media that is a folder of frames.
    pub frame_rate: Option<f64>,
    pub(crate) read: fn(&mut Found, &Context) -> Checked<Vec<Entry>>,
    pub(crate) measure: fn(&Row) -> Measure,
    /// Marks a reply as the authors' own script does, where that differs from the parser. None for no match.
    pub(crate) official: Option<fn(&Row, &str) -> Option<f64>>,
    /// Whether the authors give a judge the replies that their rule doesn't match.
    pub(crate) judges_unmatched: bool,
    /// The first is the default score.
    pub metrics: &'static [Metric],
    /// What the authors measure and we don't.
    pub left_out: &'static [&'static str],
}

/// What a reader knows beside its record.
pub(crate) struct Context<'a> {
    /// The file's part, or else its stem.
    pub part: &'a str,
    /// For each of the description's, its records by key.
    pub companions: &'a [HashMap<String, Value>],
}

pub(crate) const DEFAULTS: Description = Description {
    parts: &[],
    layouts: &[],
    companions: &[],
    media_folders: &["videos", "video"],
    frame_rate: None,
    read: |_, _| Err("the row has no `question` or `problem`; add one".into()),
    measure: |row| {
        if matches!(row.problem, Problem::FreeForm | Problem::Description) { Measure::Judge } else { Measure::Parser }
    },
    official: None,
    judges_unmatched: false,
    metrics: &[ACCURACY],
    left_out: &[],
};

impl Description {
    /// By default the first.
    pub fn metric(&self, name: Option<&str>) -> Result<&Metric> {
        let choices = || self.metrics.iter().filter(|metric| metric.is_a_score());
        choices().find(|metric| name.is_none_or(|name| name == metric.name)).ok_or_else(|| {
            let names = Vec::from_iter(choices().map(|metric| metric.name)).join(" or ");
            Reason::InvalidSpec
                .because(format!("the metric {} is unknown; use {names}", excerpt(name.unwrap_or_default())))
        })
    }
}
