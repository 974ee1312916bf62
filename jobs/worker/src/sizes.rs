//! The largest row that a job may meet. Text is counted; media is taken to fill its budget, so none is opened.

use reelproof_feed::{Example, model_failure, pixel_budget};
use reelproof_model::{Architecture, Chat, ModelError, Sizes};
use reelproof_scoring::{Prompts, target_text};
use reelproof_spec::{JobSpec, Result, Video, Work};
use reelproof_train::prompt_style;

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
    pub examples: &'a [Example],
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

/// The most tokens in a question and in its replies. A row whose text alone is too long for the model is refused.
fn text_tokens(
    work: &Work,
    architecture: &Architecture,
    Texts { prompts, chat, examples }: Texts,
) -> Result<(usize, usize)> {
    let bytes = |example| {
        texts(work, prompts, example).map(|(question, replies)| (question.len() + replies.concat().len(), example))
    };
    let mut longest = examples.iter().map(bytes).collect::<Result<Vec<_>>>()?;
    longest.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
    let count = |(question, replies): (String, Vec<String>)| -> Result<_, ModelError> {
        let typed = architecture.sees();
        let question = chat.encode(&chat.question(typed.then_some(&[]), &question)?)?.len();
        let replies =
            replies.iter().map(|reply| Ok(chat.reply(typed, reply)?.len())).chain(sampled_tokens(work).map(Ok));
        let replies = replies.collect::<Result<Vec<_>, ModelError>>()?;
        architecture
            .check_length(question + replies.iter().max().unwrap_or(&0))
            .map(|()| (question, replies.iter().sum::<usize>()))
    };
    longest.into_iter().take(ROWS_COUNTED).try_fold((0, 0), |most, (_, example)| {
        let (question, reply) = count(texts(work, prompts, example)?).map_err(|error| example.failure(error))?;
        Ok((question.max(most.0), reply.max(most.1)))
    })
}

/// With `rows` unknown, they are taken to be videos with texts of a usual length.
pub fn largest_row(spec: &JobSpec, architecture: &Architecture, rows: Option<Texts>) -> Result<Sizes> {
    let usual = (USUAL_TEXT_TOKENS, sampled_tokens(&spec.work).unwrap_or(USUAL_TEXT_TOKENS));
    let text = rows.map_or(Ok(usual), |rows| text_tokens(&spec.work, architecture, rows))?;
    let has = |image: bool| {
        let is_such = |example: &Example| example.media.as_ref().is_some_and(|media| media.is_image() == image);
        rows.map_or(!image, |rows| rows.examples.iter().any(is_such))
    };
    let all = spec.videos().into_iter().map(|video| with_media(architecture, text, &video, [has(false), has(true)]));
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
