//! Puts every question to the model, in batches, computing each clip's tokens once for all its questions.

use reelproof_data::{Position, Problem, yes_or_no};
use reelproof_feed::{Clips, Example, Inputs, Loaded, Tracker, model_failure, rng, sampler};
use reelproof_model::{Batch, Model, Prompt, Sampler, Visual};
use reelproof_scoring::{is_well_formed, mark};
use reelproof_spec::{Eval, Metrics, PromptStyle, Result};
use reelproof_team::Team;
use serde::{Deserialize, Serialize};

/// Ranks hand in their answers after this many clips each, so none waits long and progress counts them all.
const CLIPS_IN_A_ROUND: usize = 24;
const ANSWER: &str = "<answer>";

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
    #[serde(rename = "type")]
    pub problem: Problem,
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
    /// For a caption: P(Yes) / (P(Yes) + P(No)), where the reply gives its verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub support: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair: Option<String>,
}

/// An example's index, and a prompt.
type Question = (usize, PromptStyle);

struct Answerer<'a> {
    inputs: &'a Inputs,
    model: &'a Model,
    sampler: Sampler,
}

/// Each rank answers some of the clips, and all get every answer, in the order of the benchmarks, rows and prompts.
pub fn answer_all(
    inputs: &Inputs,
    loaded: &Loaded,
    spec: &Eval,
    team: &Team,
    tracker: &mut Tracker,
) -> Result<Vec<Prediction>> {
    let (Loaded { model, adapter, .. }, examples) = (loaded, &inputs.examples);
    let policy = team.patiently(|| model.policy(adapter.as_ref()).map_err(model_failure))?;
    let answerer = Answerer { inputs, model, sampler: sampler(&spec.sampling, 0.0) };
    let mut order: Vec<usize> = (0..examples.len()).collect();
    order.sort_by_cached_key(|&index| examples[index].clip());
    let same_clip = |&a: &usize, &b: &usize| examples[a].clip().is_some_and(|clip| Some(clip) == examples[b].clip());
    let most_rows = Batch::MOST_SEQUENCES / spec.prompts.len();
    let by_clip: Vec<_> = order.chunk_by(same_clip).flat_map(|rows| rows.chunks(most_rows)).collect();
    let rounds = by_clip.chunks(CLIPS_IN_A_ROUND * team.ranks());
    let rounds: Vec<Vec<_>> =
        rounds.map(|round| round.iter().skip(team.rank()).step_by(team.ranks()).collect()).collect();

    let (total, mut predictions) = ((order.len() * spec.prompts.len()) as u64, Vec::new());
    tracker.report(0, total, Metrics::new(), false);
    std::thread::scope(|scope| -> Result<()> {
        let media = rounds.iter().flatten().map(|rows| examples[rows[0]].media.as_ref());
        let mut clips = Clips::start(scope, inputs.viewer(loaded, true), media);
        for round in &rounds {
            let (mut batch, mut waiting, mut own) = (Batch::new(&policy), Vec::new(), Vec::new());
            for rows in round {
                tracker.check_stop()?;
                let questions =
                    Vec::from_iter(rows.iter().flat_map(|&row| spec.prompts.iter().map(move |&style| (row, style))));
                if !batch.has_room_for(questions.len()) {
                    let full = std::mem::replace(&mut batch, Batch::new(&policy));
                    own.extend(answerer.answer(full, &std::mem::take(&mut waiting)).map_err(model_failure)?);
                }
                let first = &examples[rows[0]];
                let visual = clips.next_visual().map_err(|failure| failure.at(first.place()))?;
                let prompts = questions.iter().map(|&question| answerer.prompt(question, visual.as_ref()));
                let prompts = prompts.collect::<Result<Vec<_>>>()?;
                batch.add(&prompts, answerer.sampler.max_new_tokens).map_err(|error| first.failure(error))?;
                waiting.extend(questions);
                tracker.report((predictions.len() + own.len() + waiting.len()) as u64, total, Metrics::new(), false);
            }
            own.extend(answerer.answer(batch, &waiting).map_err(model_failure)?);
            predictions.extend(team.exchange(own)?.into_iter().flatten());
        }
        Ok(())
    })?;
    predictions.sort_by_key(|(index, _): &(usize, Prediction)| *index);
    Ok(predictions.into_iter().map(|(_, prediction)| prediction).collect())
}

impl Answerer<'_> {
    fn prompt(&self, (index, style): Question, visual: Option<&Visual>) -> Result<Prompt> {
        let example = &self.inputs.examples[index];
        let text = self.inputs.prompts.question(&example.row, style, visual.and_then(Visual::duration))?;
        let fitting = |prompt: Prompt| {
            self.model.architecture.check_length(prompt.tokens.len() + self.sampler.max_new_tokens).map(|()| prompt)
        };
        self.model.prompt(visual, &text).and_then(fitting).map_err(|error| example.failure(error))
    }

    /// A caption that is judged directly gets the likelier verdict, as in a reward, so nothing is sampled for it.
    fn answer(&self, batch: Batch, questions: &[Question]) -> reelproof_model::Result<Vec<(usize, Prediction)>> {
        let example = |place: usize| &self.inputs.examples[questions[place].0];
        let is_caption = |place: usize| example(place).row.problem == Problem::Caption;
        let written: Vec<_> =
            (0..questions.len()).filter(|&place| !is_caption(place) || questions[place].1.reasons()).collect();
        let draw = |&place: &usize| {
            let Example { entry, row, .. } = example(place);
            (
                place,
                rng(self.inputs.common.seed(), questions[place].1.name(), &[*entry as u64, row.position.row as u64]),
            )
        };
        let mut replies = vec![None; questions.len()];
        for (&place, completion) in written.iter().zip(batch.generate(written.iter().map(draw), self.sampler)?) {
            replies[place] = Some((self.model.text(&completion.tokens)?.trim().to_owned(), !completion.stopped));
        }

        let (mut forks, mut supports) = (Vec::new(), vec![None; questions.len()]);
        for place in (0..questions.len()).filter(|&place| is_caption(place)) {
            let lead =
                replies[place].as_ref().map_or(Some(""), |(text, _)| Some(&text[..text.find(ANSWER)? + ANSWER.len()]));
            forks.extend(lead.map(|lead| self.model.fork(lead, ["Yes", "No"])).transpose()?.map(|fork| (place, fork)));
        }
        forks.iter().zip(batch.weigh(&forks)?).for_each(|((place, _), share)| supports[*place] = Some(share));

        let predict = |((&(index, prompt), reply), support): ((&Question, Option<_>), Option<f64>)| {
            let (output, truncated) = reply.unwrap_or_else(|| (yes_or_no(support > Some(0.5)).to_owned(), false));
            (index, Prediction { truncated, support, ..Prediction::new(&self.inputs.examples[index], prompt, output) })
        };
        Ok(questions.iter().zip(replies).zip(supports).map(predict).collect())
    }
}

impl Prediction {
    fn new(Example { row, entry, .. }: &Example, prompt: PromptStyle, output: String) -> Self {
        let marked = mark(row, &output, false);
        Self {
            benchmark: *entry,
            prompt,
            id: row.id.clone(),
            position: row.position,
            media: row.media.clone(),
            problem: row.problem,
            question: row.question.clone(),
            options: row.options.clone(),
            answer: row.answer.clone(),
            score: marked.accuracy / marked.full_marks,
            prediction: marked.answer,
            well_formed: is_well_formed(row, &output),
            truncated: false,
            support: None,
            pair: row.notes.pair.clone(),
            output,
        }
    }
}
