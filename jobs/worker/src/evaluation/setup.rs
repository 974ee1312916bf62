//! What a report says of how its scores came about.

use reelproof_benchmarks::{PARSER_VERSION, Reply, describe};
use reelproof_eval::Exam;
use reelproof_feed::Example;
use reelproof_report::{BenchmarkSetup, Beside, Comparison, Evaluation, Night, Protocol, Report, Setup, compare};
use reelproof_spec::{Benchmark, Eval, JobSpec, Reason, Result, excerpt};
use reelproof_store::digest;
use serde_json::json;

use crate::ModelPin;
use crate::pins::Pins;

pub fn setup(job: &JobSpec, spec: &Eval, pins: &Pins, examples: &[Example], arithmetic: &str) -> Result<Setup> {
    let recipe = pins.recipe(job);
    let benchmark =
        |(index, (Benchmark { name, video, subset, metric, rule, .. }, label)): (usize, (&Benchmark, String))| {
            let (description, pin) = (describe(*name), &pins.data[index]);
            let own = || examples.iter().filter(|example| example.entry == index);
            let asked = |Example { row, media, .. }: &Example| {
                let mut row = row.clone();
                row.notes.root = None;
                json!([row, media.as_ref().map(|media| media.files.size())])
            };
            let judge = recipe["consultants"]["judge"]["model"]
                .as_str()
                .filter(|_| own().any(|example| description.may_be_judged(&example.row)));
            Ok(BenchmarkSetup {
                name: *name,
                uri: pin.files.uri.0.clone(),
                hash: digest(json!(Vec::from_iter(own().map(asked))).to_string()),
                subset: subset.clone(),
                metric: description.metric(metric.as_deref()).map_err(|failure| failure.at(&label))?.name.into(),
                rule: *rule,
                video: video.clone().unwrap_or_default().or(&job.common.video()),
                judge: judge.map(String::from),
                not_scored: pin.not_scored,
                missing_parts: pin
                    .files
                    .located
                    .as_ref()
                    .map(|(_, located)| located.missing_parts.clone())
                    .unwrap_or_default(),
                label,
            })
        };
    let served = spec.server.as_ref().map(|server| format!("{}, on a server", server.name));
    let protocol = Protocol {
        model: served.or(pins.model.as_ref().map(|pin| pin.uri().0.clone())).unwrap_or_default(),
        model_hash: pins
            .model
            .as_ref()
            .map_or_else(|| digest(recipe["work"]["eval"]["server"].to_string()), ModelPin::id),
        arithmetic: arithmetic.into(),
        prompts: spec.prompts.clone(),
        frame_counts: spec.frame_counts.clone(),
        sampling: spec.sampling(),
        votes: spec.votes,
        templates: recipe["templates"].clone(),
        seed: job.common.seed(),
        parser_version: PARSER_VERSION,
    };
    Ok(Setup {
        protocol,
        benchmarks: spec.benchmarks.iter().zip(spec.labels()).enumerate().map(benchmark).collect::<Result<_>>()?,
    })
}

/// Reports on empty replies, which shows whether the metrics that the spec names will exist, and whether an `earlier`
/// report can be compared with. None for another kind of job.
pub fn rehearse(
    job: &JobSpec,
    pins: &Pins,
    examples: &[Example],
    earlier: Option<&Evaluation>,
) -> Result<Option<Evaluation>> {
    let Some(spec) = job.work.eval() else { return Ok(None) };
    let exam = Exam::new(spec, &job.common, examples);
    let blank = |caption: bool| Reply { support: caption.then_some(0.5), ..Reply::default() };
    let replies =
        exam.questions.iter().map(|question| blank(question.example.row.problem == reelproof_data::Problem::Caption));
    let evaluation = Evaluation { setup: setup(job, spec, pins, examples, "")?, predictions: exam.mark(replies) };
    let baseline = spec.baseline.as_ref().map(|_| ("", earlier.unwrap_or(&evaluation)));
    let beside =
        Beside { baseline, trend: spec.series.iter().map(|_| Night::default()).collect(), ..Beside::default() };
    let report = Report::new(&evaluation, &beside)?;

    if let Some(earlier) = earlier.filter(|_| report.baseline.as_ref().is_some_and(|baseline| baseline.compared == 0))
        && let Comparison::Unlike { unlike } = compare(&report.cells[0], &earlier.cells()?)
    {
        let problem = format!("none of its scores has this job's protocol, which differs in {}", unlike.join(", "));
        return Err(Reason::InvalidSpec
            .because(format!("baseline.report: {problem}; use the same settings, or baseline.model")));
    }
    let metrics = report.metrics();
    let named = spec
        .thresholds
        .iter()
        .map(|threshold| &threshold.metric)
        .chain(spec.promote.iter().map(|promote| &promote.metric));
    if let Some(unknown) = named.into_iter().find(|&name| !metrics.contains_key(name)) {
        let known = Vec::from_iter(metrics.keys().map(String::as_str)).join(", ");
        return Err(Reason::InvalidSpec
            .because(format!("this evaluation has no metric {}; use one of {known}", excerpt(unknown))));
    }
    if spec.webhook.is_some() && spec.series.is_none() {
        return Err(
            Reason::InvalidSpec.because("webhook: only a series can regress; set series, or use an EvalSchedule")
        );
    }
    for BenchmarkSetup { label, not_scored, missing_parts, .. } in &evaluation.setup.benchmarks {
        if !missing_parts.is_empty() {
            tracing::warn!("{label} is incomplete: it has no file for {}", missing_parts.join(", "));
        }
        if *not_scored > 0 {
            tracing::warn!("{label}: {not_scored} questions need a judge, and won't be scored");
        }
    }
    drop(report);
    Ok(Some(evaluation))
}
