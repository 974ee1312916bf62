//! The Video-VER demo: its rows, and its outputs measured against the clips' known facts.

use std::fmt;

use anyhow::Context;
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};
use reelproof_consult::{Local, Panel, Question, Rewarder, Want};
use reelproof_data::{Problem, Row};
use reelproof_feed::{Viewer, precision, rng};
use reelproof_model::Ops;
use reelproof_scoring::{Group, Prompts, Reply, reasoning_of};
use reelproof_spec::{JobSpec, PromptStyle, Reference, Role, Work};
use reelproof_store::{Access, Cache, Secrets};
use reelproof_worker::ModelPin;
use serde::Serialize;

use super::clips::{Colours, random_colours};
use super::outputs::Outputs;
use super::task::{self, TRAINING_CLIPS, is_right, only_colour};
use crate::output::table;

pub const HELD_OUT_CLIPS: usize = 24;
const JUDGE_LESSONS: usize = 192;
const JUDGE_TESTS: usize = 60;

/// Reasoning that has drifted from the video: it cites nothing that was seen.
fn guess(rng: &mut impl Rng) -> String {
    let guesses = ["I will go with my gut.", "It is the usual choice.", "That seems most likely."];
    guesses.choose(rng).copied().unwrap_or_default().into()
}

/// In any wording.
fn cites_the_evidence(row: &Row, reasoning: &str) -> bool {
    only_colour(reasoning) == Some(&row.answer)
}

/// Prompts for the judge with their right verdicts. Half cite the evidence; the rest name a wrong colour, or nothing.
fn judge_cases(count: usize, prompts: &Prompts, rng: &mut impl Rng) -> anyhow::Result<Vec<Row>> {
    let case = |index: usize| {
        let (colours, place) = (random_colours(rng), rng.random_range(0..4_usize));
        let row = task::question(index, &colours, place);
        let reasoning = match index % 6 {
            0 | 2 | 4 => task::fact(place, colours[place]),
            1 | 3 => task::fact(place, colours[(place + 1) % colours.len()]),
            _ => guess(rng),
        };
        let (question, answer) =
            (prompts.visual_evidence(&row, &reasoning)?, u8::from(cites_the_evidence(&row, &reasoning)).to_string());
        Ok(Row { id: index.to_string(), problem: Problem::Numerical, question, answer, ..Row::default() })
    };
    (0..count).map(case).collect()
}

pub fn files(clips: &[Colours], rng: &mut impl Rng) -> anyhow::Result<Vec<(&'static str, Vec<Row>)>> {
    let questions = clips
        .iter()
        .enumerate()
        .flat_map(|(clip, colours)| (0..4).map(move |place| task::question(clip, colours, place)));
    let mut training: Vec<_> = questions.collect();
    let held_out = training.split_off(4 * TRAINING_CLIPS);
    // Half of the traces cite no evidence, which leaves the evidence reward something to teach.
    training
        .iter_mut()
        .for_each(|row| row.reasoning = Some(if rng.random() { row.evidence.concat() } else { guess(rng) }));
    Ok(vec![
        ("train", training),
        ("held-out", held_out),
        ("judge", judge_cases(JUDGE_LESSONS, &Prompts::default(), rng)?),
    ])
}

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
    /// In percent.
    accuracy: f64,
    cites_evidence: f64,
    /// GRPO's own reward, judge included.
    reward: f64,
}

fn with_judge<T>(
    job: &JobSpec,
    model: &Reference,
    work: impl FnOnce(&Panel) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (access, cache) = (Access::new(&job.common, Secrets::Environment), &Cache::of_user());
    let (pin, ops) = (ModelPin::resolve(&access, model)?, Ops::tuned_cpu(precision(job.common.precision)));
    let (judge, mut panel) = (pin.load(&pin.fetch(&access)?, ops)?, Panel::default());
    let viewer = Viewer {
        model: &judge.model,
        base_id: &judge.base_id,
        frozen_tower: true,
        video: job.common.video(),
        seed: 0,
        cache,
    };
    panel.advisers.insert(Role::Judge, Box::new(Local::new(viewer, judge.adapter.as_ref())));
    work(&panel)
}

fn agreement(panel: &Panel, cases: &[Row]) -> anyhow::Result<f64> {
    let questions: Vec<_> = cases.iter().map(|case| Question::in_words(case.question.clone(), Want::Verdict)).collect();
    let verdicts = panel.ask(Role::Judge, &questions)?.into_iter().collect::<Result<Vec<_>, _>>()?;
    let right = cases.iter().zip(verdicts).filter(|(case, verdict)| verdict.value.to_string() == case.answer).count();
    Ok(100.0 * right as f64 / cases.len() as f64)
}

impl Findings {
    pub fn gather(outputs: &Outputs) -> anyhow::Result<Self> {
        let (teaching, prompts) = (outputs.named("judge")?, &Prompts::default());
        let Work::Grpo(spec) = &outputs.named("grpo")?.job.work else {
            anyhow::bail!("the phase grpo is of another kind")
        };
        let cases = judge_cases(JUDGE_TESTS, prompts, &mut rng(0, "judge tests", &[]))?;
        let stock = teaching.job.common.model.as_ref().context("the phase judge has no model")?;
        let stock_judge_agreement = with_judge(teaching.job, stock, |panel| agreement(panel, &cases))?;
        with_judge(teaching.job, &teaching.output, |panel| {
            let mut findings = Self {
                evaluations: Vec::new(),
                stock_judge_agreement,
                tuned_judge_agreement: agreement(panel, &cases)?,
                judge_cases: cases.len(),
                replies_judged: 0,
                replies_judged_rightly: 0,
            };
            for phase in outputs.evaluations() {
                findings.add(phase.name, &phase.replies()?, &Rewarder { spec, prompts, panel })?;
            }
            Ok(findings)
        })
    }

    fn add(&mut self, phase: &str, replies: &[(Row, String)], rewarder: &Rewarder) -> anyhow::Result<()> {
        let (mut right, mut citing, mut reward) = (0.0, 0.0, 0.0);
        for (row, text) in replies {
            let cites = cites_the_evidence(row, &reasoning_of(text));
            // The demo has no length reward, so the token count plays no part.
            let replies = vec![Reply { text: text.clone(), tokens: 0 }];
            let scored = rewarder.score(&Group { row, style: PromptStyle::Plain, duration: None, replies }, None)?;
            right += f64::from(is_right(row, text));
            citing += f64::from(cites);
            reward += scored.terms[0].total;
            if scored.tallies.get("visualEvidence").is_some_and(|tally| tally.given > 0) {
                self.replies_judged += 1;
                self.replies_judged_rightly +=
                    usize::from(scored.terms[0].values["visualEvidence"] == f64::from(cites));
            }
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
