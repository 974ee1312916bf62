//! Measures the demo's outputs against the clips' known facts.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Context;
use reelproof_crds::RunStatus;
use reelproof_data::{Row, read_rows};
use reelproof_feed::{ModelJudge, precision};
use reelproof_model::Ops;
use reelproof_scoring::{Judge, Reply, Verdict, mark, reasoning_of, score_group};
use reelproof_spec::{JobSpec, PromptStyle, Reference, Rewards, Work};
use reelproof_store::{Access, Secrets};
use reelproof_worker::ModelPin;
use serde::Serialize;
use serde_json::Value;

use super::task::names_the_answer;
use crate::output::table;
use crate::progress::Bar;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    evaluations: Vec<Evaluation>,
    /// In percent, on cases that the judge was not taught, half of them true.
    stock_judge_agreement: f64,
    tuned_judge_agreement: f64,
    judge_cases: usize,
    /// The evaluations' replies that the tuned judge was asked about, and on how many it was right.
    replies_judged: usize,
    replies_judged_rightly: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Evaluation {
    phase: String,
    questions: usize,
    /// In percent. The answer may be a sentence, so that an untrained model isn't marked down for its style.
    accuracy: f64,
    cites_evidence: f64,
    /// GRPO's own reward, judge included.
    reward: f64,
}

/// Many replies are alike, and each is judged once.
struct Remembering(ModelJudge, std::sync::Mutex<std::collections::HashMap<String, Verdict>>);

impl Judge for Remembering {
    fn verdicts(&self, prompts: &[String]) -> reelproof_spec::Result<Vec<Verdict>> {
        let mut known = self.1.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let new =
            Vec::from_iter(BTreeSet::from_iter(prompts.iter().filter(|prompt| !known.contains_key(*prompt)).cloned()));
        let verdicts = self.0.verdicts(&new)?;
        known.extend(new.into_iter().zip(verdicts));
        Ok(prompts.iter().map(|prompt| known[prompt].clone()).collect())
    }
}

fn load_judge(job: &JobSpec, model: &Reference) -> anyhow::Result<Remembering> {
    let access = Access::new(&job.common, Secrets::Environment);
    let (pin, ops) = (ModelPin::resolve(&access, model)?, Ops::tuned_cpu(precision(job.common.precision)));
    Ok(Remembering(ModelJudge(pin.load(&pin.fetch(&access)?, ops)?), Default::default()))
}

fn agreement(judge: &dyn Judge, cases: &[Row]) -> anyhow::Result<f64> {
    let verdicts = judge.verdicts(&cases.iter().map(|case| case.question.clone()).collect::<Vec<_>>())?;
    let right = cases.iter().zip(verdicts).filter(|(case, verdict)| *verdict == Ok(case.answer == "1")).count();
    Ok(100.0 * right as f64 / cases.len() as f64)
}

impl Findings {
    pub fn gather(phases: &[(String, JobSpec)], status: &RunStatus, judge_cases: &[Row]) -> anyhow::Result<Self> {
        const EDITED: &str = "the manifest no longer has the demo's judge and grpo phases; use `reelproof run` for it";
        let _bar = Bar::new("measuring");
        let outputs = status.phases.iter().map(|phase| Reference(phase.results.output.clone().unwrap_or_default()));
        let phases: Vec<_> =
            phases.iter().zip(outputs).map(|((name, job), output)| (name.as_str(), job, output)).collect();
        let named = |wanted: &str| phases.iter().find(|(name, ..)| *name == wanted).context(EDITED);
        let ((_, teaching, taught), Work::Grpo(grpo)) = (named("judge")?, &named("grpo")?.1.work) else {
            anyhow::bail!(EDITED)
        };

        let stock_judge_agreement =
            agreement(&load_judge(teaching, teaching.common.model.as_ref().context(EDITED)?)?, judge_cases)?;
        let judge = load_judge(teaching, taught)?;
        let mut findings = Self {
            evaluations: Vec::new(),
            stock_judge_agreement,
            tuned_judge_agreement: agreement(&judge, judge_cases)?,
            judge_cases: judge_cases.len(),
            replies_judged: 0,
            replies_judged_rightly: 0,
        };
        for (name, job, output) in phases.iter().filter(|(_, job, _)| matches!(job.work, Work::Eval(_))) {
            findings.add(name, &replies(job, output)?, &grpo.rewards, &judge)?;
        }
        Ok(findings)
    }

    fn add(
        &mut self,
        phase: &str,
        replies: &[(Row, String)],
        rewards: &Rewards,
        judge: &dyn Judge,
    ) -> anyhow::Result<()> {
        let (mut right, mut citing, mut reward) = (0.0, 0.0, 0.0);
        for (row, text) in replies {
            let cites = names_the_answer(row, &reasoning_of(text));
            // The demo has no length reward, so the token count plays no part.
            let terms =
                score_group(row, PromptStyle::Plain, &[Reply { text: text.clone(), tokens: 0 }], rewards, Some(judge))?
                    .remove(0);
            right += f64::from(mark(row, text, false).answer.is_some_and(|answer| names_the_answer(row, &answer)));
            citing += f64::from(cites);
            reward += terms.total;
            self.replies_judged += usize::from(terms.verdict.is_some());
            self.replies_judged_rightly += usize::from(terms.verdict == Some(Ok(cites)));
        }
        let count = replies.len() as f64;
        let (accuracy, cites_evidence) = (100.0 * right / count, 100.0 * citing / count);
        self.evaluations.push(Evaluation {
            phase: phase.into(),
            questions: replies.len(),
            accuracy,
            cites_evidence,
            reward: reward / count,
        });
        Ok(())
    }
}

/// The rows of an evaluation's first benchmark, each with a reply to it.
fn replies(job: &JobSpec, output: &Reference) -> anyhow::Result<Vec<(Row, String)>> {
    let (access, source) = (Access::new(&job.common, Secrets::Environment), job.work.sources().remove(0));
    let rows = read_rows(&source.uri.0, &access.open(&source.uri)?.read(None)?)?;
    let predictions = access.open(output)?.join("predictions.jsonl").read(None)?;
    let predictions =
        serde_json::Deserializer::from_slice(&predictions).into_iter().collect::<Result<Vec<Value>, _>>()?;
    let pair = |prediction: &Value| {
        let row = rows.iter().find(|row| prediction["benchmark"] == 0 && prediction["row"] == row.position.row)?;
        Some((row.clone(), prediction["output"].as_str()?.to_owned()))
    };
    Ok(predictions.iter().filter_map(pair).collect())
}

impl fmt::Display for Findings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut rows =
            vec![["HELD OUT", "QUESTIONS", "ACCURACY", "CITES TRUE EVIDENCE", "REWARD"].map(String::from).to_vec()];
        for Evaluation { phase, questions, accuracy, cites_evidence, reward } in &self.evaluations {
            rows.push(vec![
                phase.clone(),
                questions.to_string(),
                format!("{accuracy:.1}%"),
                format!("{cites_evidence:.1}%"),
                format!("{reward:.3}"),
            ]);
        }
        writeln!(formatter, "{}\nGuessing among a clip's four colours gives 25%.\n", table(&rows))?;
        let Self {
            stock_judge_agreement: stock,
            tuned_judge_agreement: tuned,
            judge_cases,
            replies_judged,
            replies_judged_rightly,
            ..
        } = self;
        writeln!(
            formatter,
            "The judge agrees with the known facts on {judge_cases} test cases: {stock:.1}% stock, {tuned:.1}% tuned."
        )?;
        write!(
            formatter,
            "Tuned, it is right about {replies_judged_rightly} of the {replies_judged} replies above that it was asked about."
        )
    }
}
