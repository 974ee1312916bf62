//! Transposes matrices of 32-bit values, whose bits it keeps.

use super::gemm::View;

const SIDE: usize = 8;

/// Writes the transpose of `source`, of `rows` × `columns`, into rows `stride` apart.
pub fn transpose_into(out: &mut [f32], stride: usize, source: View, [rows, columns]: [usize; 2]) {
    let (from, step) = source.contiguous_rows();
    let whole = if has_squares() { [rows, columns].map(|side| side / SIDE * SIDE) } else { [0; 2] };
    #[cfg(target_arch = "x86_64")]
    if whole[0] > 0 && whole[1] > 0 {
        assert!(source.holds(rows, columns) && View::new(out, stride).holds(columns, rows), "a matrix is too short");
        // SAFETY: the CPU has AVX, and both matrices hold the squares.
        unsafe { squares(out.as_mut_ptr(), stride, from.as_ptr(), step, whole) }
    }
    for row in 0..rows {
        for column in if row < whole[0] { whole[1] } else { 0 }..columns {
            out[column * stride + row] = from[row * step + column];
        }
    }
}

pub fn transpose(source: &[f32], columns: usize) -> Vec<f32> {
    let (rows, mut out) = (source.len() / columns, vec![0.0; source.len()]);
    transpose_into(&mut out, rows, View::new(source, columns), [rows, columns]);
    out
}

fn has_squares() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// # Safety
/// The CPU has AVX. `from` has `rows` rows of `columns`, `step` apart, and `out` room for their transpose.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn squares(out: *mut f32, stride: usize, from: *const f32, step: usize, [rows, columns]: [usize; 2]) {
    use std::arch::x86_64::*;
    // Sixteen rows at a time fill whole cache lines of the result.
    for band in (0..rows).step_by(2 * SIDE) {
        for column in (0..columns).step_by(SIDE / 2) {
            for row in (band..rows.min(band + 2 * SIDE)).step_by(SIDE) {
                // SAFETY: these are four columns of eight rows, within the caller's bounds.
                unsafe {
                    let at = |offset: usize| from.add((row + offset) * step + column);
                    let [a, b, c, d] = [0, 1, 2, 3].map(|offset| _mm256_loadu2_m128(at(offset + 4), at(offset)));
                    let (low, high) = (
                        [_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d)],
                        [_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d)],
                    );
                    let to = |offset: usize| out.add((column + offset) * stride + row);
                    _mm256_storeu_ps(to(0), _mm256_shuffle_ps::<0x44>(low[0], low[1]));
                    _mm256_storeu_ps(to(1), _mm256_shuffle_ps::<0xee>(low[0], low[1]));
                    _mm256_storeu_ps(to(2), _mm256_shuffle_ps::<0x44>(high[0], high[1]));
                    _mm256_storeu_ps(to(3), _mm256_shuffle_ps::<0xee>(high[0], high[1]));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_value_moves_to_its_place() {
        for (rows, columns) in [(1, 9), (8, 8), (7, 40), (27, 19), (48, 16)] {
            let flipped = super::transpose(&Vec::from_iter((0..rows * columns).map(|index| index as f32)), columns);
            assert!(
                flipped
                    .iter()
                    .enumerate()
                    .all(|(index, &value)| value == (index % rows * columns + index / rows) as f32)
            );
        }
    }
}
