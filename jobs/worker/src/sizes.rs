//! The largest row that a job may meet. Text is counted; media is taken to fill its budget, so none is opened.

use reelproof_feed::{Example, model_failure, pixel_budget};
use reelproof_model::{Architecture, Chat, ModelError, Sizes};
use reelproof_scoring::{question_text, target_text};
use reelproof_spec::{JobSpec, PromptStyle, Result, Video, Work};
use reelproof_train::{GrpoObjective, SftObjective};

/// Only this many rows, the longest in bytes, are counted in tokens.
const ROWS_COUNTED: usize = 256;
/// For a plan without the rows or the tokenizer.
const USUAL_TEXT_TOKENS: usize = 512;

/// A row's question, and the reply if that is given.
fn texts(work: &Work, example: &Example) -> (String, Option<String>) {
    let row = &example.row;
    match work {
        Work::Sft(training) => {
            let style = SftObjective::style(training, example);
            (question_text(row, style), Some(target_text(row, style)))
        }
        Work::Grpo(grpo) => (question_text(row, GrpoObjective::style(&grpo.training, example)), None),
        Work::Eval(eval) => {
            let asked = |&style: &PromptStyle| question_text(row, style);
            (eval.prompts.iter().map(asked).max_by_key(String::len).unwrap_or_default(), None)
        }
    }
}

fn sampled_tokens(work: &Work) -> Option<usize> {
    match work {
        Work::Sft(_) => None,
        Work::Grpo(grpo) => Some(grpo.sampling.max_new_tokens as usize),
        Work::Eval(eval) => Some(eval.sampling.max_new_tokens as usize),
    }
}

/// The most tokens in a question and in a reply. A row whose text alone is too long for the model is refused.
fn text_tokens(work: &Work, architecture: &Architecture, chat: &Chat, examples: &[Example]) -> Result<(usize, usize)> {
    let mut longest: Vec<_> = examples.iter().collect();
    longest.sort_by_cached_key(|example| {
        let (question, reply) = texts(work, example);
        std::cmp::Reverse(question.len() + reply.map_or(0, |reply| reply.len()))
    });
    let count = |example: &Example| -> Result<_, ModelError> {
        let ((question, reply), typed) = (texts(work, example), architecture.sees());
        let question = chat.encode(&chat.question(typed.then_some(&[]), &question)?)?.len();
        let reply = reply.map(|reply| chat.reply(typed, &reply)).transpose()?.map(|tokens| tokens.len());
        let reply = reply.or(sampled_tokens(work)).unwrap_or(0);
        architecture.check_length(question + reply).map(|()| (question, reply))
    };
    longest.into_iter().take(ROWS_COUNTED).try_fold((0, 0), |most, example| {
        let (question, reply) = count(example).map_err(|error| example.failure(error))?;
        Ok((question.max(most.0), reply.max(most.1)))
    })
}

/// With `rows` unknown, they are taken to be videos with texts of a usual length.
pub fn largest_row(spec: &JobSpec, architecture: &Architecture, rows: Option<(&Chat, &[Example])>) -> Result<Sizes> {
    let usual = (USUAL_TEXT_TOKENS, sampled_tokens(&spec.work).unwrap_or(USUAL_TEXT_TOKENS));
    let (question, reply) =
        rows.map_or(Ok(usual), |(chat, examples)| text_tokens(&spec.work, architecture, chat, examples))?;
    let has = |image: bool| {
        let is_such = |example: &Example| example.media.as_ref().is_some_and(|media| media.is_image() == image);
        architecture.sees() && rows.map_or(!image, |(_, examples)| examples.iter().any(is_such))
    };
    let video: Video = spec.common.video.clone().unwrap_or_default();
    let frame_counts = (1..=video.max_frames()).map(Some).filter(|_| has(false)).chain(has(true).then_some(None));
    let mut sizes = Sizes { prompt: question, reply, media: 0, slice: 0 };
    let room = architecture.context().saturating_sub(question + reply);
    for frames in frame_counts {
        let (media, slice, around) =
            architecture.vision().map_err(model_failure)?.most_tokens_of(frames, pixel_budget(&video));
        sizes.prompt = sizes.prompt.max(question + room.min(media + around));
        (sizes.media, sizes.slice) = (sizes.media.max(room.min(media)), sizes.slice.max(room.min(slice)));
    }
    Ok(sizes)
}
