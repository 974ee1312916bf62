//! A loaded model, and the prompts that it reads.

use std::path::Path;

use candle_core::Tensor;

use crate::chat::{Chat, Piece};
use crate::decoder::Decoder;
use crate::files::Weights;
use crate::{Architecture, ModelError, Ops, Result, Vision, Visual};

pub struct Model {
    pub(crate) decoder: Decoder,
    pub(crate) chat: Chat,
    vision: Option<Box<dyn Vision>>,
    banned: Vec<u32>,
}

pub struct Prompt {
    pub tokens: Vec<u32>,
    /// The tokens up to here are the same for every question about one clip. Zero without media.
    pub media_end: usize,
    features: Option<(u32, Tensor)>,
}

impl Model {
    pub fn load(folder: &Path, ops: Ops) -> Result<Self> {
        let (architecture, weights) = (Architecture::of(folder)?, Weights::of_model(folder, ops.device())?);
        let (chat, decoder) =
            rayon::join(|| Chat::load(folder), || Decoder::load(&weights, &architecture, ops.clone()));
        let (chat, decoder) = (chat?, decoder?);
        let (named, vocabulary) = (chat.vocabulary() as u32, decoder.config.vocabulary as u32);
        if chat.stops.iter().any(|&stop| stop >= vocabulary) || named > vocabulary {
            return Err(ModelError::in_file(folder, "its tokenizer or stop tokens exceed the model's vocab_size"));
        }
        let vision = architecture.vision.map(|open| open(folder, &chat, &ops)).transpose()?;
        let visual_tokens = vision.iter().flat_map(|vision| vision.visual_tokens()).copied();
        Ok(Self { banned: visual_tokens.chain(named..vocabulary).collect(), decoder, chat, vision })
    }

    pub fn ops(&self) -> &Ops {
        &self.decoder.ops
    }

    pub fn vision(&self) -> Result<&dyn Vision> {
        let blind = || ModelError::Invalid("this model reads only text; use a video-language model".into());
        self.vision.as_deref().ok_or_else(blind)
    }

    /// Tokens that are never sampled: visual markers, and padding of the vocabulary.
    pub fn banned(&self) -> &[u32] {
        &self.banned
    }

    /// One user turn, with the media before the text.
    pub fn prompt(&self, visual: Option<&Visual>, text: &str) -> Result<Prompt> {
        let Some(visual) = visual else {
            let pieces = self.chat.question(self.vision.is_some().then_some(&[]), text)?;
            return Ok(Prompt { tokens: self.chat.encode(&pieces)?, media_end: 0, features: None });
        };
        let vision = self.vision()?;
        let mut pieces = self.chat.question(Some(&[vision.content_part(visual)]), text)?;
        let placeholder = vision.placeholder();
        let dropped = || ModelError::Invalid("the model's chat template leaves out the media".into());
        let place = pieces.iter().position(|piece| *piece == Piece::Special(placeholder)).ok_or_else(dropped)?;
        pieces.splice(place..=place, vision.expand(visual)?);
        let tokens = self.chat.encode(&pieces)?;
        let media_end = tokens.iter().rposition(|&token| token == placeholder).ok_or_else(dropped)? + 1;
        Ok(Prompt { tokens, media_end, features: Some((placeholder, visual.features.clone())) })
    }

    /// The tokens that say `text` after a prompt, through the stop token.
    pub fn reply(&self, text: &str) -> Result<Vec<u32>> {
        self.chat.reply(self.vision.is_some(), text)
    }

    /// The text before the stop token.
    pub fn text(&self, tokens: &[u32]) -> Result<String> {
        self.chat.decode(tokens)
    }

    pub fn check_length(&self, tokens: usize) -> Result<()> {
        let limit = self.decoder.config.context;
        if tokens > limit { Err(ModelError::TooLong { tokens, limit }) } else { Ok(()) }
    }

    /// The decoder's input for a prompt's first `count` tokens, which must take in all of its media.
    pub(crate) fn embed(&self, prompt: &Prompt, count: usize) -> Result<Tensor> {
        let tokens = &prompt.tokens[..count];
        let text = self.decoder.embed(tokens)?;
        let Some((placeholder, features)) = &prompt.features else { return Ok(text) };
        let mut feature_rows = count as u32..;
        let source = |(&token, row)| if token == *placeholder { feature_rows.next() } else { Some(row) };
        let rows: Vec<u32> = tokens.iter().zip(0..).filter_map(source).collect();
        if feature_rows.start as usize != count + features.dim(0)? {
            return Err(candle_core::Error::msg("the prompt's placeholders don't match its features").into());
        }
        Ok(Tensor::cat(&[&text, features], 0)?.index_select(&Tensor::new(rows, self.ops().device())?, 0)?)
    }
}
