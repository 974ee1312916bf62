//! Log-probabilities of target tokens, a few rows of logits at a time.

use std::sync::OnceLock;

use candle_core::{DType, Result, Tensor, bail};

use crate::cpu::vector::{log_softmax_at, scale};
use crate::cpu::{self, even_ranges};
use crate::{Linear, Ops};

/// The most logits that exist at once, unless a dozen rows are more.
const LOGITS_AT_ONCE: usize = 5 << 20;

/// How logits become probabilities.
#[derive(Clone, Copy)]
pub struct Softmax<'a> {
    pub temperature: f32,
    /// Tokens whose probability is zero.
    pub banned: &'a [u32],
}

impl Softmax<'_> {
    pub const PLAIN: Softmax<'static> = Softmax { temperature: 1.0, banned: &[] };

    pub fn ban(&self, logits: &mut [f32]) {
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
        if let Some(token) = targets.iter().chain(softmax.banned).find(|&&token| token as usize >= head.outputs()) {
            bail!("token {token} is outside the model's vocabulary of {}", head.outputs());
        }
        let (mut log_probs, mut gradients) = (Vec::new(), Vec::new());
        for rows in even_ranges(targets.len(), (LOGITS_AT_ONCE / head.outputs()).max(12)) {
            let logits = head.forward(&hidden.narrow(0, rows.start, rows.len())?)?;
            let version = if self.tuned { tuned } else { portable };
            let (values, d_logits) = version(&logits, &targets[rows], softmax)?;
            log_probs.extend(values);
            if with_gradient {
                gradients.push(head.backward(&d_logits)?);
            }
        }
        Ok((log_probs, with_gradient.then(|| Tensor::cat(&gradients, 0)).transpose()?))
    }
}

fn portable(logits: &Tensor, targets: &[u32], softmax: Softmax) -> Result<(Vec<f32>, Tensor)> {
    let (vocabulary, device, temperature) = (logits.dim(1)?, logits.device(), f64::from(softmax.temperature));
    let mut mask = vec![0.0; vocabulary];
    softmax.ban(&mut mask);
    let logits = (logits / temperature)?.broadcast_add(&Tensor::new(mask, device)?)?;
    let shifted = logits.broadcast_sub(&logits.max_keepdim(1)?)?;
    let all = shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(1)?.log()?)?;
    let targets = Tensor::new(targets, device)?.unsqueeze(1)?;
    let hit = targets.broadcast_eq(&Tensor::arange(0, vocabulary as u32, device)?)?.to_dtype(DType::F32)?;
    Ok((all.gather(&targets, 1)?.flatten_all()?.to_vec1()?, ((hit - all.exp()?)? / temperature)?))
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
