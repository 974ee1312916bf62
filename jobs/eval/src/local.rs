//! A model in this process answers in batches, and computes each clip's tokens once for all its questions.

use std::ops::Range;

use reelproof_benchmarks::Reply;
use reelproof_data::{Problem, yes_or_no};
use reelproof_feed::{Clips, Viewer, model_failure, rng, sampler};
use reelproof_model::{Adapter, Batch, Model, Prompt, Sampler, Visual};
use reelproof_spec::Result;

use crate::exam::Question;
use crate::journal::Replies;
use crate::sitting::{Job, Sitting};

const ANSWER: &str = "<answer>";

struct Answerer<'a> {
    job: &'a Job<'a>,
    model: &'a Model,
    sampler: Sampler,
}

pub fn answer(sitting: &mut Sitting, questions: Range<usize>, viewer: Viewer, adapter: Option<&Adapter>) -> Result<()> {
    let (job, model, rounds) = (sitting.job, viewer.model, sitting.rounds(questions, Batch::MOST_SEQUENCES));
    let policy = sitting.team.patiently(|| model.policy(adapter).map_err(model_failure))?;
    let answerer = Answerer { job, model, sampler: sampler(&job.spec.sampling(), 0.0) };
    let questions = &job.exam.questions;
    std::thread::scope(|scope| {
        let media = rounds.iter().flatten().map(|group| Ok(questions[group[0]].example.media.clone()));
        let mut clips = Clips::start(scope, viewer, media);
        for round in &rounds {
            let (mut batch, mut waiting) = (Batch::new(&policy), Vec::new());
            for group in round {
                sitting.tracker.check_stop()?;
                if !batch.has_room_for(group.len()) {
                    let full = std::mem::replace(&mut batch, Batch::new(&policy));
                    sitting.record(answerer.answer(full, &std::mem::take(&mut waiting)).map_err(model_failure)?)?;
                }
                let (visual, mut prompts) = (clips.next_visual(), Vec::new());
                for &index in group {
                    match visual
                        .as_ref()
                        .map_err(Clone::clone)
                        .and_then(|visual| answerer.prompt(&questions[index], visual.as_ref()))
                    {
                        Ok(prompt) => {
                            prompts.push(prompt);
                            waiting.push(index);
                        }
                        Err(failure) => sitting.record(vec![sitting.skip(index, failure)?])?,
                    }
                }
                batch
                    .add(&prompts, answerer.sampler.max_new_tokens)
                    .map_err(|error| questions[group[0]].example.failure(error))?;
                sitting.show_progress(waiting.len());
            }
            sitting.record(answerer.answer(batch, &waiting).map_err(model_failure)?)?;
            sitting.end_round()?;
        }
        Ok(())
    })
}

impl Answerer<'_> {
    fn prompt(&self, Question { example, variant, .. }: &Question, visual: Option<&Visual>) -> Result<Prompt> {
        let text = self.job.inputs.prompts.question(&example.row, variant.prompt, visual.and_then(Visual::duration))?;
        self.model.prompt_after(&example.earlier(), visual, &text, self.sampler.max_new_tokens).map_err(model_failure)
    }

    /// A caption that is judged directly gets the likelier verdict, as in a reward, so nothing is sampled for it.
    fn answer(&self, batch: Batch, indices: &[usize]) -> reelproof_model::Result<Replies> {
        let questions: Vec<_> = indices.iter().map(|&index| &self.job.exam.questions[index]).collect();
        let is_caption = |place: usize| questions[place].example.row.problem == Problem::Caption;
        let is_written = |place: usize| !is_caption(place) || questions[place].variant.prompt.reasons();
        let draws = (0..questions.len()).filter(|&place| is_written(place));
        let draws: Vec<_> = draws.flat_map(|place| (0..self.job.spec.votes).map(move |vote| (place, vote))).collect();
        let request = |&(place, vote): &(usize, u32)| {
            let Question { variant, place: row, .. } = questions[place];
            (place, rng(self.job.inputs.common.seed(), variant.prompt.name(), &[*row as u64, vote.into()]))
        };
        let mut votes = vec![Vec::new(); questions.len()];
        for draws in draws.chunks(Batch::MOST_SEQUENCES) {
            for (&(place, _), completion) in draws.iter().zip(batch.generate(draws.iter().map(request), self.sampler)?)
            {
                let output = self.model.text(&completion.tokens)?.trim().to_owned();
                votes[place].push(Reply { truncated: !completion.stopped, ..output.into() });
            }
        }
        let count = |(question, votes): (&&Question, _)| question.description.vote(&question.example.row, votes);
        let mut replies: Vec<Reply> = questions.iter().zip(votes).map(count).collect();

        let mut forks = Vec::new();
        for (place, Reply { output, .. }) in replies.iter().enumerate().filter(|&(place, _)| is_caption(place)) {
            let lead = if is_written(place) {
                output.find(ANSWER).map(|start| &output[..start + ANSWER.len()])
            } else {
                Some("")
            };
            forks.extend(lead.map(|lead| self.model.fork(lead, ["Yes", "No"])).transpose()?.map(|fork| (place, fork)));
        }
        for (&(place, _), support) in forks.iter().zip(batch.weigh(&forks)?) {
            replies[place].support = Some(support);
            if !is_written(place) {
                replies[place].output = yes_or_no(support > 0.5).into();
            }
        }
        Ok(indices.iter().copied().zip(replies).collect())
    }
}
