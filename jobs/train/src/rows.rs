//! This rank's rows of one update, and the gradient that they add up to.

use candle_core::Tensor;
use reelproof_feed::{Clips, Example, check_stop, model_failure};
use reelproof_model::{Adapter, Gradients, Model, Prompt, Sink, Visual};
use reelproof_scoring::Prompts;
use reelproof_spec::{PromptStyle, Reason, Result, Work};

use crate::prompt_style;
use crate::reducer::Reducer;

pub struct Turn<'a> {
    pub example: &'a Example,
    pub style: PromptStyle,
    pub prompt: Prompt,
    /// Of the row's clip, if it is a video.
    pub duration: Option<f64>,
    /// Among the rows of all ranks.
    pub index: usize,
}

/// A row's index in its batch, with its share of the loss and its outcome unless they aren't finite.
pub(crate) type RowResult<T> = (usize, Option<(f64, T)>);

/// The rows' results, and this rank's share of the whole batch's gradient.
pub(crate) type Finished<T> = (Vec<RowResult<T>>, Vec<Tensor>);

pub struct Rows<'a, 'c, T> {
    /// Of all ranks.
    pub batch: &'a [&'a Example],
    pub step: u64,
    /// Within the step, from 0.
    pub update: u32,
    pub work: &'a Work,
    pub(crate) model: &'a Model,
    pub(crate) prompts: &'a Prompts,
    pub(crate) clips: &'a mut Clips<'c>,
    pub(crate) own: std::iter::StepBy<std::ops::Range<usize>>,
    pub(crate) reducer: Reducer<'a>,
    /// An adapter's gradient is small, so it is summed here and reduced once.
    pub(crate) of_adapter: Option<(&'a Adapter, Gradients)>,
    pub(crate) results: Vec<RowResult<T>>,
    pub(crate) stop: &'a std::sync::atomic::AtomicBool,
}

impl<'a, T> Rows<'a, '_, T> {
    pub fn next_turn(&mut self) -> Result<Option<Turn<'a>>> {
        let Some(index) = self.own.next() else { return Ok(None) };
        self.check_stop()?;
        let (example, style) = (self.batch[index], prompt_style(self.work, self.batch[index]));
        let visual = self.clips.next_visual().map_err(|failure| failure.at(example.place()))?;
        let duration = visual.as_ref().and_then(Visual::duration);
        let text = self.prompts.question(&example.row, style, duration)?;
        let prompt = self.model.prompt(visual.as_ref(), &text).map_err(|error| example.failure(error))?;
        Ok(Some(Turn { example, style, prompt, duration, index }))
    }

    /// A step may take longer than the grace period, so it is given up, unless it has begun to change the weights.
    fn check_stop(&self) -> Result<()> {
        if self.update == 0 { check_stop(self.stop) } else { Ok(()) }
    }

    /// Gets on with the next clip, in this step or the next.
    pub fn work_ahead(&mut self) {
        self.clips.prepare_next();
    }

    /// `run` hands its sink the gradient of the row's share of the loss, and returns that share.
    pub fn learn(
        &mut self,
        turn: &Turn,
        run: impl FnOnce(&mut dyn Sink) -> reelproof_model::Result<(f64, T)>,
    ) -> Result<()> {
        self.check_stop()?;
        let sink: &mut dyn Sink = match &mut self.of_adapter {
            Some((_, sum)) => sum,
            None => &mut self.reducer,
        };
        let result = match run(sink).map_err(|error| turn.example.failure(error)) {
            Err(failure) if failure.reason == Reason::NotFinite => None,
            other => Some(other?).filter(|(loss, _)| loss.is_finite()),
        };
        self.results.push((turn.index, result));
        if self.of_adapter.is_none() { self.reducer.end_round() } else { Ok(()) }
    }

    /// Every rank must have `rounds`.
    pub(crate) fn finish(mut self, rounds: usize) -> Result<Finished<T>> {
        match &self.of_adapter {
            Some((adapter, sum)) => {
                let gradients = adapter.gradients(sum).map_err(model_failure)?;
                gradients.iter().try_for_each(|gradient| self.reducer.reduce_next(gradient))?;
            }
            None => (self.results.len()..rounds).try_for_each(|_| self.reducer.end_round())?,
        }
        Ok((self.results, self.reducer.into_shares()?))
    }
}
