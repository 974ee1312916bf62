//! Puts every question to the model, in batches, computing each clip's tokens once for all its questions.

use reelproof_data::Position;
use reelproof_feed::{Clips, Example, Inputs, Loaded, Tracker, model_failure, rng, sampler};
use reelproof_model::{Model, Policy, Prefix, Request, Sampler};
use reelproof_scoring::{is_well_formed, mark, question_text};
use reelproof_spec::{Eval, Metrics, PromptStyle, Result};
use reelproof_team::Team;
use serde::{Deserialize, Serialize};

/// A batch closes at this many sequences, or when their keys and values would take this many tokens.
pub const MOST_SEQUENCES: usize = 24;
pub const MOST_TOKENS: usize = 8192;
/// Ranks hand in their answers after this many clips each, so none waits long and progress counts them all.
const CLIPS_IN_A_ROUND: usize = 24;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prediction {
    /// The benchmark's place in the spec, from 0.
    pub benchmark: usize,
    pub prompt: PromptStyle,
    pub id: String,
    #[serde(flatten)]
    pub position: Position,
    pub media: Option<String>,
    pub question: String,
    pub options: Vec<String>,
    pub answer: String,
    pub output: String,
    /// The answer found in the output, if it is clear.
    pub prediction: Option<String>,
    /// From 0 to 1.
    pub score: f64,
    pub well_formed: bool,
    pub truncated: bool,
}

struct Question<'a> {
    example: &'a Example,
    style: PromptStyle,
    prefix: usize,
    rest: Vec<u32>,
}

#[derive(Default)]
struct Batch<'a> {
    /// Each with the tokens and the clip that it was computed from.
    prefixes: Vec<(Prefix, Vec<u32>, Option<String>)>,
    questions: Vec<Question<'a>>,
    tokens: usize,
}

struct Answerer<'a> {
    model: &'a Model,
    policy: Policy<'a>,
    sampler: Sampler,
    seed: u32,
}

/// Each rank answers some of the clips, and all get every answer, in the order of the benchmarks, rows and prompts.
pub fn answer_all(
    inputs: &Inputs,
    loaded: &Loaded,
    spec: &Eval,
    team: &Team,
    tracker: &mut Tracker,
) -> Result<Vec<Prediction>> {
    let (Loaded { model, adapter }, examples) = (loaded, &inputs.examples);
    let policy = team.patiently(|| model.policy(adapter.as_ref()).map_err(model_failure))?;
    let answerer = Answerer { model, policy, sampler: sampler(&spec.sampling, 0.0), seed: inputs.common.seed() };
    let mut order: Vec<usize> = (0..examples.len()).collect();
    order.sort_by_cached_key(|&index| examples[index].clip());
    let same_clip = |&a: &usize, &b: &usize| examples[a].clip().is_some_and(|clip| Some(clip) == examples[b].clip());
    let by_clip: Vec<_> = order.chunk_by(same_clip).flat_map(|rows| rows.chunks(MOST_SEQUENCES)).collect();
    let own_rows = |round: &[&[usize]]| {
        round.iter().skip(team.rank()).step_by(team.ranks()).flat_map(|rows| rows.to_vec()).collect()
    };
    let rounds: Vec<Vec<usize>> = by_clip.chunks(CLIPS_IN_A_ROUND * team.ranks()).map(own_rows).collect();

    let (total, mut predictions) = ((order.len() * spec.prompts.len()) as u64, Vec::new());
    tracker.report(0, total, Metrics::new(), false);
    std::thread::scope(|scope| -> Result<()> {
        let clips = Clips::start(scope, inputs, model, true, rounds.iter().flatten().copied());
        for round in &rounds {
            let (mut batch, mut own) = (Batch::default(), Vec::new());
            for done in 1..=round.len() {
                tracker.check_stop()?;
                let (example, visual) = clips.next_row()?;
                for &style in &spec.prompts {
                    answerer
                        .add(&mut batch, example, visual.as_ref(), style)
                        .map_err(|error| example.failure(error))?;
                }
                if done == round.len() || batch.questions.len() >= MOST_SEQUENCES || batch.tokens >= MOST_TOKENS {
                    own.extend(answerer.answer(std::mem::take(&mut batch)).map_err(model_failure)?);
                }
                tracker.report((predictions.len() + done * spec.prompts.len()) as u64, total, Metrics::new(), false);
            }
            predictions.extend(team.exchange(own)?.into_iter().flatten());
        }
        Ok(())
    })?;
    predictions.sort_by_key(|prediction: &Prediction| (prediction.benchmark, prediction.position.row));
    Ok(predictions)
}

impl Answerer<'_> {
    fn add<'a>(
        &self,
        batch: &mut Batch<'a>,
        example: &'a Example,
        visual: Option<&reelproof_model::Visual>,
        style: PromptStyle,
    ) -> reelproof_model::Result<()> {
        let prompt = self.model.prompt(visual, &question_text(&example.row, style))?;
        self.model.architecture.check_length(prompt.tokens.len() + self.sampler.max_new_tokens)?;
        let (start, rest) =
            prompt.tokens.split_at(if visual.is_some() { prompt.media_end } else { prompt.tokens.len() - 1 });
        if batch.prefixes.last().is_none_or(|(_, tokens, clip)| tokens != start || *clip != example.clip()) {
            batch.prefixes.push((self.policy.prefix(&prompt, start.len())?, start.to_vec(), example.clip()));
            batch.tokens += start.len();
        }
        batch.tokens += rest.len() + self.sampler.max_new_tokens / 4;
        batch.questions.push(Question { example, style, prefix: batch.prefixes.len() - 1, rest: rest.to_vec() });
        Ok(())
    }

    fn answer(&self, batch: Batch) -> reelproof_model::Result<Vec<Prediction>> {
        let requests = batch.questions.iter().map(|question| {
            let place = [question.example.entry as u64, question.example.row.position.row as u64];
            Request {
                prefix: &batch.prefixes[question.prefix].0,
                rest: &question.rest,
                rng: rng(self.seed, question.style.name(), &place),
            }
        });
        let completions = self.policy.generate(requests.collect(), self.sampler)?;
        let predict = |(Question { example, style, .. }, completion): (&Question, reelproof_model::Completion)| {
            let (row, output) = (example.row.clone(), self.model.text(&completion.tokens)?.trim().to_owned());
            let marked = mark(&row, &output, false);
            Ok(Prediction {
                benchmark: example.entry,
                prompt: *style,
                id: row.id,
                position: row.position,
                media: row.media,
                question: row.question,
                options: row.options,
                answer: row.answer,
                prediction: marked.answer,
                score: marked.accuracy,
                well_formed: is_well_formed(&output),
                truncated: !completion.stopped,
                output,
            })
        };
        batch.questions.iter().zip(completions).map(predict).collect()
    }
}
