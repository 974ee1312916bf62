//! Holds an evaluation's scores against its baseline, its series and its thresholds.

use std::collections::BTreeMap;

use reelproof_consult::Remote;
use reelproof_report::{Beside, Evaluation, Night, check_against_best, missed_thresholds};
use reelproof_spec::{Connection, Eval, Outcome, Reason, Reference, Result, Summary, Webhook};
use reelproof_store::digest;
use serde_json::json;

use super::{baseline_job, output, promotion, read_evaluation, series};
use crate::data::Data;
use crate::pins::{BaselinePin, Pins};
use crate::stages::Stage;

fn output_of(summary: &Summary) -> String {
    if let Outcome::Finished { output } = &summary.outcome { output.clone() } else { String::new() }
}

fn read(stage: &Stage, output: &str) -> Result<Evaluation> {
    read_evaluation(&stage.access.open(&Reference::from(output))?)
}

/// None until the model's replies, and any baseline model's, are stored.
pub fn conclude(stage: &Stage, pins: &Pins) -> Result<Option<Summary>> {
    let (Some(spec), Some(alone)) = (stage.spec.work.eval(), stage.finished_output(&pins.key(stage.spec))?) else {
        return Ok(None);
    };
    let baseline = match (baseline_job(stage.spec, pins), &pins.baseline) {
        (Some((spec, pins)), _) => match stage.finished_output(&pins.key(&spec))? {
            None => return Ok(None),
            Some(summary) => Some(output_of(&summary)),
        },
        (None, Some(BaselinePin::Report(report))) => Some(report.0.clone()),
        (None, _) => None,
    };
    let mut summary = match baseline.is_some() || spec.series.is_some() {
        true => compare(stage, spec, pins, &output_of(&alone), baseline.as_deref())?,
        false => alone,
    };
    let (output, metrics) = (output_of(&summary), summary.report.clone().unwrap_or_default().metrics);
    let missed = missed_thresholds(&spec.thresholds, &metrics);
    if !missed.is_empty() {
        let failure = Reason::ThresholdMissed
            .because(format!("{}; see the output's report.html, or change thresholds", missed.join(", and ")));
        summary.outcome = Outcome::Rejected { output, failure };
    } else if let Some((promote, model)) = spec.promote.as_ref().zip(pins.model.as_ref()) {
        let is_best = promotion::promote(stage, promote, model, (&output, &read(stage, &output)?), &metrics)?;
        summary.report.iter_mut().for_each(|report| report.metrics.extend([("promoted".into(), is_best.into())]));
    }
    Ok(Some(summary))
}

fn compare(stage: &Stage, spec: &Eval, pins: &Pins, alone: &str, baseline: Option<&str>) -> Result<Summary> {
    let theirs = baseline.map(|output| read(stage, output)).transpose()?;
    // A report that a user names may be replaced under the same name.
    let content = theirs.as_ref().map(|theirs| json!([theirs.setup, theirs.predictions]));
    let (key, place) = (pins.key(stage.spec), spec.series.as_ref().map(|name| series::place(stage, name)));
    let (inputs_key, entries) =
        (digest(json!([key, content]).to_string()), place.as_ref().map(series::read).transpose()?.unwrap_or_default());
    if let Some(last) = entries.last().filter(|last| last.inputs_key == inputs_key)
        && let Some(summary) = stage.finished_output(&last.output_key)?
    {
        return Ok(summary);
    }
    let earlier: Vec<Night> = entries.into_iter().map(|entry| entry.night).collect();
    let output_key = digest(json!([inputs_key, spec.series, earlier]).to_string());

    let evaluation = read(stage, alone)?;
    let time = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let night = Night { time, model: evaluation.setup.protocol.model.clone(), key, ..Night::default() }
        .with_scores(&evaluation.cells()?);
    let mut summary = match stage.finished_output(&output_key)? {
        Some(summary) => summary,
        None => {
            let trend =
                if place.is_some() { [&earlier[..], std::slice::from_ref(&night)].concat() } else { Vec::new() };
            let beside = Beside { baseline: baseline.zip(theirs.as_ref()), trend, ..Beside::default() };
            publish(stage, pins, &output_key, &evaluation, &earlier, beside)?
        }
    };
    if let Some(place) = place {
        // Before the entry, so that a crash between the two repeats the call and never loses it.
        spec.webhook.iter().for_each(|webhook| call(stage, webhook, &mut summary));
        series::append(
            &place,
            &series::Entry { night: Night { output: output_of(&summary), ..night }, output_key, inputs_key },
        )?;
    }
    Ok(summary)
}

fn publish(
    stage: &Stage,
    pins: &Pins,
    key: &str,
    evaluation: &Evaluation,
    earlier: &[Night],
    beside: Beside,
) -> Result<Summary> {
    let mut best = BTreeMap::<String, Option<Evaluation>>::new();
    let mut estimates = BTreeMap::new();
    let checks = check_against_best(&evaluation.cells()?, earlier, |night, cell| {
        if !best.contains_key(&night.output) {
            let found = match read(stage, &night.output) {
                Err(failure) if failure.reason == Reason::InputNotFound => {
                    tracing::warn!("the result of {} is no longer compared with: {failure}", night.time);
                    None
                }
                other => Some(other?),
            };
            for cell in found.as_ref().map(Evaluation::cells).transpose()?.unwrap_or_default() {
                estimates.insert((night.output.clone(), cell.conditions_hash()), cell.estimate);
            }
            best.insert(night.output.clone(), found);
        }
        Ok(estimates.get(&(night.output.clone(), cell.conditions_hash())).cloned())
    })?;
    let best = best.iter().filter_map(|(output, found)| Some((output.as_str(), found.as_ref()?))).collect();
    let data = Data::read(&stage.access, stage.spec, &pins.data)?;
    let examples = data.examples.in_memory()?;
    output::publish(stage, key, evaluation, &Beside { checks, best, ..beside }, examples)
}

pub fn webhook_url(stage: &Stage, Webhook { url, secret_ref }: &Webhook) -> Result<String> {
    match secret_ref {
        Some(secret) => stage.access.secrets.require(secret, "WEBHOOK_URL"),
        None => Ok(url.clone().map(|url| url.0).unwrap_or_default()),
    }
}

/// A webhook that fails must not cost the result, so the regression's own message says so.
fn call(stage: &Stage, webhook: &Webhook, summary: &mut Summary) {
    let (output, series) =
        (output_of(summary), stage.spec.work.eval().and_then(|eval| eval.series.clone()).unwrap_or_default());
    let Some(reelproof_spec::Report { regression: Some(regression), metrics, model, .. }) = &mut summary.report else {
        return;
    };
    let text = format!("{series} regressed: {regression}, in {output}");
    let body = json!({"text": text, "series": series, "model": model, "output": output, "metrics": metrics});
    let remote = |url| Remote::new("the webhook".into(), url, &Connection::default(), &stage.access.secrets, "");
    if let Err(failure) = webhook_url(stage, webhook).and_then(|url| remote(url)?.tell(&body)) {
        *regression += &format!("; {failure}");
    }
}
