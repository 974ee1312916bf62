//! Sums gradients over the ranks as backward passes find them, and keeps only this rank's share.
//!
//! Ranks must reduce the same tensors in the same order, whatever their rows. So in each round every rank reduces
//! every parameter once, with zeros for those that its pass didn't reach, or for all if it had no row.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use reelproof_feed::{caller_error, model_failure};
use reelproof_model::{Gradients, Parameter, Sink};
use reelproof_spec::{Reason, Result};
use reelproof_team::{Team, share_length};

pub struct Reducer<'a> {
    team: &'a mut Team,
    device: &'a Device,
    /// In the order that a backward pass finishes them.
    parameters: &'a [Parameter],
    places: HashMap<&'a str, usize>,
    sums: Vec<Option<Tensor>>,
    /// The first parameter that this round hasn't reduced.
    next: usize,
}

impl<'a> Reducer<'a> {
    pub fn new(team: &'a mut Team, device: &'a Device, parameters: &'a [Parameter]) -> Self {
        let places = parameters.iter().map(|parameter| parameter.name.as_str()).zip(0..).collect();
        Self { team, device, parameters, places, sums: vec![None; parameters.len()], next: 0 }
    }

    fn zeros(&self, values: usize) -> Result<Tensor> {
        Tensor::zeros(values, DType::F32, self.device).map_err(model_failure)
    }

    pub fn reduce_next(&mut self, gradient: &Tensor) -> Result<()> {
        let (share, sum) = (self.team.reduce_scatter(gradient)?, &mut self.sums[self.next]);
        *sum = Some(sum.take().map_or(Ok(share.clone()), |sum| sum + &share).map_err(model_failure)?);
        self.next += 1;
        Ok(())
    }

    fn skip_to(&mut self, place: usize) -> Result<()> {
        while self.next < place && self.team.ranks() > 1 {
            self.reduce_next(&self.zeros(self.parameters[self.next].values())?)?;
        }
        self.next = place;
        Ok(())
    }

    pub fn end_round(&mut self) -> Result<()> {
        self.skip_to(self.parameters.len())?;
        self.next = 0;
        Ok(())
    }

    pub fn into_shares(mut self) -> Result<Vec<Tensor>> {
        let or_zeros = |(sum, parameter): (Option<Tensor>, &Parameter), this: &Self| {
            sum.map_or_else(|| this.zeros(share_length(parameter.values(), this.team.ranks())), Ok)
        };
        std::mem::take(&mut self.sums).into_iter().zip(self.parameters).map(|each| or_zeros(each, &self)).collect()
    }

    fn reduce(&mut self, found: Gradients) -> Result<()> {
        let mut found: Vec<_> = found
            .0
            .into_iter()
            .map(|(name, gradient)| (self.places.get(name.as_str()).copied(), name, gradient))
            .collect();
        found.sort_by_key(|(place, ..)| *place);
        for (place, name, gradient) in found {
            let out_of_turn = || Reason::WorkerCrashed.because(format!("the gradient of {name} came out of turn"));
            self.skip_to(place.filter(|&place| place >= self.next).ok_or_else(out_of_turn)?)?;
            self.reduce_next(&gradient)?;
        }
        Ok(())
    }
}

impl Sink for Reducer<'_> {
    fn take(&mut self, found: Gradients) -> reelproof_model::Result<()> {
        self.reduce(found).map_err(caller_error)
    }
}
