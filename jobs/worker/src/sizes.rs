//! The largest row that a job may meet. Text is counted; media is taken to fill its budget, so none is opened.

use std::collections::BTreeMap;

use reelproof_data::Row;
use reelproof_feed::{Example, model_failure, pixel_budget};
use reelproof_model::{Architecture, Chat, ModelError, Sizes};
use reelproof_scoring::{Prompts, target_text};
use reelproof_spec::{JobSpec, Problems, Result, Video, Work};
use reelproof_train::prompt_style;

use crate::data::Data;

/// Only this many rows, the longest in bytes, are counted in tokens.
const ROWS_COUNTED: usize = 256;
/// For a plan without the rows or the tokenizer.
pub const USUAL_TEXT_TOKENS: usize = 512;
/// Stands in for a clip's, which isn't known until it is opened.
const DURATION: Option<f64> = Some(1234.5);

#[derive(Clone, Copy)]
pub struct Texts<'a> {
    pub prompts: &'a Prompts,
    pub chat: &'a Chat,
    pub data: &'a Data,
}

/// A row's question, and the replies that are given and run together.
fn texts(work: &Work, prompts: &Prompts, example: &Example) -> Result<(String, Vec<String>)> {
    let (row, style) = (&example.row, prompt_style(work, example));
    let styles = if let Work::Eval(eval) = work { &eval.prompts[..] } else { &[style] };
    let questions = styles.iter().map(|&style| prompts.question(row, style, DURATION)).collect::<Result<Vec<_>>>()?;
    let replies = match work {
        Work::Sft(_) => vec![target_text(row, style)],
        Work::Orpo(_) => {
            [row].into_iter().chain(&row.with_rejected_reply()).map(|row| target_text(row, style)).collect()
        }
        _ => Vec::new(),
    };
    Ok((questions.into_iter().max_by_key(String::len).unwrap_or_default(), replies))
}

pub fn sampled_tokens(work: &Work) -> Option<usize> {
    match work {
        Work::Sft(_) | Work::Orpo(_) => None,
        Work::Grpo(grpo) => Some(grpo.sampling.max_new_tokens as usize),
        Work::Eval(eval) => Some(eval.sampling.max_new_tokens as usize),
        Work::Curate(curate) => Some(curate.max_new_tokens as usize),
    }
}

impl Texts<'_> {
    /// In a row's question, and in each of its replies.
    pub fn tokens(&self, work: &Work, typed: bool, example: &Example) -> Result<(usize, Vec<usize>)> {
        let (question, replies) = texts(work, self.prompts, example)?;
        let count = || -> Result<_, ModelError> {
            let question = self.chat.question(&example.earlier(), typed.then_some(&[]), &question)?;
            let replies = replies.iter().map(|reply| Ok(self.chat.reply(typed, reply)?.len()));
            Ok((self.chat.encode(&question)?.len(), replies.collect::<Result<_, ModelError>>()?))
        };
        count().map_err(|error| example.failure(error))
    }

    /// The most tokens in a question and in its replies, and whether there are videos and images. A row whose text
    /// alone is too long for the model is refused.
    fn survey(
        &self,
        work: &Work,
        architecture: &Architecture,
        problems: &mut Problems,
    ) -> Result<((usize, usize), [bool; 2])> {
        let (mut longest, mut kinds, mut most) = (BTreeMap::new(), [false; 2], (0, 0));
        for (index, example) in self.data.each().enumerate() {
            let example = example?;
            example.media.iter().for_each(|media| kinds[usize::from(media.is_image())] = true);
            let (question, replies) = texts(work, self.prompts, &example)?;
            let earlier = example.row.earlier().iter().map(|message| &message.content);
            let bytes: usize = replies.iter().chain([&question]).chain(earlier).map(String::len).sum();
            longest.insert(
                (std::cmp::Reverse(bytes), index),
                Example { media: None, row: Row { media: None, ..example.row }, ..example },
            );
            if longest.len() > ROWS_COUNTED {
                longest.pop_last();
            }
        }
        for example in longest.values() {
            let (question, mut replies) = self.tokens(work, architecture.sees(), example)?;
            replies.extend(sampled_tokens(work));
            let fits = architecture.check_length(question + replies.iter().max().unwrap_or(&0));
            if problems.note(fits.map_err(|error| example.failure(error)))?.is_some() {
                most = (question.max(most.0), replies.iter().sum::<usize>().max(most.1));
            }
        }
        Ok((most, kinds))
    }
}

/// With `rows` unknown, they are taken to be videos with texts of a usual length.
pub fn largest_row(
    spec: &JobSpec,
    architecture: &Architecture,
    rows: Option<Texts>,
    problems: &mut Problems,
) -> Result<Sizes> {
    let usual = ((USUAL_TEXT_TOKENS, sampled_tokens(&spec.work).unwrap_or(USUAL_TEXT_TOKENS)), [true, false]);
    let (text, kinds) = rows.map_or(Ok(usual), |rows| rows.survey(&spec.work, architecture, problems))?;
    let all = spec.videos().into_iter().map(|video| with_media(architecture, text, &video, kinds));
    let larger = |a: Sizes, b: Sizes| Sizes {
        prompt: a.prompt.max(b.prompt),
        media: a.media.max(b.media),
        slice: a.slice.max(b.slice),
        ..a
    };
    Ok(all.collect::<Result<Vec<_>>>()?.into_iter().reduce(larger).unwrap_or_default())
}

/// For a question and a reply of so many tokens, with videos, images, both or neither.
pub fn with_media(
    architecture: &Architecture,
    (question, reply): (usize, usize),
    video: &Video,
    [videos, images]: [bool; 2],
) -> Result<Sizes> {
    let frame_counts = (1..=video.max_frames()).map(Some).filter(|_| videos).chain(images.then_some(None));
    let mut sizes = Sizes { prompt: question, reply, media: 0, slice: 0 };
    let room = architecture.context().saturating_sub(question + reply);
    for frames in frame_counts.filter(|_| architecture.sees()) {
        let (media, slice, around) =
            architecture.vision().map_err(model_failure)?.most_tokens_of(frames, pixel_budget(video));
        sizes.prompt = sizes.prompt.max(question + room.min(media + around));
        (sizes.media, sizes.slice) = (sizes.media.max(room.min(media)), sizes.slice.max(room.min(slice)));
    }
    Ok(sizes)
}
