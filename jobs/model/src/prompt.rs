//! The tokens that a model reads and writes.

use crate::chat::Piece;
use crate::network::decoder::Position;
use crate::{Model, ModelError, Result, Said, Visual};

#[derive(Clone)]
pub struct Prompt {
    pub tokens: Vec<u32>,
    /// The tokens up to here are the same for every question about one clip. Zero without media.
    pub media_end: usize,
    /// Of the tokens up to `media_end`. Text goes on from the largest.
    pub positions: Vec<Position>,
    /// With the token that stands for its features.
    pub(crate) visual: Option<(u32, Visual)>,
}

impl Model {
    /// One user turn, with the media before the text.
    pub fn prompt(&self, visual: Option<&Visual>, text: &str) -> Result<Prompt> {
        self.prompt_after(&[], visual, text, 0)
    }

    /// Refuses a prompt that leaves no room for `new_tokens`.
    pub fn prompt_after(
        &self,
        earlier: &[Said],
        visual: Option<&Visual>,
        text: &str,
        new_tokens: usize,
    ) -> Result<Prompt> {
        let prompt = self.lay_out(earlier, visual, text)?;
        self.architecture.check_length(prompt.tokens.len() + new_tokens).map(|()| prompt)
    }

    fn lay_out(&self, earlier: &[Said], visual: Option<&Visual>, text: &str) -> Result<Prompt> {
        let Some(visual) = visual else {
            let pieces = self.chat.question(earlier, self.architecture.sees().then_some(&[]), text)?;
            return Ok(Prompt {
                tokens: self.chat.encode(&pieces)?,
                media_end: 0,
                positions: Vec::new(),
                visual: None,
            });
        };
        let (vision, layout) = (self.architecture.vision()?, &visual.layout);
        let mut pieces = self.chat.question(earlier, Some(&[vision.content_part(layout)]), text)?;
        let placeholder = self.chat.special(vision.placeholder(layout))?;
        let dropped = || ModelError::Invalid("the model's chat template leaves out the media".into());
        let place = pieces.iter().position(|piece| *piece == Piece::Special(placeholder)).ok_or_else(dropped)?;
        pieces.splice(place..=place, vision.expand(layout, &self.chat)?);
        let tokens = self.chat.encode(&pieces)?;
        let media_end = tokens.iter().rposition(|&token| token == placeholder).ok_or_else(dropped)? + 1;

        let (mut positions, mut next) = (Vec::new(), 0);
        for run in tokens[..media_end].chunk_by(|&a, &b| a == placeholder && b == placeholder) {
            let offsets = if run[0] == placeholder { vision.positions(layout, run.len()) } else { vec![[0; 3]] };
            positions.extend(offsets.iter().map(|offset| offset.map(|place| next + place)));
            next += 1 + offsets.as_flattened().iter().max().unwrap_or(&0);
        }
        Ok(Prompt { tokens, media_end, positions, visual: Some((placeholder, visual.clone())) })
    }

    /// The tokens that say `text` after a prompt, through the stop token.
    pub fn reply(&self, text: &str) -> Result<Vec<u32>> {
        self.chat.reply(self.architecture.sees(), text)
    }

    /// The text before the stop token.
    pub fn text(&self, tokens: &[u32]) -> Result<String> {
        self.chat.decode(tokens)
    }
}
