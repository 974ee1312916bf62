//! The inner loops of a packed product, written once for every instruction set.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::{Encoded, Packed};
use crate::cpu::{even_ranges, vector};

pub const ROWS: usize = 6;

/// A vector of `LANES` pairs of 16-bit words, and the instruction that multiplies two and adds within each pair.
///
/// # Safety
/// Every method needs the implementation's instruction set, and pointers to as much memory as it moves.
pub trait Pairs<const LANES: usize> {
    type Words: Copy;
    /// Of one block.
    type Sums: Copy;
    /// Of all blocks so far.
    type Totals: Copy;

    unsafe fn load(pairs: *const u32) -> Self::Words;
    unsafe fn broadcast(pair: u32) -> Self::Words;
    unsafe fn zero() -> Self::Totals;
    /// A format without scales goes on adding to its totals, so that a tile never leaves the registers.
    unsafe fn begin(totals: Self::Totals) -> Self::Sums;
    unsafe fn dot(sums: Self::Sums, a: Self::Words, b: Self::Words) -> Self::Sums;
    unsafe fn end(totals: Self::Totals, sums: Self::Sums, row_scale: f32, column_scales: *const f32) -> Self::Totals;
    unsafe fn add(totals: Self::Totals, terms: *const f32) -> Self::Totals;
    unsafe fn store(totals: Self::Totals, out: *mut f32);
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
    let (column, corner) = (panel * width, first_row * outputs + panel * width);
    // SAFETY: each row has `pairs` pairs and `blocks.count` scales, and each panel `width` times as many. The bias and
    // the residual are as wide as the result, and are read by vectors only where the whole panel lies within a row.
    unsafe {
        let mut totals = [[P::zero(); VECTORS]; HEIGHT];
        let mut a = task.input.words.as_ptr().add(first_row * pairs);
        let mut b = task.weights.lines.as_ptr().cast::<u32>().add(panel * pairs * width);
        for block in 0..blocks.count {
            let mut sums = [[P::begin(P::zero()); VECTORS]; HEIGHT];
            for row in 0..HEIGHT {
                for vector in 0..VECTORS {
                    sums[row][vector] = P::begin(totals[row][vector]);
                }
            }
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
                    totals[row][vector] = P::end(totals[row][vector], sums[row][vector], row_scale, column_scales);
                }
            }
        }
        let mut spilled = MaybeUninit::<[[[f32; LANES]; VECTORS]; HEIGHT]>::uninit();
        let is_ragged = column + width > outputs;
        if let Some(bias) = task.bias.filter(|_| !is_ragged) {
            add_rows::<P, LANES, VECTORS, HEIGHT>(&mut totals, bias.as_ptr().add(column), 0);
        }
        if let Some(residual) = task.residual.filter(|_| !is_ragged) {
            add_rows::<P, LANES, VECTORS, HEIGHT>(&mut totals, residual.as_ptr().add(corner), outputs);
        }
        let (out, stride) =
            if is_ragged { (spilled.as_mut_ptr().cast(), width) } else { (task.out.0.add(corner), outputs) };
        for row in 0..HEIGHT {
            for vector in 0..VECTORS {
                P::store(totals[row][vector], out.add(row * stride + vector * LANES));
            }
        }
        if is_ragged {
            store_ragged(task, spilled.assume_init_mut(), first_row, column);
        }
    }
}

/// # Safety
/// `terms` has a tile's rows, `stride` apart.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // As above.
unsafe fn add_rows<P: Pairs<LANES>, const LANES: usize, const VECTORS: usize, const HEIGHT: usize>(
    totals: &mut [[P::Totals; VECTORS]; HEIGHT],
    terms: *const f32,
    stride: usize,
) {
    for row in 0..HEIGHT {
        for vector in 0..VECTORS {
            // SAFETY: the caller's condition.
            totals[row][vector] = unsafe { P::add(totals[row][vector], terms.add(row * stride + vector * LANES)) };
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
