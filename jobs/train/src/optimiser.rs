//! AdamW with clipping, on this rank's share of the f32 weights.

use candle_core::{DType, Tensor};
use reelproof_feed::model_failure;
use reelproof_kernels::{AdamW, Moments, Ops};
use reelproof_model::Parameter;
use reelproof_spec::{Result, Training};
use reelproof_team::{Team, share_length};

pub struct Optimiser {
    pub parameters: Vec<Parameter>,
    /// One for each parameter.
    pub shares: Vec<Share>,
    /// Fewer than the steps, if any were skipped.
    pub updates: u64,
    /// Set if an update or a step ended halfway. Such a state must not be saved.
    pub torn: bool,
}

/// A run of one flattened parameter.
pub struct Share {
    pub weights: Tensor,
    pub moments: Moments,
}

/// The start of a share, with the zeros that fill it up, in memory of its own.
pub fn filled_up(values: &Tensor, parameter: &Parameter, team: &Team) -> candle_core::Result<Tensor> {
    let missing = share_length(parameter.values(), team.ranks()) - values.elem_count();
    values.force_contiguous()?.to_dtype(DType::F32)?.pad_with_zeros(0, 0, missing)
}

impl Optimiser {
    /// `read` gives a parameter's whole first value, by its index.
    pub fn new(
        parameters: Vec<Parameter>,
        team: &Team,
        read: impl Fn(usize, &Parameter) -> reelproof_model::Result<Tensor>,
    ) -> Result<Self> {
        let share = |(index, parameter): (usize, &Parameter)| -> reelproof_model::Result<Share> {
            let (whole, own) = (read(index, parameter)?.flatten_all()?, team.share(parameter.values()));
            let weights = match own.is_empty() {
                true => Tensor::zeros(share_length(parameter.values(), team.ranks()), DType::F32, whole.device())?,
                false => filled_up(&whole.narrow(0, own.start, own.len())?, parameter, team)?,
            };
            Ok(Share { moments: Moments { first: weights.zeros_like()?, second: weights.zeros_like()? }, weights })
        };
        let shares = parameters.iter().enumerate().map(share).collect::<Result<_, _>>().map_err(model_failure)?;
        Ok(Self { parameters, shares, updates: 0, torn: false })
    }

    /// A parameter's whole value, from all ranks.
    pub fn gather(&self, index: usize, team: &Team) -> Result<Tensor> {
        team.all_gather(&self.shares[index].weights, &self.parameters[index].shape)
    }

    /// Takes this rank's share of each gradient, and what to multiply it by. Returns the whole gradient's length before
    /// clipping; if that isn't finite, nothing has changed.
    pub fn update(
        &mut self,
        ops: &Ops,
        team: &Team,
        (gradients, scale): (Vec<Tensor>, f64),
        learning_rate: f64,
        settings: &Training,
    ) -> Result<f64> {
        let squares: f64 =
            ops.map(&gradients, |gradient| ops.sum_of_squares(gradient)).map_err(model_failure)?.iter().sum();
        let length = scale * team.exchange(squares.to_bits())?.into_iter().map(f64::from_bits).sum::<f64>().sqrt();
        if !length.is_finite() {
            return Ok(length);
        }
        let (gradient_scale, update) = (scale * (settings.max_grad_norm / (length + 1e-6)).min(1.0), self.updates + 1);
        self.torn = true;
        let each = self.shares.iter_mut().zip(&self.parameters).zip(gradients);
        let updated = ops.map(each, |((share, parameter), gradient)| {
            let weight_decay = if parameter.shape.len() > 1 { settings.weight_decay } else { 0.0 };
            let step = AdamW { learning_rate, weight_decay, update, gradient_scale };
            ops.adamw(&mut share.weights, &gradient, &mut share.moments, step)
        });
        updated.map_err(model_failure)?;
        (self.updates, self.torn) = (update, false);
        Ok(length)
    }
}
