//! Log-probabilities of target tokens, a few rows of logits at a time.

use std::ops::Range;
use std::sync::OnceLock;

use candle_core::{DType, Result, Tensor, bail};

use crate::cpu::vector::{log_softmax_at, scale};
use crate::cpu::{self, even_ranges};
use crate::{Linear, Ops};

/// How logits become probabilities.
#[derive(Clone, Copy)]
pub struct Softmax<'a> {
    pub temperature: f32,
    /// Tokens whose probability is zero.
    pub banned: &'a [u32],
}

impl Softmax<'_> {
    pub const PLAIN: Softmax<'static> = Softmax { temperature: 1.0, banned: &[] };

    /// The portable form of the distribution: every token's log-probability.
    pub(crate) fn logarithms(&self, logits: &Tensor) -> Result<Tensor> {
        let mut mask = vec![0.0; logits.dim(1)?];
        self.ban(&mut mask);
        let logits = (logits / f64::from(self.temperature))?.broadcast_add(&Tensor::new(mask, logits.device())?)?;
        let shifted = logits.broadcast_sub(&logits.max_keepdim(1)?)?;
        shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(1)?.log()?)
    }

    pub(crate) fn ban(&self, logits: &mut [f32]) {
        for &token in self.banned {
            logits[token as usize] = f32::NEG_INFINITY;
        }
    }
}

impl Ops {
    /// The log-probability of each row's target, and on request each one's gradient with respect to its own row.
    ///
    /// Those gradients are as small as `hidden`, and scaling them is the whole backward pass: no logits are kept.
    pub fn log_probs(
        &self,
        hidden: &Tensor,
        head: &Linear,
        targets: &[u32],
        softmax: Softmax,
        with_gradient: bool,
    ) -> Result<(Vec<f32>, Option<Tensor>)> {
        let (mut log_probs, mut gradients) = (Vec::new(), Vec::new());
        self.in_pieces(hidden, head, targets, softmax, |_, values, d_logits| {
            log_probs.extend(values);
            gradients.extend(with_gradient.then(|| head.backward(&d_logits)).transpose()?);
            Ok(())
        })?;
        Ok((log_probs, with_gradient.then(|| Tensor::cat(&gradients, 0)).transpose()?))
    }

    /// The gradient of `hidden`, for a loss with these slopes in the log-probabilities. That of the head's weights is
    /// the largest tensor of all, so it is added to `d_head` in place.
    pub fn log_probs_backward(
        &self,
        (hidden, head): (&Tensor, &Linear),
        targets: &[u32],
        softmax: Softmax,
        slopes: &[f32],
        d_head: &Tensor,
    ) -> Result<Tensor> {
        let mut d_hidden = Vec::new();
        self.in_pieces(hidden, head, targets, softmax, |rows, _, d_logits| {
            let slopes = Tensor::new(&slopes[rows.clone()], &self.device)?.unsqueeze(1)?;
            d_hidden.push(head.backward(&d_logits)?.broadcast_mul(&slopes)?);
            let x = hidden.narrow(0, rows.start, rows.len())?.broadcast_mul(&slopes)?;
            for tokens in even_ranges(head.outputs(), (self.values_at_once / x.dim(1)?).max(1)) {
                let part = self.weight_gradient(&x, &d_logits.narrow(1, tokens.start, tokens.len())?.contiguous()?)?;
                d_head.slice_set(&(d_head.narrow(0, tokens.start, tokens.len())? + part)?, 0, tokens.start)?;
            }
            Ok(())
        })?;
        Tensor::cat(&d_hidden, 0)
    }

    /// Hands `take` some rows' log-probabilities, and each one's gradient with respect to its logits.
    fn in_pieces(
        &self,
        hidden: &Tensor,
        head: &Linear,
        targets: &[u32],
        softmax: Softmax,
        mut take: impl FnMut(Range<usize>, Vec<f32>, Tensor) -> Result<()>,
    ) -> Result<()> {
        if let Some(token) = targets.iter().chain(softmax.banned).find(|&&token| token as usize >= head.outputs()) {
            bail!("token {token} is outside the model's vocabulary of {}", head.outputs());
        }
        for rows in even_ranges(targets.len(), (self.values_at_once / head.outputs()).max(12)) {
            let logits = head.forward(&hidden.narrow(0, rows.start, rows.len())?)?;
            let version = if self.tuned { tuned } else { portable };
            let (values, d_logits) = version(&logits, &targets[rows.clone()], softmax)?;
            drop(logits);
            take(rows, values, d_logits)?;
        }
        Ok(())
    }
}

fn portable(logits: &Tensor, targets: &[u32], softmax: Softmax) -> Result<(Vec<f32>, Tensor)> {
    let (all, targets) = (softmax.logarithms(logits)?, Tensor::new(targets, logits.device())?.unsqueeze(1)?);
    let hit =
        targets.broadcast_eq(&Tensor::arange(0, logits.dim(1)? as u32, logits.device())?)?.to_dtype(DType::F32)?;
    Ok((all.gather(&targets, 1)?.flatten_all()?.to_vec1()?, ((hit - all.exp()?)? / f64::from(softmax.temperature))?))
}

fn tuned(logits: &Tensor, targets: &[u32], softmax: Softmax) -> Result<(Vec<f32>, Tensor)> {
    let (vocabulary, logits) = (logits.dim(1)?, &*cpu::values(logits)?);
    let log_probs = vec![OnceLock::new(); targets.len()];
    let gradients = cpu::build(logits.len(), vocabulary, |index, row| {
        let target = targets[index] as usize;
        row.copy_from_slice(cpu::row(logits, index, vocabulary));
        softmax.ban(row);
        log_probs[index].get_or_init(|| log_softmax_at(row, softmax.temperature, target));
        row[target] -= 1.0;
        scale(row, -1.0 / softmax.temperature);
    });
    Ok((log_probs.into_iter().filter_map(OnceLock::into_inner).collect(), cpu::matrix(gradients, vocabulary)?))
}
