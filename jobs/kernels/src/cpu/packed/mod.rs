//! Products with weights that are packed once as 16-bit pairs for the CPU's pairwise dot-product instruction.

mod attention;
mod format;
#[cfg(test)]
mod tests;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;
use std::sync::Mutex;

use candle_core::{DType, Tensor};
use rayon::prelude::*;

pub use self::attention::attention;
pub use self::format::Format;
use self::format::{Blocks, Encoded, from_bf16};
use super::gemm::View;
use super::{build, even_ranges, transpose_into};

/// A block of so many encoded rows stays in the second-level cache. Each band reads all the weights.
const MOST_ROWS_IN_A_BAND: usize = 32 * tile::ROWS;
/// Short tasks let the threads end together, but with few rows they would cost more to hand out than to do.
const COLUMNS_PER_TASK: usize = 64;
const COLUMNS_PER_TASK_OF_FEW_ROWS: usize = 192;
const FEW_ROWS: usize = 24;

/// The runs of rows that are encoded and multiplied together, in whole tiles.
pub fn bands(rows: usize) -> Vec<Range<usize>> {
    // An even number, so that of two threads neither has to take over a band that the other's cache holds.
    let count = if rows <= MOST_ROWS_IN_A_BAND { rows.min(1) } else { 2 * rows.div_ceil(2 * MOST_ROWS_IN_A_BAND) };
    let start = |band: usize| rows.min(band * rows.div_ceil(tile::ROWS) / count * tile::ROWS);
    (0..count).map(|band| start(band)..start(band + 1)).collect()
}

/// One cache line, so that no vector load straddles two.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Line([u16; 32]);

// SAFETY: a line is 64 bytes of integers, with no padding.
unsafe impl bytemuck::Zeroable for Line {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Line {}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Rows(&'a [f32]),
    /// So many rows, each of which is made when it is needed, and never stored.
    Made(usize, &'a (dyn Fn(usize, &mut [f32]) + Sync)),
}

/// Gets some rows of a result, while they are still in the cache.
pub type Finish<'a> = &'a (dyn Fn(Range<usize>, &mut [f32]) + Sync);

#[derive(Clone, Copy, Default)]
pub struct Terms<'a> {
    pub bias: Option<&'a [f32]>,
    pub residual: Option<&'a [f32]>,
    pub finish: Option<Finish<'a>>,
}

/// A weight matrix of `outputs` × `inputs`.
pub struct Packed {
    format: Format,
    outputs: usize,
    inputs: usize,
    blocks: Blocks,
    /// Panel, pair of inputs, output within the panel, member of the pair.
    lines: Vec<Line>,
    /// Panel, block, output within the panel.
    scales: Vec<f32>,
}

impl Packed {
    pub fn new(format: Format, weights: &[f32], inputs: usize) -> Self {
        Self::from_panels(format, weights.len() / inputs, inputs, |first, rows| {
            rows.copy_from_slice(&weights[first * inputs..][..rows.len()]);
        })
    }

    /// Widens one panel at a time, so that a large bf16 matrix never exists in f32.
    pub fn of(format: Format, weights: &Tensor) -> candle_core::Result<Self> {
        let (outputs, inputs) = weights.dims2()?;
        if weights.dtype() != DType::BF16 {
            return Ok(Self::new(format, &super::values(&weights.to_dtype(DType::F32)?)?, inputs));
        }
        let words = &*super::values_of::<half::bf16>(weights)?;
        Ok(Self::from_panels(format, outputs, inputs, |first, rows| {
            rows.iter_mut().zip(&words[first * inputs..]).for_each(|(out, word)| *out = from_bf16(word.to_bits()));
        }))
    }

    /// Of the transpose of `source`, which is `inputs` × `outputs`.
    pub fn of_columns(format: Format, source: View, outputs: usize, inputs: usize) -> Self {
        let (values, stride) = source.contiguous_rows();
        Self::from_panels(format, outputs, inputs, |first, rows| {
            transpose_into(rows, inputs, View::new(&values[first..], stride), [inputs, rows.len() / inputs]);
        })
    }

    pub fn transposed(&self) -> Self {
        let Format { width, decode, .. } = self.format;
        Self::from_panels(self.format, self.inputs, self.outputs, |first, rows| {
            let panels = self.lines.chunks(self.lines_per_panel()).zip(self.scales.chunks(self.blocks.count * width));
            for (panel, (lines, scales)) in panels.enumerate() {
                let pairs = bytemuck::cast_slice(lines).chunks_exact(width).zip((0..).step_by(2)).skip(first / 2);
                for (two, (pairs, input)) in rows.chunks_mut(2 * self.outputs).zip(pairs) {
                    let (even, odd) = two.split_at_mut(self.outputs);
                    let sides = [even, odd].map(|row| row.get_mut(panel * width..).unwrap_or_default());
                    decode(pairs, &scales[input / self.blocks.size * width..], sides);
                }
            }
        })
    }

    /// `read` fills in the rows of one panel, given the first one's index.
    fn from_panels(format: Format, outputs: usize, inputs: usize, read: impl Fn(usize, &mut [f32]) + Sync) -> Self {
        let (width, blocks) = (format.width, Blocks::of(inputs, format.block));
        let (panels, lines_per_panel, pairs) = (outputs.div_ceil(width), blocks.words * width / 32, blocks.words / 2);
        let mut scales = vec![0.0; panels * blocks.count * width];
        let of_panels = Vec::from_iter(scales.chunks_mut(blocks.count * width).map(Mutex::new));
        let lines = build(panels * lines_per_panel, lines_per_panel, |panel, lines: &mut [Line]| {
            let (count, mut encoded) = (width.min(outputs - panel * width), Encoded::default());
            let mut rows = vec![0.0; count * inputs];
            read(panel * width, &mut rows);
            encoded.refill(format, blocks, rows.chunks_exact(inputs));
            let words = View::new(bytemuck::cast_slice(&encoded.words), pairs);
            transpose_into(bytemuck::cast_slice_mut(lines), width, words, [count, pairs]);
            let scales = &mut of_panels[panel].lock().expect("only this task locks it");
            transpose_into(scales, width, View::new(&encoded.scales, blocks.count), [count, blocks.count]);
        });
        drop(of_panels);
        Self { format, outputs, inputs, blocks, lines, scales }
    }

    fn lines_per_panel(&self) -> usize {
        self.blocks.words * self.format.width / 32
    }

    /// It may point past the last panel.
    #[inline(always)]
    fn words_at(&self, panel: usize, block: usize) -> *const u32 {
        let pair = (panel * self.blocks.words + block * self.blocks.size) / 2;
        self.lines.as_ptr().cast::<u32>().wrapping_add(pair * self.format.width)
    }

    pub fn multiply(&self, x: &[f32]) -> Vec<f32> {
        assert!(x.len().is_multiple_of(self.inputs), "ragged input");
        self.multiply_with(Input::Rows(x), Terms::default())
    }

    /// The input times the transposed weights, plus the terms. Each row's result depends on that row alone.
    pub fn multiply_with(&self, x: Input, Terms { bias, residual, finish }: Terms) -> Vec<f32> {
        let rows = match x {
            Input::Rows(x) => x.len() / self.inputs,
            Input::Made(rows, _) => rows,
        };
        assert!(bias.is_none_or(|bias| bias.len() == self.outputs), "bias of the wrong length");
        assert!(residual.is_none_or(|residual| residual.len() == rows * self.outputs), "residual of the wrong shape");
        let columns = if rows > FEW_ROWS { COLUMNS_PER_TASK } else { COLUMNS_PER_TASK_OF_FEW_ROWS };
        let panels = Vec::from_iter(even_ranges(self.outputs.div_ceil(self.format.width), columns / self.format.width));
        let mut result = Vec::with_capacity(rows * self.outputs);
        let out = &tile::Output(result.as_mut_ptr());
        bands(rows).into_par_iter().with_max_len(1).for_each(|Range { start: first, end }| {
            let mut input = Encoded::default();
            match x {
                Input::Rows(x) => input.refill(
                    self.format,
                    self.blocks,
                    x[first * self.inputs..end * self.inputs].chunks_exact(self.inputs),
                ),
                Input::Made(_, make) => {
                    let mut values = vec![0.0; self.inputs];
                    input.resize(self.blocks, end - first);
                    for row in first..end {
                        make(row, &mut values);
                        input.set(self.format, self.blocks, row - first, &values);
                    }
                }
            }
            let (out, residual) = (
                tile::Output(out.0.wrapping_add(first * self.outputs)),
                residual.map(|all| &all[first * self.outputs..]),
            );
            panels.par_iter().with_max_len(1).for_each(|panels| {
                let task = tile::Task {
                    weights: self,
                    input: &input,
                    bias,
                    residual,
                    out,
                    rows: end - first,
                    panels: panels.clone(),
                };
                // SAFETY: a `Format` is only made for a CPU that has its instructions. `input` holds the band's rows,
                // `out` has room for their result, and no two tasks overlap.
                unsafe { (self.format.multiply)(&task) }
            });
            if let Some(finish) = finish {
                // SAFETY: the band's tasks have written all of its rows, and have ended.
                finish(first..end, unsafe { std::slice::from_raw_parts_mut(out.0, (end - first) * self.outputs) });
            }
        });
        // SAFETY: the tasks cover the result, and each has written all of its part.
        unsafe { result.set_len(rows * self.outputs) };
        result
    }

    /// The same on this thread alone. `input` is scratch.
    fn multiply_into<'a>(&self, rows: impl ExactSizeIterator<Item = &'a [f32]>, input: &mut Encoded, out: &mut [f32]) {
        let (count, panels) = (rows.len(), 0..self.outputs.div_ceil(self.format.width));
        assert!(out.len() >= count * self.outputs, "output too short");
        input.refill(self.format, self.blocks, rows);
        let out = tile::Output(out.as_mut_ptr());
        // SAFETY: as in `multiply`, with one task.
        unsafe {
            (self.format.multiply)(&tile::Task {
                weights: self,
                input,
                bias: None,
                residual: None,
                out,
                rows: count,
                panels,
            })
        }
    }
}
