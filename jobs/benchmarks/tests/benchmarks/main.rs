//! Every record here is made up, in its benchmark's published form, and every expected value worked by hand.

mod estimates;
mod readers;
mod rules;

use std::collections::BTreeMap;

use reelproof_benchmarks::{Description, Prediction, Reply, Variant, describe};
use reelproof_data::Row;
use reelproof_spec::{PromptStyle, Result, Rule};
use serde_json::{Value, json};

struct Benchmark {
    description: &'static Description,
    rows: Vec<Row>,
}

fn try_read(name: &str, files: &[(&str, Vec<u8>)]) -> Result<Benchmark> {
    let description = describe(serde_json::from_value(json!(name)).unwrap());
    let list = |folder: &str| {
        Ok(files.iter().filter_map(|(path, _)| Some(path.strip_prefix(folder)?.split('/').next()?.into())).collect())
    };
    let mut open = |path: &str| Ok((path.into(), files.iter().find(|(name, _)| *name == path).unwrap().1.clone()));
    let entries = description.read(&description.locate(&list)?, &mut open)?;
    Ok(Benchmark { description, rows: entries.into_iter().flatten().map(|entry| entry.row).collect() })
}

fn file(path: &str, content: Value) -> (&str, Vec<u8>) {
    (path, content.as_str().map_or_else(|| content.to_string(), String::from).into())
}

fn read(name: &str, files: &[(&str, Vec<u8>)]) -> Benchmark {
    try_read(name, files).unwrap()
}

impl Benchmark {
    fn mark(&self, replies: &[&str]) -> Vec<Prediction> {
        assert_eq!(replies.len(), self.rows.len());
        let variant = Variant { prompt: PromptStyle::Direct, frames: None };
        self.rows
            .iter()
            .zip(replies)
            .map(|(row, reply)| self.description.predict("b", variant, row, Reply::from(reply.to_string())))
            .collect()
    }

    /// To one decimal.
    fn metrics(&self, replies: &[&str], rule: Rule) -> Value {
        let predictions = self.mark(replies);
        let value = |metric: &reelproof_benchmarks::Metric| {
            Some((metric.name, (metric.percent(&Vec::from_iter(&predictions), rule)? * 10.0).round() / 10.0))
        };
        json!(BTreeMap::from_iter(self.description.metrics.iter().filter_map(value)))
    }

    /// One reply to the first question, by the parser and by the official rule.
    fn both(&self, reply: &str) -> (f64, f64) {
        let one = self.mark(&vec![reply; self.rows.len()]).remove(0);
        (one.score, one.official.unwrap())
    }

    fn fields(&self, index: usize, names: &[&str]) -> Value {
        names.iter().map(|&name| json!(self.rows[index])[name].clone()).collect()
    }
}
