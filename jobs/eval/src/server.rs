//! A model on a server answers a round's questions at once.

use std::ops::Range;
use std::sync::OnceLock;

use reelproof_benchmarks::Reply;
use reelproof_consult::{Adviser, Answer, Endpoint, Question, Want};
use reelproof_media::Spacing;
use reelproof_spec::{PromptStyle, Result, Video};

use crate::sitting::Sitting;

const MOST_IN_A_GROUP: usize = 16;

pub fn answer(sitting: &mut Sitting, questions: Range<usize>, video: &Video, endpoint: &Endpoint) -> Result<()> {
    let job = sitting.job;
    let (sampling, votes) = (job.spec.sampling(), job.spec.votes);
    let (temperature, most_tokens) = (sampling.temperature.unwrap_or_default(), sampling.max_new_tokens);
    let ballot = |index: usize| -> Result<Vec<Question>> {
        let (example, prompt) = (job.exam.questions[index].example, job.exam.questions[index].variant.prompt);
        let timed = example.media.as_ref().filter(|media| prompt == PromptStyle::Dpl && !media.is_image());
        let duration =
            timed.map(|media| media.timeline(video, Spacing::Middles)).transpose()?.map(|shown| shown.duration);
        let text = job.inputs.prompts.question(&example.row, prompt, duration)?;
        let draw = |draw| Question {
            text: text.clone(),
            media: example.media.clone(),
            earlier: example.row.earlier().into(),
            want: Want::Text { temperature, most_tokens, draw },
        };
        Ok((0..votes).map(draw).collect())
    };
    for round in sitting.rounds(questions, MOST_IN_A_GROUP) {
        let (mut indices, mut asked, mut replies) = (Vec::new(), Vec::new(), Vec::new());
        for index in round.concat() {
            match ballot(index) {
                Ok(questions) => {
                    indices.push(index);
                    asked.extend(questions);
                }
                Err(failure) => replies.push(sitting.skip(index, failure)?),
            }
        }
        let (answers, tracker) = (vec![OnceLock::<Result<Answer>>::new(); asked.len()], &*sitting.tracker);
        let done = |place: usize, answer: Result<Answer>| match answers[place].get_or_init(|| answer) {
            Err(failure) if failure.reason != reelproof_spec::Reason::InvalidData => Err(failure.clone()),
            _ => tracker.check_stop(),
        };
        // What came before a failure is kept.
        let outcome = sitting.team.patiently(|| endpoint.ask(&Vec::from_iter(&asked), &done));
        for (index, answers) in indices.into_iter().zip(answers.chunks(votes as usize)) {
            let Some(answers) = answers.iter().map(|answer| answer.get().cloned()).collect::<Option<Result<Vec<_>>>>()
            else {
                continue;
            };
            let reply =
                |Answer { text, cut_short, .. }| Reply { truncated: cut_short, ..text.trim().to_owned().into() };
            let question = &job.exam.questions[index];
            replies.extend(match answers {
                Ok(answers) => Some((
                    index,
                    question.description.vote(&question.example.row, answers.into_iter().map(reply).collect()),
                )),
                Err(failure) => sitting.skip(index, failure).ok(),
            });
        }
        sitting.record(replies)?;
        outcome?;
        sitting.end_round()?;
    }
    Ok(())
}
