//! LoRA in f32, added in place to a layer's result.

use std::ops::Range;

use candle_core::{Result, bail};
use rayon::prelude::*;

use super::gemm::{Product, View};
use super::{even_ranges, matrix, transpose, values, vector};
use crate::Factors;

const ROWS_PER_TASK: usize = 24;
/// Partial gradients are summed over at most this many pieces of the rows.
const GRADIENT_PIECES: usize = 8;
const FEWEST_ROWS_IN_A_PIECE: usize = 192;

/// The factors in both orientations, with the scale folded into `b`.
pub struct Tuned {
    inputs: usize,
    outputs: usize,
    rank: usize,
    scale: f32,
    /// Every part's `a`, stacked.
    a: Vec<f32>,
    a_transposed: Vec<f32>,
    parts: Vec<Part>,
}

struct Part {
    columns: Range<usize>,
    b: Vec<f32>,
    b_transposed: Vec<f32>,
}

impl Tuned {
    pub fn new(factors: &[Factors], scale: f32) -> Result<Self> {
        let Some(first) = factors.first() else { bail!("LoRA needs a pair of factors") };
        let (rank, inputs) = first.a.dims2()?;
        let (mut a, mut parts, mut outputs) = (Vec::new(), Vec::new(), 0);
        for factors in factors {
            a.extend_from_slice(&values(&factors.a)?);
            let b: Vec<f32> = values(&factors.b)?.iter().map(|value| value * scale).collect();
            let columns = outputs..outputs + b.len() / rank;
            outputs = columns.end;
            parts.push(Part { columns, b_transposed: transpose(&b, rank), b });
        }
        Ok(Self { inputs, outputs, rank, scale, a_transposed: transpose(&a, inputs), a, parts })
    }

    fn ranks(&self) -> usize {
        self.rank * self.parts.len()
    }

    /// `x` times every part's `a`.
    fn inner(&self, x: &[f32]) -> Vec<f32> {
        let (rows, ranks) = (x.len() / self.inputs, self.ranks());
        let (left, right) = (View::new(x, self.inputs), View::new(&self.a_transposed, ranks));
        let mut inner = vec![0.0; rows * ranks];
        Product { left, right, rows, depth: self.inputs, columns: ranks }.write(&mut inner, ranks);
        inner
    }

    pub fn add_forward(&self, y: &mut [f32], x: &[f32]) {
        let rows = ROWS_PER_TASK.min((x.len() / self.inputs).div_ceil(2));
        y.par_chunks_mut(rows * self.outputs).zip(x.par_chunks(rows * self.inputs)).for_each(|(y, x)| {
            let (rows, inner) = (x.len() / self.inputs, self.inner(x));
            for (index, part) in self.parts.iter().enumerate() {
                let columns = part.columns.len();
                let left = View::new(&inner[index * self.rank..], self.ranks());
                Product { left, right: View::new(&part.b_transposed, columns), rows, depth: self.rank, columns }
                    .add(&mut y[part.columns.start..], self.outputs);
            }
        });
    }

    /// Adds what reaches the input, given the gradient of [`Self::inner`].
    pub fn add_backward(&self, dx: &mut [f32], d_inner: &[f32]) {
        let (inputs, ranks) = (self.inputs, self.ranks());
        dx.par_chunks_mut(ROWS_PER_TASK * inputs).zip(d_inner.par_chunks(ROWS_PER_TASK * ranks)).for_each(
            |(dx, d_inner)| {
                let (left, right) = (View::new(d_inner, ranks), View::new(&self.a, inputs));
                Product { left, right, rows: dx.len() / inputs, depth: ranks, columns: inputs }.add(dx, inputs);
            },
        );
    }

    /// The gradients of [`Self::inner`] and of the factors.
    pub fn backward(&self, x: &[f32], dy: &[f32]) -> (Vec<f32>, Result<Vec<Factors>>) {
        let (&Self { inputs, outputs, rank, .. }, all_rows) = (self, x.len() / self.inputs);
        let pieces =
            Vec::from_iter(even_ranges(all_rows, all_rows.div_ceil(GRADIENT_PIECES).max(FEWEST_ROWS_IN_A_PIECE)));
        let piece = |Range { start, end }| {
            self.backward_piece(&x[start * inputs..end * inputs], &dy[start * outputs..end * outputs])
        };
        let (d_inner, partial): (Vec<_>, Vec<_>) = pieces.into_par_iter().map(piece).unzip();
        let Some(mut total) = partial.into_iter().reduce(|mut total, piece| {
            vector::add(&mut total, &piece);
            total
        }) else {
            return (Vec::new(), Err(candle_core::Error::msg("LoRA needs at least one row")));
        };
        let (da, db_transposed) = total.split_at_mut(self.a.len());
        vector::scale(db_transposed, self.scale);
        let gradient = |(part, da): (&Part, &[f32])| {
            let db = transpose(&db_transposed[part.columns.start * rank..part.columns.end * rank], part.columns.len());
            Ok(Factors { a: matrix(da.to_vec(), inputs)?, b: matrix(db, rank)? })
        };
        (d_inner.concat(), self.parts.iter().zip(da.chunks(rank * inputs)).map(gradient).collect())
    }

    /// The second has the gradient of the stacked `a`, followed by that of each part's scaled and transposed `b`.
    fn backward_piece(&self, x: &[f32], dy: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let (&Self { inputs, outputs, rank, .. }, ranks) = (self, self.ranks());
        let (mut d_inner, mut gradients) =
            (vec![0.0; x.len() / inputs * ranks], vec![0.0; self.a.len() + outputs * rank]);
        let (da, db) = gradients.split_at_mut(self.a.len());
        let chunks = d_inner.chunks_mut(ROWS_PER_TASK * ranks).zip(x.chunks(ROWS_PER_TASK * inputs));
        for ((d_inner, x), dy) in chunks.zip(dy.chunks(ROWS_PER_TASK * outputs)) {
            let (rows, inner) = (x.len() / inputs, self.inner(x));
            for (index, part) in self.parts.iter().enumerate() {
                let (dy, width) = (View::new(&dy[part.columns.start..], outputs), part.columns.len());
                Product { left: dy, right: View::new(&part.b, rank), rows, depth: width, columns: rank }
                    .write(&mut d_inner[index * rank..], ranks);
                let left = View::new(&inner[index * rank..], ranks).transposed();
                Product { left, right: dy, rows: rank, depth: rows, columns: width }
                    .add(&mut db[part.columns.start * rank..], width);
            }
            let left = View::new(d_inner, ranks).transposed();
            Product { left, right: View::new(x, inputs), rows: ranks, depth: rows, columns: inputs }.add(da, inputs);
        }
        (d_inner, gradients)
    }
}
