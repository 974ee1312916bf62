//! Row-wise arithmetic, written so that the compiler vectorises it.

use super::vectorised;

/// Reductions keep this many partial results on every CPU, which fixes the order of their additions.
const LANES: usize = 32;

/// Adding this leaves a small number's nearest integer in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// e^x within two units in the last place; exactly 0 below -87.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let bounded = if x > 88.0 { 88.0 } else { x };
    let shifted = bounded.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let power = shifted - ROUNDER;
    let rest = power.mul_add(2.121_944_4e-4, power.mul_add(-0.693_359_4, bounded));
    let series = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = series.iter().fold(1.0_f32 / 720.0, |sum, &term| sum.mul_add(rest, term));
    let scaled = series * f32::from_bits((shifted.to_bits() << 23).wrapping_add(1.0_f32.to_bits()));
    if x < -87.0 { 0.0 } else { scaled }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
fn reduce(a: &[f32], b: &[f32], start: f32, term: impl Fn(f32, f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..LANES {
            lanes[lane] = join(lanes[lane], term(a[lane], b[lane]));
        }
    }
    // Or the compiler vectorises the loop above as narrowly as the last of these additions.
    let (mut lanes, mut width) = (std::hint::black_box(lanes), LANES);
    while width > 1 {
        width /= 2;
        for lane in 0..width {
            lanes[lane] = join(lanes[lane], lanes[lane + width]);
        }
    }
    a_rest.iter().zip(b_rest).fold(lanes[0], |result, (&a, &b)| join(result, term(a, b)))
}

#[inline(always)]
pub fn sum_by(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    reduce(values, values, 0.0, |a, _| term(a), |a, b| a + b)
}

#[inline(always)]
pub fn max_by(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    reduce(values, values, f32::NEG_INFINITY, |a, _| term(a), |a, b| if a > b { a } else { b })
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce(a, b, 0.0, |a, b| a * b, |a, b| a + b)
}

#[inline(always)]
pub fn scale(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

#[inline(always)]
pub fn add(sums: &mut [f32], values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += value;
    }
}

/// Replaces each x with e^((x - max) / temperature). Returns the maximum and the new sum.
#[inline(always)]
pub fn exponentiate(values: &mut [f32], temperature: f32) -> (f32, f32) {
    let (max, sharpness) = (max_by(values, |x| x), 1.0 / temperature);
    for value in values.iter_mut() {
        *value = exp((*value - max) * sharpness);
    }
    (max, sum_by(values, |x| x))
}

/// The same within 1e-4, for values that are about to be rounded to 16 bits. Returns their sum.
#[inline(always)]
pub fn exponentiate_roughly(values: &mut [f32], temperature: f32) -> f32 {
    let (max, sharpness) = (max_by(values, |x| x), std::f32::consts::LOG2_E / temperature);
    for value in values.iter_mut() {
        let power = (*value - max) * sharpness;
        let power = if power < -125.0 { -125.0 } else { power };
        let shifted = power + ROUNDER;
        let rest = power - (shifted - ROUNDER);
        let series =
            [0.242_611_1, 0.693_261, 0.999_928_1].iter().fold(0.055_171_67_f32, |sum, &term| sum.mul_add(rest, term));
        *value = series * f32::from_bits((shifted.to_bits() << 23).wrapping_add(1.0_f32.to_bits()));
    }
    sum_by(values, |x| x)
}

/// Turns logits into probabilities and returns the logarithm of one, which stays exact where that one underflows.
pub fn log_softmax_at(logits: &mut [f32], temperature: f32, index: usize) -> f32 {
    vectorised(
        #[inline(always)]
        || {
            let logit = logits[index];
            let (max, sum) = exponentiate(logits, temperature);
            scale(logits, 1.0 / sum);
            (logit - max) / temperature - sum.ln()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::exp;

    #[test]
    fn exp_matches_the_standard_library() {
        for step in -8600..8700 {
            let x = step as f32 / 100.0;
            assert!((exp(x) / x.exp() - 1.0).abs() < 4e-7, "at {x}");
        }
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn the_rough_one_is_within_its_bound() {
        let exponents = Vec::from_iter((-8000..=0).map(|step| step as f32 / 100.0));
        let mut values = exponents.clone();
        super::exponentiate_roughly(&mut values, 1.0);
        assert!(values.iter().zip(exponents).all(|(value, x)| (value / x.exp() - 1.0).abs() < 1e-4));
    }
}
