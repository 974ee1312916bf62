//! A model in this process. It is made to choose: its verdict is the likelier of "1" and "0".

use reelproof_feed::{Clips, Media, Viewer, model_failure, rng};
use reelproof_model::{Adapter, Batch, ModelError, Prompt, Sampler, Visual};
use reelproof_spec::{Reason, Result};

use crate::{Adviser, Answer, Done, Question, Want};

/// More than any fork has before its words.
const TOKENS_FOR_A_WORD: u32 = 8;

pub struct Local<'a> {
    viewer: Viewer<'a>,
    adapter: Option<&'a Adapter>,
}

/// With its index among all that were asked.
type Numbered<'a> = (usize, &'a Question);

fn new_tokens(question: &Question) -> usize {
    (if let Want::Text { most_tokens, .. } = question.want { most_tokens } else { TOKENS_FOR_A_WORD }) as usize
}

/// Equal for questions that can be answered together.
fn kind(question: &Question) -> Want {
    match question.want {
        Want::Text { temperature, most_tokens, .. } => Want::Text { temperature, most_tokens, draw: 0 },
        other => other,
    }
}

impl<'a> Local<'a> {
    pub fn new(viewer: Viewer<'a>, adapter: Option<&'a Adapter>) -> Self {
        Self { viewer, adapter }
    }

    fn prompt(&self, visual: &Result<Option<Visual>>, question: &Question) -> Result<Prompt> {
        let visual = visual.as_ref().map_err(Clone::clone)?.as_ref();
        self.viewer.model.prompt_after(&[], visual, &question.text, new_tokens(question)).map_err(model_failure)
    }

    fn answers(&self, batch: &Batch, questions: &[Numbered]) -> Result<Vec<Answer>, ModelError> {
        let (model, Some(&(_, first))) = (self.viewer.model, questions.first()) else { return Ok(Vec::new()) };
        let shares = |words| {
            let fork = model.fork("", words)?;
            batch.weigh(&Vec::from_iter((0..questions.len()).map(|index| (index, fork.clone()))))
        };
        match first.want {
            Want::Share(words) => Ok(shares(words)?.into_iter().map(Answer::from).collect()),
            Want::Verdict => Ok(shares(["1", "0"])?.into_iter().map(|share| f64::from(share > 0.5).into()).collect()),
            Want::Text { temperature, .. } => {
                let (temperature, max_new_tokens) = (temperature as f32, new_tokens(first));
                let rngs = questions.iter().map(|(_, question)| rng(self.viewer.seed, &question.key(), &[]));
                let sampler = Sampler { temperature, top_p: 1.0, min_new_tokens: 0, max_new_tokens };
                let written = batch.generate(rngs.enumerate(), sampler)?.into_iter();
                written
                    .map(|one| Ok(Answer { text: model.text(&one.tokens)?, cut_short: !one.stopped, value: 0.0 }))
                    .collect()
            }
        }
    }

    fn finish(&self, batch: Batch, questions: Vec<Numbered>, done: Done) -> Result<()> {
        let answers = self.answers(&batch, &questions).map_err(|error| match error {
            // Training would take this for its own weights' fault.
            ModelError::NotFinite => {
                Reason::InvalidModel.because("a consulted model's logits are not finite; check its weights")
            }
            other => model_failure(other),
        })?;
        questions.iter().zip(answers).try_for_each(|(&(index, _), answer)| done(index, Ok(answer)))
    }
}

impl Adviser for Local<'_> {
    fn ask(&self, questions: &[&Question], done: Done) -> Result<()> {
        let policy = self.viewer.model.policy(self.adapter).map_err(model_failure)?;
        let clip = |(_, question): &Numbered| question.media.as_ref().map(Media::id);
        let mut order: Vec<Numbered> = questions.iter().copied().enumerate().collect();
        order.sort_by_cached_key(clip);
        let alike = |a: &Numbered, b: &Numbered| clip(a) == clip(b) && kind(a.1) == kind(b.1);
        let groups: Vec<_> = order.chunk_by(alike).flat_map(|group| group.chunks(Batch::MOST_SEQUENCES)).collect();
        std::thread::scope(|scope| {
            let mut clips =
                Clips::start(scope, self.viewer.clone(), groups.iter().map(|group| Ok(group[0].1.media.clone())));
            let (mut batch, mut waiting) = (Batch::new(&policy), Vec::<Numbered>::new());
            for group in &groups {
                if !batch.has_room_for(group.len())
                    || waiting.first().is_some_and(|first| kind(first.1) != kind(group[0].1))
                {
                    self.finish(
                        std::mem::replace(&mut batch, Batch::new(&policy)),
                        std::mem::take(&mut waiting),
                        done,
                    )?;
                }
                let (visual, mut prompts) = (clips.next_visual(), Vec::new());
                for &(index, question) in *group {
                    match self.prompt(&visual, question) {
                        Ok(prompt) => {
                            prompts.push(prompt);
                            waiting.push((index, question));
                        }
                        Err(failure) if failure.reason == Reason::InvalidData => done(index, Err(failure))?,
                        Err(failure) => return Err(failure),
                    }
                }
                batch.add(&prompts, new_tokens(group[0].1)).map_err(model_failure)?;
            }
            self.finish(batch, waiting, done)
        })
    }

    fn is_remote(&self) -> bool {
        false
    }
}
