use std::path::PathBuf;

use anyhow::Context;
use reelproof_report::{Cell, Comparison, Evaluation, PAGE_FILE, compare, training_page};
use reelproof_spec::{Common, Reason, Reference};
use reelproof_store::{Access, Place, Secrets};
use reelproof_worker::{read_evaluation, read_lines};
use serde_json::{Value, json};

use crate::output::{Output, table, with_interval};

const METRICS_FILE: &str = "metrics.jsonl";
const SAMPLES_FILE: &str = "samples.jsonl";

/// Writes the page of a training job or an evaluation. Given several evaluations, prints one table that compares each
/// with the first.
#[derive(clap::Args)]
pub struct Report {
    /// Jobs' outputs, as their status names them: folders or s3://BUCKET/PREFIX.
    #[arg(required = true)]
    results: Vec<String>,
    /// Where the page of a single result goes.
    #[arg(long, default_value = "reelproof-report.html")]
    out: PathBuf,
}

impl Report {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let access = Access::new(&Common::default(), Secrets::Environment);
        let open = |result: &String| {
            let place = access.open(&Reference(result.clone()))?;
            Ok(if place.stat()?.is_some() { place.parent() } else { place })
        };
        let places = self.results.iter().map(open).collect::<reelproof_spec::Result<Vec<_>>>()?;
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
