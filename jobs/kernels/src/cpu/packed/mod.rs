//! Products with weights that are packed once as 16-bit pairs for the CPU's pairwise dot-product instruction.

#[cfg(test)]
mod tests;
mod tile;
#[cfg(target_arch = "x86_64")]
mod x86;

use candle_core::{DType, Tensor};
use rayon::prelude::*;

use super::{even_ranges, vectorised};

/// Values along a row that share one scale. Fewer would be more exact and slower.
const MOST_PER_BLOCK: usize = 512;
/// The encoded rows that one task multiplies stay in the second-level cache.
const ROW_BYTES_PER_TASK: usize = 192 << 10;
const COLUMNS_PER_TASK: usize = 192;
const VALUES_PER_ENCODING_TASK: usize = 16384;

/// A 16-bit number format and the kernel that multiplies it.
#[derive(Clone, Copy)]
pub struct Format {
    name: &'static str,
    /// Output columns in one panel of weights.
    width: usize,
    /// Encodes a block, and returns the scale that turns its words back into values.
    encode: fn(&[f32], &mut [u16]) -> f32,
    decode: fn(u16) -> f32,
    /// Has the safety conditions of [`tile::multiply`].
    multiply: unsafe fn(&tile::Task),
}

impl Format {
    /// The fastest format that this CPU has instructions for.
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return x86::avx512_bf16().or_else(x86::avx2_fixed);
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    fn encode_row(&self, blocks: Blocks, values: &[f32], words: &mut [u16], scales: &mut [f32]) {
        for ((values, words), scale) in values.chunks(blocks.size).zip(words.chunks_mut(blocks.size)).zip(scales) {
            *scale = (self.encode)(values, words);
        }
    }
}

/// How a row is cut into blocks of whole pairs.
#[derive(Clone, Copy)]
struct Blocks {
    size: usize,
    count: usize,
    /// The row's length, rounded up to a whole pair.
    words: usize,
}

impl Blocks {
    fn of(depth: usize) -> Self {
        let size = depth.div_ceil(depth.div_ceil(MOST_PER_BLOCK)).next_multiple_of(32);
        Self { size, count: depth.div_ceil(size), words: depth.next_multiple_of(2) }
    }
}

/// One cache line, so that no vector load straddles two.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u16; 32]);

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
            rows.iter_mut().zip(&words[first * inputs..]).for_each(|(out, word)| *out = decode_bf16(word.to_bits()));
        }))
    }

    pub fn transposed(&self) -> Self {
        let Format { width, decode, .. } = self.format;
        Self::from_panels(self.format, self.inputs, self.outputs, |first, rows| {
            let panels = self.lines.chunks(self.lines_per_panel()).zip(self.scales.chunks(self.blocks.count * width));
            for (panel, (lines, scales)) in panels.enumerate() {
                for (input, row) in (first..).zip(rows.chunks_exact_mut(self.outputs)) {
                    let pairs = lines[input / 2 * width / 16..].iter().flat_map(|line| line.0.as_chunks::<2>().0);
                    let scales = &scales[input / self.blocks.size * width..][..width];
                    for ((out, scale), pair) in row[panel * width..].iter_mut().zip(scales).zip(pairs) {
                        *out = decode(pair[input % 2]) * scale;
                    }
                }
            }
        })
    }

    /// `read` fills in the rows of one panel, given the first one's index.
    fn from_panels(format: Format, outputs: usize, inputs: usize, read: impl Fn(usize, &mut [f32]) + Sync) -> Self {
        let (width, blocks) = (format.width, Blocks::of(inputs));
        let (panels, lines_per_panel) = (outputs.div_ceil(width), blocks.words * width / 32);
        let mut lines = vec![Line([0; 32]); panels * lines_per_panel];
        let mut scales = vec![0.0; panels * blocks.count * width];
        let pieces = lines.par_chunks_mut(lines_per_panel).zip(scales.par_chunks_mut(blocks.count * width));
        pieces.enumerate().for_each(|(panel, (lines, scales))| {
            let mut rows = vec![0.0; width.min(outputs - panel * width) * inputs];
            read(panel * width, &mut rows);
            let (mut words, mut row_scales) = (vec![0; blocks.words], vec![0.0; blocks.count]);
            for (output, row) in rows.chunks_exact(inputs).enumerate() {
                format.encode_row(blocks, row, &mut words, &mut row_scales);
                for (line, pair) in lines[output / 16..].iter_mut().step_by(width / 16).zip(words.as_chunks::<2>().0) {
                    line.0.as_chunks_mut::<2>().0[output % 16] = *pair;
                }
                for (block, &scale) in row_scales.iter().enumerate() {
                    scales[block * width + output] = scale;
                }
            }
        });
        Self { format, outputs, inputs, blocks, lines, scales }
    }

    fn lines_per_panel(&self) -> usize {
        self.blocks.words * self.format.width / 32
    }

    /// `x` times the transposed weights, plus a bias and a residual. Each row's result depends on that row alone.
    pub fn multiply(&self, x: &[f32], bias: Option<&[f32]>, residual: Option<&[f32]>) -> Vec<f32> {
        let rows = x.len() / self.inputs;
        assert!(x.len() == rows * self.inputs, "ragged input");
        assert!(bias.is_none_or(|bias| bias.len() == self.outputs), "bias of the wrong length");
        assert!(residual.is_none_or(|residual| residual.len() == rows * self.outputs), "residual of the wrong shape");
        let (words, scales) = self.encode(x, rows);

        let tiles_per_task = (ROW_BYTES_PER_TASK / (2 * self.blocks.words * tile::ROWS)).clamp(4, 32);
        let panels = even_ranges(self.outputs.div_ceil(self.format.width), COLUMNS_PER_TASK / self.format.width);
        let pieces: Vec<_> = even_ranges(rows.div_ceil(tile::ROWS), tiles_per_task)
            .map(|tiles| tiles.start * tile::ROWS..rows.min(tiles.end * tile::ROWS))
            .flat_map(|rows| panels.clone().map(move |panels| (rows.clone(), panels)))
            .collect();
        let mut result = Vec::with_capacity(rows * self.outputs);
        let out = tile::Output(result.as_mut_ptr());
        pieces.into_par_iter().with_max_len(1).for_each(|(rows, panels)| {
            let task = tile::Task { weights: self, words: &words, scales: &scales, bias, residual, out, rows, panels };
            // SAFETY: a `Format` is only made for a CPU that has its instructions. `words` and `scales` hold every
            // row, `out` has room for the whole result, and no two pieces overlap.
            unsafe { (self.format.multiply)(&task) }
        });
        // SAFETY: the pieces cover the result, and each has written all of its part.
        unsafe { result.set_len(rows * self.outputs) };
        result
    }

    fn encode(&self, x: &[f32], rows: usize) -> (Vec<u16>, Vec<f32>) {
        let blocks = self.blocks;
        let (mut words, mut scales) = (vec![0; rows * blocks.words], vec![0.0; rows * blocks.count]);
        (x.par_chunks(self.inputs), words.par_chunks_mut(blocks.words), scales.par_chunks_mut(blocks.count))
            .into_par_iter()
            .with_min_len(VALUES_PER_ENCODING_TASK.div_ceil(self.inputs))
            .for_each(|(x, words, scales)| self.format.encode_row(blocks, x, words, scales));
        (words, scales)
    }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
fn encode_bf16(values: &[f32], words: &mut [u16]) -> f32 {
    vectorised(
        #[inline(always)]
        || {
            for (word, value) in words.iter_mut().zip(values) {
                *word = half::bf16::from_f32(*value).to_bits();
            }
        },
    );
    1.0
}

fn decode_bf16(word: u16) -> f32 {
    f32::from_bits(u32::from(word) << 16)
}
