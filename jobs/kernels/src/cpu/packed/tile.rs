//! The inner loops of a packed product, written once for every instruction set.

use std::ops::Range;

use super::{Encoded, Packed};
use crate::cpu::{even_ranges, vector};

pub const ROWS: usize = 6;

/// A vector of `LANES` pairs of 16-bit words, and the instruction that multiplies two and adds within each pair.
///
/// # Safety
/// Every method needs the implementation's instruction set, and pointers to as much memory as it moves.
pub trait Pairs<const LANES: usize> {
    /// Whether its format has no `block`. A tile then never leaves the registers.
    const ONE_BLOCK: bool;
    type Words: Copy;
    type Sums: Copy;

    unsafe fn zero() -> Self::Sums;
    unsafe fn load(pairs: *const u32) -> Self::Words;
    unsafe fn broadcast(pair: u32) -> Self::Words;
    unsafe fn dot(sums: Self::Sums, a: Self::Words, b: Self::Words) -> Self::Sums;
    /// `out += sums * row_scale * column_scales`
    unsafe fn add_scaled(out: &mut [f32; LANES], sums: Self::Sums, row_scale: f32, column_scales: *const f32);
    unsafe fn prefetch(address: *const u8);
}

#[derive(Clone, Copy)]
pub struct Output(pub *mut f32);

// SAFETY: tasks that share an output write to disjoint parts of it.
unsafe impl Sync for Output {}

/// The encoded input times some panels of the weights.
pub struct Task<'a> {
    pub weights: &'a Packed,
    pub(super) input: &'a Encoded,
    pub bias: Option<&'a [f32]>,
    pub residual: Option<&'a [f32]>,
    pub out: Output,
    pub rows: usize,
    pub panels: Range<usize>,
}

/// # Safety
/// The CPU has `P`'s instructions, the weights' panels are `LANES * VECTORS` wide, the task's slices hold its rows,
/// and nothing else touches its part of an output that has room for them.
#[inline(always)]
pub unsafe fn multiply<P: Pairs<LANES>, const LANES: usize, const VECTORS: usize>(task: &Task) {
    let tiles: Vec<_> = even_ranges(task.rows, ROWS).collect();
    let panel_bytes = task.weights.lines_per_panel() * 64;
    // While one panel is in use, its tiles share the job of fetching the next from memory.
    let step = (LANES * VECTORS * 4).div_ceil(tiles.len());
    for panel in task.panels.clone() {
        let next = task.weights.lines.as_ptr().cast::<u8>().wrapping_add((panel + 1) * panel_bytes);
        for (index, rows) in tiles.iter().enumerate() {
            let row = rows.start;
            let ahead = (next.wrapping_add(index * step * (task.weights.blocks.words / 2)), step);
            // SAFETY: the caller's conditions, for a tile inside the task.
            unsafe {
                match rows.len() {
                    6 => tile::<P, LANES, VECTORS, 6>(task, row, panel, ahead),
                    5 => tile::<P, LANES, VECTORS, 5>(task, row, panel, ahead),
                    4 => tile::<P, LANES, VECTORS, 4>(task, row, panel, ahead),
                    3 => tile::<P, LANES, VECTORS, 3>(task, row, panel, ahead),
                    2 => tile::<P, LANES, VECTORS, 2>(task, row, panel, ahead),
                    _ => tile::<P, LANES, VECTORS, 1>(task, row, panel, ahead),
                }
            }
        }
    }
}

/// # Safety
/// As for [`multiply`], with the tile inside the task.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Indexing by constants keeps the sums in registers.
unsafe fn tile<P: Pairs<LANES>, const LANES: usize, const VECTORS: usize, const HEIGHT: usize>(
    task: &Task,
    first_row: usize,
    panel: usize,
    (mut ahead, step): (*const u8, usize),
) {
    let Packed { blocks, outputs, .. } = *task.weights;
    let (width, pairs) = (LANES * VECTORS, blocks.words / 2);
    let mut totals = [[[0.0; LANES]; VECTORS]; HEIGHT];
    // SAFETY: each row has `pairs` pairs and `blocks.count` scales, and each panel `width` times as many.
    unsafe {
        let mut a = task.input.words.as_ptr().add(first_row * pairs);
        let mut b = task.weights.lines.as_ptr().cast::<u32>().add(panel * pairs * width);
        for block in 0..if P::ONE_BLOCK { 1 } else { blocks.count } {
            let mut sums = [[P::zero(); VECTORS]; HEIGHT];
            for _ in 0..(blocks.size / 2).min(pairs - block * blocks.size / 2) {
                for line in 0..width / 16 {
                    P::prefetch(ahead.wrapping_add(line * 64));
                }
                let mut weights = [P::load(b); VECTORS];
                for vector in 1..VECTORS {
                    weights[vector] = P::load(b.add(vector * LANES));
                }
                for row in 0..HEIGHT {
                    let input = P::broadcast(a.add(row * pairs).read_unaligned());
                    for vector in 0..VECTORS {
                        sums[row][vector] = P::dot(sums[row][vector], input, weights[vector]);
                    }
                }
                (a, b, ahead) = (a.add(1), b.add(width), ahead.wrapping_add(step));
            }
            let column_scales = task.weights.scales.as_ptr().add((panel * blocks.count + block) * width);
            for row in 0..HEIGHT {
                let row_scale = *task.input.scales.get_unchecked((first_row + row) * blocks.count + block);
                for vector in 0..VECTORS {
                    let column_scales = column_scales.add(vector * LANES);
                    P::add_scaled(&mut totals[row][vector], sums[row][vector], row_scale, column_scales);
                }
            }
        }
    }
    let column = panel * width;
    if column + width > outputs {
        // SAFETY: the caller's conditions.
        return unsafe { store_ragged(task, &mut { totals }, first_row, column) };
    }
    for row in 0..HEIGHT {
        for vector in 0..VECTORS {
            let (mut values, column) = (totals[row][vector], column + vector * LANES);
            let offset = (first_row + row) * outputs + column;
            // SAFETY: the whole panel lies within the row, and the bias and the residual have the result's shape.
            unsafe {
                if let Some(bias) = task.bias {
                    vector::add(&mut values, &bias.as_ptr().add(column).cast::<[f32; LANES]>().read_unaligned());
                }
                if let Some(residual) = task.residual {
                    vector::add(&mut values, &residual.as_ptr().add(offset).cast::<[f32; LANES]>().read_unaligned());
                }
                task.out.0.add(offset).cast::<[f32; LANES]>().write_unaligned(values);
            }
        }
    }
}

/// For the last panel, if it reaches past the rows' end.
///
/// # Safety
/// As for [`tile`].
#[inline(always)]
unsafe fn store_ragged<const LANES: usize, const VECTORS: usize>(
    task: &Task,
    totals: &mut [[[f32; LANES]; VECTORS]],
    first_row: usize,
    column: usize,
) {
    let outputs = task.weights.outputs;
    for (totals, row) in totals.iter_mut().zip(first_row..) {
        let (totals, offset) = (&mut totals.as_flattened_mut()[..outputs - column], row * outputs + column);
        for term in
            [task.bias.map(|bias| &bias[column..]), task.residual.map(|all| &all[offset..])].into_iter().flatten()
        {
            vector::add(totals, term);
        }
        // SAFETY: only the columns within the row are stored.
        unsafe { task.out.0.add(offset).copy_from_nonoverlapping(totals.as_ptr(), totals.len()) }
    }
}
