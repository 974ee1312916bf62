use std::path::PathBuf;

use anyhow::Context;
use reelproof_crds::{RUN_KIND, Workload};
use reelproof_report::{Cell, Comparison, Evaluation, PAGE_FILE, compare, training_page};
use reelproof_spec::{Common, Reason, Reference};
use reelproof_store::{Access, Place, Secrets};
use reelproof_worker::{read_evaluation, read_lines};
use serde_json::{Value, json};

use crate::kubectl::{Kubectl, text};
use crate::output::{Output, table, with_interval};
use crate::status::parts_of;

const METRICS_FILE: &str = "metrics.jsonl";
const SAMPLES_FILE: &str = "samples.jsonl";

/// Writes the page of a training job or an evaluation. Given several evaluations, prints one table that compares each
/// with the first.
#[derive(clap::Args)]
#[command(after_help = "Example:
  reelproof report reelproof-storage/outputs/KEY")]
pub struct Report {
    /// Jobs' outputs, as folders or s3://BUCKET/PREFIX. Or on a cluster, run://RUN/PHASE, or the NAME of a run, job or
    /// schedule for its latest output; the keys to its storage come from the AWS_* variables.
    #[arg(required = true)]
    results: Vec<String>,
    /// Where the page of a single result goes.
    #[arg(long, default_value = "reelproof-report.html")]
    out: PathBuf,
    #[command(flatten)]
    kubectl: Kubectl,
}

impl Report {
    fn open(&self, result: &str) -> anyhow::Result<Place> {
        let is_name = !result.contains('/') && !std::path::Path::new(result).exists();
        let (common, uri) = match result.strip_prefix("run://").map(|rest| rest.split_once('/').unwrap_or((rest, ""))) {
            Some((run, phase)) => self.on_cluster(&format!("{}/{run}", RUN_KIND.name), phase)?,
            None if is_name => self
                .on_cluster(result, "")
                .with_context(|| format!("{result} is no folder, so it is looked for on the cluster"))?,
            None => (Common::default(), result.into()),
        };
        let place = Access::new(&common, Secrets::Environment).open(&Reference(uri))?;
        Ok(if place.stat()?.is_some() { place.parent() } else { place })
    }

    /// The settings and the output of a phase, or else of the last that has one.
    fn on_cluster(&self, name: &str, phase: &str) -> anyhow::Result<(Common, String)> {
        let resource = self.kubectl.find(name)?;
        let mut parts = parts_of(&resource).into_iter().rev().filter(|part| phase.is_empty() || part.name == phase);
        let missing =
            || Reason::InputNotFound.because(format!("{name} has no such output yet; see `reelproof status {name}`"));
        let (part, output) = parts.find_map(|part| Some((part.name, part.results.output?))).ok_or_else(missing)?;
        let common = match Workload::of(text(&resource["kind"]), &resource["spec"])? {
            Workload::Run(phases) => {
                phases.into_iter().find(|(name, _)| *name == part).map(|(_, job)| job.common).unwrap_or_default()
            }
            Workload::Job(job) => job.common,
        };
        // The manifest's endpoint may have a name that only pods can resolve.
        Ok((if std::env::var_os("AWS_ENDPOINT_URL").is_some() { Common::default() } else { common }, output))
    }

    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let places = self.results.iter().map(|result| self.open(result)).collect::<anyhow::Result<Vec<_>>>()?;
        let page = if let [only] = &places[..] { Some(page_of(only)?) } else { None };
        let written = page.as_ref().map(|(page, _)| std::fs::write(&self.out, page).map(|()| &self.out));
        let written = written
            .transpose()
            .with_context(|| format!("cannot write {}; choose another --out", self.out.display()))?;

        let has_scores = page.is_none_or(|(_, is_evaluation)| is_evaluation);
        let evaluations = places.iter().filter(|_| has_scores).map(read_evaluation).collect::<Result<Vec<_>, _>>()?;
        let cells = evaluations.iter().map(Evaluation::cells).collect::<Result<Vec<_>, _>>()?;
        let result = |(index, (evaluation, own)): (usize, (&Evaluation, &Vec<Cell>))| {
            let score = |cell: &Cell| {
                let against_first = (index > 0).then(|| compare(cell, &cells[0]));
                json!({"name": cell.name, "score": cell.estimate.percent(), "interval": cell.estimate.interval(), "againstFirst": against_first})
            };
            json!({"output": self.results[index], "model": evaluation.setup.protocol.model, "scores": Value::from_iter(own.iter().map(score))})
        };
        let results: Value = evaluations.iter().zip(&cells).enumerate().map(result).collect();
        output.print(&json!({"page": written, "results": results}), || {
            let models = evaluations
                .iter()
                .zip(1..)
                .map(|(evaluation, number)| format!("{number}: {}", evaluation.setup.protocol.model));
            let lines = models.chain(has_scores.then(|| comparison(&cells)));
            lines.chain(written.map(|page| format!("The page is {}", page.display()))).collect::<Vec<_>>().join("\n")
        })
    }
}

/// With whether it is an evaluation's.
fn page_of(output: &Place) -> reelproof_spec::Result<(Vec<u8>, bool)> {
    let has = |name: &str| output.join(name).stat().map(|stamp| stamp.is_some());
    if has(PAGE_FILE)? {
        return Ok((output.join(PAGE_FILE).read(None)?, true));
    }
    if !has(METRICS_FILE)? {
        let remedy = "name the output of a training job or an evaluation, as its status does";
        return Err(Reason::InputNotFound
            .because(format!("{} has neither {METRICS_FILE} nor {PAGE_FILE}; {remedy}", output.uri())));
    }
    let samples = if has(SAMPLES_FILE)? { read_lines(&output.join(SAMPLES_FILE))? } else { Vec::new() };
    Ok((training_page(&output.uri(), &read_lines(&output.join(METRICS_FILE))?, &samples)?.into(), false))
}

/// A row for each score, and a column for each result.
fn comparison(results: &[Vec<Cell>]) -> String {
    let mut rows =
        vec![Vec::from_iter(["SCORE".into()].into_iter().chain((1..=results.len()).map(|number| number.to_string())))];
    for (index, cell) in
        results.iter().enumerate().flat_map(|(index, cells)| cells.iter().map(move |cell| (index, cell)))
    {
        let remark = match compare(cell, &results[0]) {
            _ if index == 0 => String::new(),
            Comparison::Paired { gap, .. } => format!(" {:+.2}, p {:.3}", gap.gap, gap.p),
            Comparison::Unlike { unlike } => format!(" unlike in {}", unlike.join(", ")),
        };
        let row = rows.iter().position(|row| row[0] == cell.name).unwrap_or_else(|| {
            rows.push([vec![cell.name.clone()], vec!["-".into(); results.len()]].concat());
            rows.len() - 1
        });
        rows[row][index + 1] = with_interval(cell.estimate.percent(), cell.estimate.interval()) + &remark;
    }
    table(&rows)
}
