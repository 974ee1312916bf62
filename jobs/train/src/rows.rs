//! This rank's rows of one update, and the gradient that they add up to.

use candle_core::Tensor;
use reelproof_feed::{Clips, Example, check_stop, model_failure};
use reelproof_model::{Adapter, Gradients, Sink};
use reelproof_spec::{Reason, Result, Work};
use serde::{Deserialize, Serialize};

use crate::Turn;
use crate::reducer::Reducer;
use crate::turn::Prompter;

#[derive(Serialize, Deserialize)]
pub(crate) enum RowResult<T> {
    /// With its share of the loss.
    Learned(f64, T),
    NotFinite,
    /// With the cause.
    Unusable(String),
}

/// The rows' results, each with its index in the batch, and this rank's share of the whole batch's gradient.
pub(crate) type Finished<T> = (Vec<(usize, RowResult<T>)>, Vec<Tensor>);

pub struct Rows<'a, 'c, T> {
    /// Of all ranks.
    pub batch: &'a [Example],
    pub step: u64,
    /// Within the step, from 0.
    pub update: u32,
    pub work: &'a Work,
    pub(crate) prompter: Prompter<'a>,
    pub(crate) clips: &'a mut Clips<'c>,
    pub(crate) own: std::iter::StepBy<std::ops::Range<usize>>,
    pub(crate) reducer: Reducer<'a>,
    /// An adapter's gradient is small, so it is summed here and reduced once.
    pub(crate) of_adapter: Option<(&'a Adapter, Gradients)>,
    pub(crate) results: Vec<(usize, RowResult<T>)>,
    pub(crate) stop: &'a std::sync::atomic::AtomicBool,
}

impl<'a, T> Rows<'a, '_, T> {
    /// Passes over rows that are unusable.
    pub fn next_turn(&mut self) -> Result<Option<Turn<'a>>> {
        while let Some(index) = self.own.next() {
            self.check_stop()?;
            match self.prompter.turn(&self.batch[index], index, self.clips) {
                Err(failure) if failure.reason == Reason::InvalidData => self.leave_out(index, failure.message),
                other => return other.map(Some),
            }
        }
        Ok(None)
    }

    pub fn leave_out(&mut self, index: usize, cause: String) {
        self.results.push((index, RowResult::Unusable(cause)));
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
            // A reply that doesn't fit is found before any gradient is.
            Err(failure) if failure.reason == Reason::InvalidData => {
                self.leave_out(turn.index, failure.message);
                return Ok(());
            }
            Err(failure) if failure.reason != Reason::NotFinite => return Err(failure),
            Ok((loss, outcome)) if loss.is_finite() => RowResult::Learned(loss, outcome),
            _ => RowResult::NotFinite,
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
            None => {
                let ended = self.results.iter().filter(|(_, result)| !matches!(result, RowResult::Unusable(_))).count();
                (ended..rounds).try_for_each(|_| self.reducer.end_round())?;
            }
        }
        Ok((self.results, self.reducer.into_shares()?))
    }
}
