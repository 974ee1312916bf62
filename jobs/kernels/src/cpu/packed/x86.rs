//! The two x86 formats: bf16 where the CPU multiplies it, and block fixed point on AVX2.
//!
//! Each `unsafe` block here is one intrinsic under the conditions of [`Pairs`].

use std::arch::x86_64::*;

use super::format::{Format, decode_with, encode_bf16, from_bf16};
use super::tile::{self, Pairs, Task};
use crate::cpu::vector::{ROUNDER, max_by, sum_by};
use crate::cpu::vectorised;

pub fn avx512_bf16() -> Option<Format> {
    #[target_feature(enable = "avx512f,avx512bf16")]
    unsafe fn multiply(task: &Task) {
        // SAFETY: the caller's conditions; 16 × 4 is this format's width.
        unsafe { tile::multiply::<Avx512Bf16, 16, 4>(task) }
    }

    #[target_feature(enable = "avx512f,avx512bf16")]
    fn convert(values: &[f32], words: &mut [u16]) -> f32 {
        let (whole, rest) = values.as_chunks::<32>();
        for (values, words) in whole.iter().zip(words.as_chunks_mut::<32>().0) {
            // SAFETY: the types are of one size, and any bits are valid in each.
            unsafe {
                let [low, high] = std::mem::transmute::<[f32; 32], [__m512; 2]>(*values);
                *words = std::mem::transmute::<__m512bh, [u16; 32]>(_mm512_cvtne2ps_pbh(high, low));
            }
        }
        encode_bf16(rest, &mut words[values.len() - rest.len()..])
    }

    let format = Format {
        name: "avx512-bf16",
        width: 64,
        block: 1024,
        // SAFETY: this format is only returned for a CPU that has the instructions.
        encode: |values, words| unsafe { convert(values, words) },
        decode: |pairs, scales, sides| decode_with(from_bf16, pairs, scales, sides),
        multiply,
    };
    (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16")).then_some(format)
}

/// AVX2 has no bf16 product, but multiplies 16-bit integers at twice its f32 rate.
pub fn avx2_fixed() -> Option<Format> {
    #[target_feature(enable = "avx2,fma")]
    unsafe fn multiply(task: &Task) {
        // SAFETY: the caller's conditions; 8 × 2 is this format's width.
        unsafe { tile::multiply::<Avx2Fixed, 8, 2>(task) }
    }

    let format = Format {
        name: "avx2-fixed16",
        width: 16,
        // Fewer would be more exact and slower.
        block: 512,
        encode: encode_fixed,
        decode: |pairs, scales, sides| decode_with(|word| f32::from(word as i16), pairs, scales, sides),
        multiply,
    };
    (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(format)
}

/// Scales a block to a Euclidean length just under √2³¹, so that by Cauchy-Schwarz no dot product of two overflows
/// 32 bits. That leaves a smaller error, relative to the block's length, than rounding to bf16 does.
fn encode_fixed(values: &[f32], words: &mut [u16]) -> f32 {
    /// Rounding 512 values adds at most 12 to this.
    const LENGTH: f32 = 46_300.0;
    vectorised(
        #[inline(always)]
        || {
            let largest = max_by(values, f32::abs).max(1e-30);
            let shrink = 1.0 / largest;
            let length = sum_by(values, |value| (value * shrink) * (value * shrink)).sqrt();
            let largest_word = (LENGTH / length).min(f32::from(i16::MAX));
            let factor = largest_word * shrink;
            for (word, value) in words.iter_mut().zip(values) {
                *word = value.mul_add(factor, ROUNDER).to_bits() as u16;
            }
            // Integers can't carry a NaN or an infinity, so the scale does.
            if length.is_finite() { 1.0 / factor } else { f32::NAN }
        },
    )
}

struct Avx2Fixed;

impl Pairs<8> for Avx2Fixed {
    type Words = __m256i;
    type Sums = __m256i;
    type Floats = __m256;

    #[inline(always)]
    unsafe fn zero() -> __m256i {
        unsafe { _mm256_setzero_si256() }
    }

    #[inline(always)]
    unsafe fn load(pairs: *const u32) -> __m256i {
        unsafe { _mm256_loadu_si256(pairs.cast()) }
    }

    #[inline(always)]
    unsafe fn broadcast(pair: u32) -> __m256i {
        unsafe { _mm256_set1_epi32(pair as i32) }
    }

    #[inline(always)]
    unsafe fn dot(sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_add_epi32(sums, _mm256_madd_epi16(a, b)) }
    }

    #[inline(always)]
    unsafe fn scaled(sums: __m256i, row_scale: f32, column_scales: *const f32) -> __m256 {
        unsafe {
            let scaled = _mm256_mul_ps(_mm256_cvtepi32_ps(sums), _mm256_loadu_ps(column_scales));
            _mm256_mul_ps(scaled, _mm256_set1_ps(row_scale))
        }
    }

    #[inline(always)]
    unsafe fn add(floats: __m256, terms: *const f32) -> __m256 {
        unsafe { _mm256_add_ps(floats, _mm256_loadu_ps(terms)) }
    }

    #[inline(always)]
    unsafe fn store(floats: __m256, out: *mut f32) {
        unsafe { _mm256_storeu_ps(out, floats) }
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

struct Avx512Bf16;

impl Pairs<16> for Avx512Bf16 {
    type Words = __m512bh;
    type Sums = __m512;
    type Floats = __m512;

    #[inline(always)]
    unsafe fn zero() -> __m512 {
        unsafe { _mm512_setzero_ps() }
    }

    #[inline(always)]
    unsafe fn load(pairs: *const u32) -> __m512bh {
        unsafe { pairs.cast::<__m512bh>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn broadcast(pair: u32) -> __m512bh {
        unsafe { std::mem::transmute::<__m512i, __m512bh>(_mm512_set1_epi32(pair as i32)) }
    }

    #[inline(always)]
    unsafe fn dot(sums: __m512, a: __m512bh, b: __m512bh) -> __m512 {
        unsafe { _mm512_dpbf16_ps(sums, a, b) }
    }

    /// Every scale of this format is 1.
    #[inline(always)]
    unsafe fn scaled(sums: __m512, _: f32, _: *const f32) -> __m512 {
        sums
    }

    #[inline(always)]
    unsafe fn add(floats: __m512, terms: *const f32) -> __m512 {
        unsafe { _mm512_add_ps(floats, _mm512_loadu_ps(terms)) }
    }

    #[inline(always)]
    unsafe fn store(floats: __m512, out: *mut f32) {
        unsafe { _mm512_storeu_ps(out, floats) }
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const u8) {
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}
