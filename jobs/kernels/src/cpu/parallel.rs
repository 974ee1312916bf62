//! Shares work among threads.
//!
//! It is split by shape alone and partial sums are added in order, so results don't depend on thread timing.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::{matrix, vectorised};

/// Below this many values, a second thread costs more than it saves.
const VALUES_PER_TASK: usize = 8192;

/// Builds a vector from zeros in parallel, `size` values to a call of `fill`, which also gets the piece's index.
/// Each piece is zeroed just before it is filled, which saves a pass over memory on one thread.
pub fn build<T: Copy + Default + Send>(length: usize, size: usize, fill: impl Fn(usize, &mut [T]) + Sync) -> Vec<T> {
    build_pieces(&Vec::from_iter((0..length).step_by(size).map(|start| size.min(length - start))), fill)
}

/// The same with pieces of any sizes.
pub fn build_pieces<T: Copy + Default + Send>(sizes: &[usize], fill: impl Fn(usize, &mut [T]) + Sync) -> Vec<T> {
    let length = sizes.iter().sum();
    let mut out = Vec::with_capacity(length);
    let mut rest = &mut out.spare_capacity_mut()[..length];
    Vec::from_iter(sizes.iter().filter_map(|&size| rest.split_off_mut(..size))).into_par_iter().enumerate().for_each(
        |(index, piece)| {
            piece.fill(MaybeUninit::new(T::default()));
            // SAFETY: the whole piece was written on the line above.
            fill(index, unsafe { piece.assume_init_mut() });
        },
    );
    // SAFETY: the pieces cover `length` values.
    unsafe { out.set_len(length) };
    out
}

/// Does `work` for each item in parallel, with the threads taking them from the first to the last.
pub fn in_turn<I: Sync, T: Send + Sync>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let (next, results) = (AtomicUsize::new(0), Vec::from_iter(items.iter().map(|_| OnceLock::new())));
    (0..items.len()).into_par_iter().with_max_len(1).for_each(|_| {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let _ = results[index].set(work(&items[index]));
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Builds a matrix row by row, in parallel. `fill` must be `#[inline(always)]` to get this CPU's vector instructions.
pub fn map_rows(rows: usize, columns: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Result<Tensor> {
    let rows_per_task = VALUES_PER_TASK.div_ceil(columns);
    let out = build(rows * columns, rows_per_task * columns, |task, piece| {
        vectorised(
            #[inline(always)]
            || {
                for (index, row) in piece.chunks_exact_mut(columns).enumerate() {
                    fill(task * rows_per_task + index, row);
                }
            },
        );
    });
    matrix(out, columns)
}

/// Splits `0..total` into the fewest ranges of at most `most`, as even as they can be.
pub fn even_ranges(total: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let count = total.div_ceil(most);
    (0..count).map(move |index| index * total / count..(index + 1) * total / count)
}
