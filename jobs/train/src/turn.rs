//! One row, ready for the model.

use reelproof_feed::{Clips, Example};
use reelproof_model::{Model, Prompt, Visual};
use reelproof_scoring::Prompts;
use reelproof_spec::{PromptStyle, Result, Work};

use crate::prompt_style;

pub struct Turn<'a> {
    pub example: &'a Example,
    pub style: PromptStyle,
    pub prompt: Prompt,
    /// Of the row's clip, if it is a video.
    pub duration: Option<f64>,
    /// Among the rows of all ranks.
    pub index: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Prompter<'a> {
    pub work: &'a Work,
    pub model: &'a Model,
    pub prompts: &'a Prompts,
}

impl Prompter<'_> {
    /// The row's clip must be the next.
    pub fn turn<'e>(&self, example: &'e Example, index: usize, clips: &mut Clips) -> Result<Turn<'e>> {
        let visual = clips.next_visual().map_err(|failure| failure.at(example.place()))?;
        let (style, duration) = (prompt_style(self.work, example), visual.as_ref().and_then(Visual::duration));
        let text = self.prompts.question(&example.row, style, duration)?;
        let prompt = self.model.prompt_after(&example.earlier(), visual.as_ref(), &text, 0);
        Ok(Turn { prompt: prompt.map_err(|error| example.failure(error))?, example, style, duration, index })
    }
}
