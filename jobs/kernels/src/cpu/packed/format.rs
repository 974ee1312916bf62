//! The 16-bit number formats, and rows that are encoded in one.

use super::tile;
#[cfg(target_arch = "x86_64")]
use {super::x86, crate::cpu::instructions};

/// Turns pairs back into their first and second values, given each pair's scale.
type Decode = fn(&[[u16; 2]], &[f32], [&mut [f32]; 2]);

/// A 16-bit number format and the kernel that multiplies it.
#[derive(Clone, Copy)]
pub struct Format {
    pub(super) name: &'static str,
    /// Output columns in one panel of weights.
    pub(super) width: usize,
    /// The most values along a row that share one scale, and that are multiplied in one go.
    pub(super) block: usize,
    /// Encodes a block, and returns the scale that turns its words back into values.
    pub(super) encode: fn(&[f32], &mut [u16]) -> f32,
    pub(super) decode: Decode,
    /// Has the safety conditions of [`tile::multiply`].
    pub(super) multiply: unsafe fn(&tile::Task),
}

impl Format {
    /// The fastest format that this CPU has instructions for.
    pub fn detect() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return x86::avx512_bf16().filter(|_| matches!(instructions(), pulp::Arch::V4(_))).or_else(x86::avx2_fixed);
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    pub fn name(&self) -> &'static str {
        self.name
    }
}

/// How a row is cut into blocks of whole pairs.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub(super) size: usize,
    pub(super) count: usize,
    /// The row's length, rounded up to a whole pair.
    pub(super) words: usize,
}

impl Blocks {
    pub fn of(depth: usize, most: usize) -> Self {
        let size = depth.div_ceil(depth.div_ceil(most)).next_multiple_of(32);
        Self { size, count: depth.div_ceil(size), words: depth.next_multiple_of(2) }
    }

    #[inline(always)]
    pub fn pairs_in(&self, block: usize) -> usize {
        self.size.min(self.words - block * self.size) / 2
    }
}

/// Rows in a format's words.
#[derive(Default)]
pub struct Encoded {
    /// In pairs, which are moved as 32-bit values.
    pub(super) words: Vec<u32>,
    /// Row, block.
    pub(super) scales: Vec<f32>,
}

impl Encoded {
    pub fn resize(&mut self, blocks: Blocks, rows: usize) {
        self.words.resize(rows * blocks.words / 2, 0);
        self.scales.resize(rows * blocks.count, 0.0);
    }

    pub fn set(&mut self, format: Format, blocks: Blocks, row: usize, values: &[f32]) {
        let words = &mut bytemuck::cast_slice_mut::<_, u16>(&mut self.words)[row * blocks.words..][..blocks.words];
        let slots = words.chunks_mut(blocks.size).zip(&mut self.scales[row * blocks.count..]);
        for (values, (words, scale)) in values.chunks(blocks.size).zip(slots) {
            *scale = (format.encode)(values, words);
        }
    }

    pub fn refill<'a>(&mut self, format: Format, blocks: Blocks, rows: impl ExactSizeIterator<Item = &'a [f32]>) {
        self.resize(blocks, rows.len());
        rows.enumerate().for_each(|(row, values)| self.set(format, blocks, row, values));
    }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub fn encode_bf16(values: &[f32], words: &mut [u16]) -> f32 {
    words.iter_mut().zip(values).for_each(|(word, value)| *word = half::bf16::from_f32(*value).to_bits());
    1.0
}

pub fn from_bf16(word: u16) -> f32 {
    f32::from_bits(u32::from(word) << 16)
}

/// A format's `decode`, from that of one word.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
#[inline(always)]
pub fn decode_with(value: impl Fn(u16) -> f32, pairs: &[[u16; 2]], scales: &[f32], sides: [&mut [f32]; 2]) {
    for (side, shift) in sides.into_iter().zip([0, 16]) {
        for ((out, &pair), scale) in side.iter_mut().zip(pairs).zip(scales) {
            *out = value((bytemuck::cast::<_, u32>(pair) >> shift) as u16) * scale;
        }
    }
}
