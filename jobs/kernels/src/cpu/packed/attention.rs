//! Attention within runs of rows that see all of each other, with keys and values packed as weights are.

use rayon::prelude::*;

use super::{Encoded, Format, Packed};
use crate::Heads;
use crate::cpu::gemm::View;
use crate::cpu::{build, even_ranges, row, vector, vectorised};

/// Their scores stay in the second-level cache.
const QUERIES_AT_ONCE: usize = 24;
const QUERIES_PER_TASK: usize = 8 * QUERIES_AT_ONCE;

/// One key head of one run.
struct Head {
    keys: Packed,
    values: Packed,
}

impl Head {
    fn new(format: Format, qkv: &[f32], heads: Heads, index: usize) -> Self {
        let (size, width, tokens) = (heads.size, heads.width(), qkv.len() / heads.width());
        let keys = Packed::from_panels(format, tokens, size, |first, keys| {
            for (key, token) in keys.chunks_exact_mut(size).zip(first..) {
                key.copy_from_slice(row(row(qkv, token, width), heads.query + index, size));
            }
        });
        let values = View::new(&qkv[(heads.query + heads.key_value + index) * size..], width);
        Self { keys, values: Packed::of_columns(format, values, size, tokens) }
    }

    /// For query head `index` of some rows.
    fn attend(&self, qkv: &[f32], heads: Heads, index: usize) -> Vec<f32> {
        let (size, width, tokens) = (heads.size, heads.width(), self.keys.outputs);
        let (mut scores, mut out) = (vec![0.0; QUERIES_AT_ONCE * tokens], vec![0.0; qkv.len() / width * size]);
        let (mut queries, mut weights, mut sums) = (Encoded::default(), Encoded::default(), [0.0; QUERIES_AT_ONCE]);
        for (qkv, out) in qkv.chunks(QUERIES_AT_ONCE * width).zip(out.chunks_mut(QUERIES_AT_ONCE * size)) {
            let scores = &mut scores[..qkv.len() / width * tokens];
            self.keys.multiply_into(qkv.chunks_exact(width).map(|qkv| row(qkv, index, size)), &mut queries, scores);
            vectorised(
                #[inline(always)]
                || {
                    for (scores, sum) in scores.chunks_exact_mut(tokens).zip(&mut sums) {
                        *sum = vector::exponentiate_roughly(scores, (size as f32).sqrt());
                    }
                },
            );
            self.values.multiply_into(scores.chunks_exact(tokens), &mut weights, out);
            out.chunks_exact_mut(size).zip(sums).for_each(|(out, sum)| vector::scale(out, 1.0 / sum));
        }
        out
    }
}

pub fn attention(format: Format, mut qkv: &[f32], heads: Heads, lengths: &[usize]) -> Vec<f32> {
    let (rows, width) = (qkv.len() / heads.width(), heads.width());
    let runs: Vec<_> = lengths.iter().filter_map(|length| qkv.split_off(..length * width)).collect();
    let of_head = |key: usize| {
        let of_run = |&qkv: &&[f32]| {
            let head = Head::new(format, qkv, heads, key / heads.group());
            let pieces = Vec::from_iter(even_ranges(qkv.len() / width, QUERIES_PER_TASK));
            let attend =
                |rows: std::ops::Range<usize>| head.attend(&qkv[rows.start * width..rows.end * width], heads, key);
            pieces.into_par_iter().map(attend).collect::<Vec<_>>()
        };
        runs.par_iter().flat_map_iter(of_run).collect::<Vec<_>>().concat()
    };
    let by_head: Vec<_> = (0..heads.query).into_par_iter().with_max_len(1).map(of_head).collect();
    build(rows * heads.query_width(), QUERIES_AT_ONCE * heads.query_width(), |piece, out| {
        for (out, token) in out.chunks_exact_mut(heads.query_width()).zip(piece * QUERIES_AT_ONCE..) {
            out.chunks_exact_mut(heads.size)
                .zip(&by_head)
                .for_each(|(out, own)| out.copy_from_slice(row(own, token, heads.size)));
        }
    })
}
