//! Reads what the demo's phases have made.

use anyhow::Context;
use reelproof_crds::RunStatus;
use reelproof_data::{Row, read_rows};
use reelproof_spec::{JobSpec, Metrics, Reference, Work};
use reelproof_store::{Access, Secrets};
use serde_json::Value;

pub struct Phase<'a> {
    pub name: &'a str,
    pub job: &'a JobSpec,
    pub output: Reference,
    pub metrics: &'a Metrics,
}

pub struct Outputs<'a>(Vec<Phase<'a>>);

impl<'a> Outputs<'a> {
    pub fn new(phases: &'a [(String, JobSpec)], status: &'a RunStatus) -> Self {
        let phases = phases.iter().zip(status.phases.iter().map(|phase| &phase.results));
        let phases = phases.map(|((name, job), results)| Phase {
            name,
            job,
            output: Reference(results.output.clone().unwrap_or_default()),
            metrics: &results.metrics,
        });
        Self(phases.collect())
    }

    pub fn named(&self, name: &str) -> anyhow::Result<&Phase<'a>> {
        let found = self.0.iter().find(|phase| phase.name == name);
        found.with_context(|| format!("the manifest no longer has the demo's {name} phase; use `reelproof run` for it"))
    }

    pub fn evaluations(&self) -> impl Iterator<Item = &Phase<'a>> {
        self.0.iter().filter(|phase| matches!(phase.job.work, Work::Eval(_)))
    }
}

impl Phase<'_> {
    /// The rows of an evaluation's first benchmark, each with a reply to it.
    pub fn replies(&self) -> anyhow::Result<Vec<(Row, String)>> {
        let (access, source) = (Access::new(&self.job.common, Secrets::Environment), self.job.work.sources().remove(0));
        let rows = read_rows(&source.uri.0, &access.open(&source.uri)?.read(None)?)?;
        let predictions = access.open(&self.output)?.join("predictions.jsonl").read(None)?;
        let predictions =
            serde_json::Deserializer::from_slice(&predictions).into_iter().collect::<Result<Vec<Value>, _>>()?;
        let pair = |prediction: &Value| {
            let row = rows.iter().find(|row| {
                prediction["benchmark"] == predictions[0]["benchmark"] && prediction["row"] == row.position.row
            })?;
            Some((row.clone(), prediction["output"].as_str()?.to_owned()))
        };
        Ok(predictions.iter().filter_map(pair).collect())
    }
}
