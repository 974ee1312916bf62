//! Draws a token from each row of logits, which stay on their device.
//!
//! The vocabulary is cut into blocks. Only the blocks' total probabilities, and then the one block that a draw falls
//! in, come to the host.

use candle_core::{Device, Result, Tensor};

use crate::cpu::vector::{log_softmax_at, sum_by};
use crate::cpu::{self, map_rows, row, values};
use crate::{Ops, Softmax};

const BLOCK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drawn {
    pub token: u32,
    /// Before `top_p` narrows the distribution.
    pub log_prob: f32,
}

/// A row's search for a token among the likeliest that together reach `top_p`. Nothing is sorted: a draw that falls
/// outside them rules out every token that is no likelier, and is made again.
#[derive(Clone, Default)]
struct Search {
    candidate: Option<(usize, f32)>,
    ended: bool,
}

impl Search {
    fn floor(&self) -> f32 {
        self.candidate.map_or(0.0, |(_, probability)| probability)
    }
}

/// The item that `target` falls in, and how far into it. Rounding can't carry it past the last one with any weight.
fn locate(weights: impl Iterator<Item = f32>, mut target: f64) -> Option<(usize, f64)> {
    let mut found = None;
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        found = Some((index, target));
        target -= f64::from(weight);
        if target < 0.0 {
            break;
        }
    }
    found
}

impl Ops {
    /// Each row's likeliest token, or None where its logits aren't finite.
    pub fn most_likely(&self, logits: &Tensor, softmax: Softmax) -> Result<Vec<Option<Drawn>>> {
        let probabilities = self.probabilities(logits, softmax)?;
        let tokens = probabilities.argmax_keepdim(1)?.clamp(0_u32, logits.dim(1)? as u32 - 1)?;
        let chosen = probabilities.gather(&tokens, 1)?.flatten_all()?.to_vec1::<f32>()?;
        let drawn = |(token, p): (u32, f32)| (p > 0.0).then(|| Drawn { token, log_prob: p.ln() });
        Ok(tokens.flatten_all()?.to_vec1()?.into_iter().zip(chosen).map(drawn).collect())
    }

    /// A token for each row, or None where its logits aren't finite. `uniform` gives a row's next number in [0, 1).
    pub fn draw(
        &self,
        logits: &Tensor,
        softmax: Softmax,
        top_p: f32,
        mut uniform: impl FnMut(usize) -> f64,
    ) -> Result<Vec<Option<Drawn>>> {
        let probabilities = self.probabilities(logits, softmax)?;
        let (rows, blocks_in_a_row) = (probabilities.dim(0)?, probabilities.dim(1)? / BLOCK);
        let (blocks, mut searches) = (probabilities.reshape(((), BLOCK))?, vec![Search::default(); rows]);
        while searches.iter().any(|search| !search.ended) {
            let floors: Vec<_> = searches.iter().map(Search::floor).collect();
            let mut hits = Vec::new();
            for (row, (search, masses)) in searches.iter_mut().zip(self.masses(&probabilities, &floors)?).enumerate() {
                let mass: f64 = masses.iter().copied().map(f64::from).sum();
                search.ended |= search.candidate.is_some() && mass < f64::from(top_p);
                let hit = (!search.ended).then(|| locate(masses.into_iter(), uniform(row) * mass)).flatten();
                search.ended = hit.is_none();
                hits.extend(hit.map(|(block, target)| (row, block, target)));
            }
            if hits.is_empty() {
                break;
            }
            let chosen = hits.iter().map(|(row, block, _)| (row * blocks_in_a_row + block) as u32);
            let chosen = blocks.index_select(&Tensor::from_iter(chosen, &self.device)?, 0)?.to_vec2::<f32>()?;
            for ((row, block, target), values) in hits.into_iter().zip(chosen) {
                let allowed = values.iter().map(|&p| if p > floors[row] { p } else { 0.0 });
                let candidate = locate(allowed, target).map(|(index, _)| (block * BLOCK + index, values[index]));
                searches[row] = Search { ended: top_p >= 1.0 || candidate.is_none(), candidate };
            }
        }
        let drawn = |(token, p): (usize, f32)| Drawn { token: token as u32, log_prob: p.ln() };
        Ok(searches.into_iter().map(|search| search.candidate.map(drawn)).collect())
    }

    /// Padded with zeros to whole blocks.
    fn probabilities(&self, logits: &Tensor, softmax: Softmax) -> Result<Tensor> {
        let (rows, vocabulary) = logits.dims2()?;
        let width = vocabulary.next_multiple_of(BLOCK);
        if !self.tuned {
            return softmax.logarithms(logits)?.exp()?.pad_with_zeros(1, 0, width - vocabulary)?.contiguous();
        }
        let logits = &*values(logits)?;
        let fill = |index, out: &mut [f32]| {
            let out = &mut out[..vocabulary];
            out.copy_from_slice(row(logits, index, vocabulary));
            softmax.ban(out);
            log_softmax_at(out, softmax.temperature, 0);
        };
        Tensor::from_vec(cpu::build(rows * width, width, fill), (rows, width), &Device::Cpu)
    }

    /// For each block of each row, the sum of its probabilities that are above the row's floor.
    fn masses(&self, probabilities: &Tensor, floors: &[f32]) -> Result<Vec<Vec<f32>>> {
        let (rows, width) = probabilities.dims2()?;
        if !self.tuned {
            let above = probabilities.broadcast_gt(&Tensor::new(floors, &self.device)?.unsqueeze(1)?)?;
            let kept = above.where_cond(probabilities, &probabilities.zeros_like()?)?;
            return kept.reshape((rows, (), BLOCK))?.sum(2)?.to_vec2();
        }
        let probabilities = &*values(probabilities)?;
        map_rows(
            rows,
            width / BLOCK,
            #[inline(always)]
            |index, out| {
                for (out, block) in out.iter_mut().zip(row(probabilities, index, width).chunks_exact(BLOCK)) {
                    *out = sum_by(block, |p| if p > floors[index] { p } else { 0.0 });
                }
            },
        )?
        .to_vec2()
    }
}
