//! The inner loops of a packed product, written once for every instruction set.

use std::cell::Cell;
use std::ops::Range;

use super::{Encoded, Line, Packed};
use crate::cpu::{even_ranges, vector};

pub const ROWS: usize = 6;

thread_local! {
    static CARRIED: Cell<Vec<Line>> = Cell::default();
}

/// A vector of `LANES` pairs of 16-bit words, and the instruction that multiplies two and adds within each pair.
///
/// # Safety
/// Every method needs the implementation's instruction set, and pointers to as much memory as it moves.
pub trait Pairs<const LANES: usize> {
    type Words: Copy;
    type Sums: Copy;
    type Floats: Copy;

    unsafe fn load(pairs: *const u32) -> Self::Words;
    unsafe fn broadcast(pair: u32) -> Self::Words;
    unsafe fn zero() -> Self::Sums;
    unsafe fn dot(sums: Self::Sums, a: Self::Words, b: Self::Words) -> Self::Sums;
    unsafe fn scaled(sums: Self::Sums, row_scale: f32, column_scales: *const f32) -> Self::Floats;
    unsafe fn add(floats: Self::Floats, terms: *const f32) -> Self::Floats;
    unsafe fn store(floats: Self::Floats, out: *mut f32);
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

/// Where a tile lies.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    panel: usize,
    block: usize,
    /// Its sums over the blocks so far, in rows as wide as a panel.
    carried: *mut f32,
    /// The weights to fetch meanwhile, and how many bytes of them for each pair.
    ahead: (*const u8, usize),
}

/// A block at a time, so that the input and the weights in use stay in the second-level cache however deep they are.
///
/// # Safety
/// The CPU has `P`'s instructions, the weights' panels are `LANES * VECTORS` wide, the task's slices hold its rows,
/// and nothing else touches its part of an output that has room for them.
#[inline(always)]
pub unsafe fn multiply<P: Pairs<LANES>, const LANES: usize, const VECTORS: usize>(task: &Task) {
    let (Packed { blocks, .. }, Range { start: first, end }, width) = (task.weights, &task.panels, LANES * VECTORS);
    let tiles = Vec::from_iter(even_ranges(task.rows, ROWS));
    let mut carried = CARRIED.take();
    carried.reserve((task.panels.len() * task.rows * width * size_of::<f32>()).div_ceil(size_of::<Line>()));
    // While some weights are in use, their tiles share the job of fetching the next from memory.
    let step = (width * 4).div_ceil(tiles.len());
    for block in 0..blocks.count {
        for panel in task.panels.clone() {
            let next = match (panel + 1 < *end, block + 1 < blocks.count) {
                (false, true) => task.weights.words_at(*first, block + 1),
                (true, _) => task.weights.words_at(panel + 1, block),
                (false, false) => task.weights.words_at(panel + 1, 0),
            };
            for (index, rows) in tiles.iter().enumerate() {
                let ahead = (next.cast::<u8>().wrapping_add(index * step * blocks.pairs_in(block)), step);
                // SAFETY: the caller's conditions, for a tile inside the task. `carried` has room for every tile.
                unsafe {
                    let carried =
                        carried.as_mut_ptr().cast::<f32>().add(((panel - first) * task.rows + rows.start) * width);
                    let place = Place { row: rows.start, panel, block, carried, ahead };
                    match rows.len() {
                        6 => tile::<P, LANES, VECTORS, 6>(task, place),
                        5 => tile::<P, LANES, VECTORS, 5>(task, place),
                        4 => tile::<P, LANES, VECTORS, 4>(task, place),
                        3 => tile::<P, LANES, VECTORS, 3>(task, place),
                        2 => tile::<P, LANES, VECTORS, 2>(task, place),
                        _ => tile::<P, LANES, VECTORS, 1>(task, place),
                    }
                }
            }
        }
    }
    CARRIED.set(carried);
}

/// # Safety
/// As for [`multiply`], with the tile inside the task, after its earlier blocks.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Indexing by constants keeps the sums in registers.
unsafe fn tile<P: Pairs<LANES>, const LANES: usize, const VECTORS: usize, const HEIGHT: usize>(
    task: &Task,
    Place { row: first_row, panel, block, carried, ahead: (mut ahead, step) }: Place,
) {
    let Packed { blocks, outputs, .. } = *task.weights;
    let (width, pairs) = (LANES * VECTORS, blocks.words / 2);
    let (column, corner) = (panel * width, first_row * outputs + panel * width);
    // SAFETY: each row has `pairs` pairs and `blocks.count` scales, and each panel `width` times as many. The bias and
    // the residual are as wide as the result, and are read by vectors only where the whole panel lies within a row.
    unsafe {
        let mut sums = [[P::zero(); VECTORS]; HEIGHT];
        let mut a = task.input.words.as_ptr().add(first_row * pairs + block * blocks.size / 2);
        let mut b = task.weights.words_at(panel, block);
        for _ in 0..blocks.pairs_in(block) {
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
        let mut totals = [[P::scaled(P::zero(), 1.0, column_scales); VECTORS]; HEIGHT];
        for row in 0..HEIGHT {
            let row_scale = *task.input.scales.get_unchecked((first_row + row) * blocks.count + block);
            for vector in 0..VECTORS {
                totals[row][vector] = P::scaled(sums[row][vector], row_scale, column_scales.add(vector * LANES));
            }
        }
        if block > 0 {
            add_rows::<P, LANES, VECTORS, HEIGHT>(&mut totals, carried, width);
        }
        let is_last = block + 1 == blocks.count;
        let (out, stride) = if is_last && column + width <= outputs {
            if let Some(bias) = task.bias {
                add_rows::<P, LANES, VECTORS, HEIGHT>(&mut totals, bias.as_ptr().add(column), 0);
            }
            if let Some(residual) = task.residual {
                add_rows::<P, LANES, VECTORS, HEIGHT>(&mut totals, residual.as_ptr().add(corner), outputs);
            }
            (task.out.0.add(corner), outputs)
        } else {
            (carried, width)
        };
        for row in 0..HEIGHT {
            for vector in 0..VECTORS {
                P::store(totals[row][vector], out.add(row * stride + vector * LANES));
            }
        }
        if is_last && out == carried {
            store_ragged(task, std::slice::from_raw_parts_mut(carried, HEIGHT * width), first_row, column);
        }
    }
}

/// # Safety
/// `terms` has a tile's rows, `stride` apart.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // As above.
unsafe fn add_rows<P: Pairs<LANES>, const LANES: usize, const VECTORS: usize, const HEIGHT: usize>(
    totals: &mut [[P::Floats; VECTORS]; HEIGHT],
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
unsafe fn store_ragged(task: &Task, totals: &mut [f32], first_row: usize, column: usize) {
    let outputs = task.weights.outputs;
    for (totals, row) in totals.chunks_exact_mut(task.weights.format.width).zip(first_row..) {
        let (totals, offset) = (&mut totals[..outputs - column], row * outputs + column);
        for term in
            [task.bias.map(|bias| &bias[column..]), task.residual.map(|all| &all[offset..])].into_iter().flatten()
        {
            vector::add(totals, term);
        }
        // SAFETY: only the columns within the row are stored.
        unsafe { task.out.0.add(offset).copy_from_nonoverlapping(totals.as_ptr(), totals.len()) }
    }
}
