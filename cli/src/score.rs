use reelproof_benchmarks::{Prediction, Rescored, describe, rescore};
use reelproof_report::{PREDICTIONS_FILE, Scores};
use reelproof_spec::{BenchmarkName, Common, Reason, Reference, Rule, Source};
use reelproof_store::{Access, Secrets};
use reelproof_worker::Rows;
use serde::Serialize;
use serde_json::json;

use crate::ask::as_in_a_manifest;
use crate::output::{Output, table, with_interval};

/// Scores saved predictions: ours, or those in the benchmark's own published form. Opens no media.
#[derive(clap::Args)]
#[command(after_help = "Example:
  reelproof score --benchmark nextqa --annotations val.csv --predictions predictions.jsonl")]
pub struct Score {
    /// Such as mvbench, nextqa or custom.
    #[arg(long, value_parser = as_in_a_manifest::<BenchmarkName>)]
    benchmark: BenchmarkName,
    /// The benchmark's folder, or one of its files.
    #[arg(long)]
    annotations: String,
    /// A file of replies, or an evaluation's output.
    #[arg(long)]
    predictions: String,
    /// Only these categories, with commas between them. "not NAME" leaves one out.
    #[arg(long)]
    subset: Option<String>,
    /// Which of the benchmark's metrics is the score. [default: its first]
    #[arg(long)]
    metric: Option<String>,
    /// What finds the answer in a reply, for the score: parser or official. [default: official for a file in the
    /// benchmark's own form, as its authors would score it; or else parser]
    #[arg(long, value_parser = as_in_a_manifest::<Rule>)]
    rule: Option<Rule>,
    /// Leaves out questions without a reply, which otherwise count as wrong.
    #[arg(long)]
    answered_only: bool,
    /// With -o json, adds every question's marks.
    #[arg(long)]
    questions: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Scored<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    metric: &'static str,
    rule: Rule,
    #[serde(flatten)]
    scores: Scores,
    missing: usize,
    unannotated: usize,
    ignored: usize,
    not_scored: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    questions: Option<&'a [Prediction]>,
}

impl Score {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (access, description) = (Access::new(&Common::default(), Secrets::Environment), describe(self.benchmark));
        let metric = description.metric(self.metric.as_deref())?;
        let found = Rows::find(
            &access,
            &Source { uri: Reference(self.annotations.clone()), ..Source::default() },
            self.benchmark,
            &mut reelproof_spec::Problems::none(),
        )?;
        let place = access.open(&Reference(self.predictions.clone()))?;
        let file = if place.stat()?.is_none() && place.join(PREDICTIONS_FILE).stat()?.is_some() {
            place.join(PREDICTIONS_FILE)
        } else {
            place
        };
        let rows = found.each().collect::<Result<Vec<_>, _>>()?;
        let sets =
            rescore(description, &rows, (&file.uri(), &file.read(None)?), self.subset.as_deref(), self.answered_only)?;

        let scored = sets.iter().filter_map(
            |Rescored { name, is_published, predictions, missing, unannotated, ignored, not_scored }| {
                let rule = self.rule.unwrap_or(if *is_published { Rule::Official } else { Rule::Parser });
                Some(Scored {
                    name: name.as_deref(),
                    metric: metric.name,
                    rule,
                    scores: Scores::new(description, (metric, rule), &Vec::from_iter(predictions))?,
                    missing: *missing,
                    unannotated: *unannotated,
                    ignored: *ignored,
                    not_scored: *not_scored,
                    questions: self.questions.then_some(predictions),
                })
            },
        );
        let scored: Vec<_> = scored.collect();
        let Some((first, others)) = scored.split_first() else {
            return Err(Reason::InvalidSpec
                .because(format!("none of the replies counts for {}; choose another --metric", metric.name))
                .into());
        };
        scored.iter().flat_map(Scored::caveats).for_each(|caveat| tracing::warn!("{caveat}"));
        let mut all = json!(first);
        if !others.is_empty() {
            all["others"] = json!(others);
        }
        output.print(&all, || scored.iter().map(|one| one.describe(self.benchmark)).collect::<Vec<_>>().join("\n\n"))
    }
}

impl Scored<'_> {
    fn caveats(&self) -> Vec<String> {
        let caveats = [
            (self.missing, "questions have no reply, and count as wrong; --answered-only leaves them out"),
            (
                self.unannotated,
                "replies are to questions that the annotations lack, and are marked by the answers saved with them",
            ),
            (self.ignored, "replies are to questions that the annotations lack, and are left out"),
            (self.not_scored, "questions need a judge's verdict, and are not scored"),
        ];
        caveats.into_iter().filter(|&(count, _)| count > 0).map(|(count, words)| format!("{count} {words}")).collect()
    }

    fn describe(&self, benchmark: BenchmarkName) -> String {
        let Scores {
            score, interval, total, correct, unparsed, metrics, categories, parser_score, official_score, ..
        } = &self.scores;
        let name = self.name.map_or_else(|| benchmark.to_string(), String::from);
        let correct = (correct * 100.0).round() / 100.0;
        let mut rows = vec![vec![
            format!("{name} {}", self.metric),
            with_interval(*score, *interval),
            format!("{correct} of {total}, {unparsed} unparsed"),
        ]];
        let rules = [("by the parser", parser_score), ("by the official rule", official_score)];
        let rules = rules
            .into_iter()
            .filter(|_| parser_score != official_score)
            .filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let others =
            metrics.iter().map(|(name, value)| (name.as_str(), value)).filter(|(name, _)| *name != self.metric);
        rows.extend(rules.chain(others).map(|(name, value)| vec![format!("  {name}"), format!("{value:.2}")]));
        rows.extend(
            categories.iter().map(|one| {
                vec![format!("  {}", one.name), with_interval(one.score, one.interval), one.total.to_string()]
            }),
        );
        table(&rows)
    }
}
