use rand::{RngExt, SeedableRng};

use super::format::{Format, decode_with, encode_bf16, from_bf16};
use super::tile::{self, Pairs, Task};
use super::{Input, Packed, Terms};

/// The AVX-512 kernel's shape and arithmetic in plain code, so that any CPU tests its packing and loops.
struct EmulatedBf16;

impl Pairs<16> for EmulatedBf16 {
    type Words = [u32; 16];
    type Sums = [f32; 16];
    type Floats = [f32; 16];

    unsafe fn zero() -> [f32; 16] {
        [0.0; 16]
    }

    unsafe fn load(pairs: *const u32) -> [u32; 16] {
        // SAFETY: the trait's condition.
        unsafe { pairs.cast::<[u32; 16]>().read_unaligned() }
    }

    unsafe fn broadcast(pair: u32) -> [u32; 16] {
        [pair; 16]
    }

    unsafe fn dot(sums: [f32; 16], a: [u32; 16], b: [u32; 16]) -> [f32; 16] {
        let product = |a: u32, b: u32| from_bf16(a as u16) * from_bf16(b as u16);
        std::array::from_fn(|lane| sums[lane] + product(a[lane] >> 16, b[lane] >> 16) + product(a[lane], b[lane]))
    }

    unsafe fn scaled(sums: [f32; 16], _: f32, _: *const f32) -> [f32; 16] {
        sums
    }

    unsafe fn add(floats: [f32; 16], terms: *const f32) -> [f32; 16] {
        // SAFETY: the trait's condition.
        std::array::from_fn(|lane| floats[lane] + unsafe { *terms.add(lane) })
    }

    unsafe fn store(floats: [f32; 16], out: *mut f32) {
        // SAFETY: the trait's condition.
        unsafe { out.cast::<[f32; 16]>().write_unaligned(floats) }
    }

    unsafe fn prefetch(_: *const u8) {}
}

fn emulated_bf16() -> Format {
    let multiply: unsafe fn(&Task) = tile::multiply::<EmulatedBf16, 16, 4>;
    Format {
        name: "emulated-bf16",
        width: 64,
        block: 1024,
        encode: encode_bf16,
        decode: |pairs, scales, sides| decode_with(from_bf16, pairs, scales, sides),
        multiply,
    }
}

fn formats() -> Vec<Format> {
    let mut formats = vec![emulated_bf16()];
    #[cfg(target_arch = "x86_64")]
    formats.extend([super::x86::avx2_fixed(), super::x86::avx512_bf16()].into_iter().flatten());
    formats
}

fn random(count: usize) -> Vec<f32> {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(count as u64);
    (0..count).map(|_| rng.random_range(-1.0..1.0)).collect()
}

/// The relative error of `got` as the product of `x` and the transposed `weights`.
fn error(got: &[f32], x: &[f32], weights: &[f32], inputs: usize) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    let exact: Vec<f64> = x.chunks(inputs).flat_map(|x| weights.chunks(inputs).map(move |w| dot(x, w))).collect();
    assert_eq!(got.len(), exact.len());
    let gap: f64 = got.iter().zip(&exact).map(|(&got, exact)| (f64::from(got) - exact).powi(2)).sum();
    (gap / exact.iter().map(|value| value * value).sum::<f64>()).sqrt()
}

#[test]
fn every_format_multiplies_ragged_shapes_in_both_directions() {
    for format in formats() {
        for (rows, inputs, outputs) in
            [(1, 39, 30), (5, 33, 17), (8, 576, 200), (13, 1031, 65), (203, 64, 531), (400, 2100, 70)]
        {
            let weights = random(outputs * inputs);
            let packed = Packed::new(format, &weights, inputs);
            let (x, dy) = (random(rows * inputs), random(rows * outputs));
            let forward = error(&packed.multiply(&x), &x, &weights, inputs);
            let flipped = crate::cpu::transpose(&weights, inputs);
            let backward = error(&packed.transposed().multiply(&dy), &dy, &flipped, outputs);
            assert!(forward.max(backward) < 5e-3, "{} at {rows}x{inputs}x{outputs}: {forward} {backward}", format.name);
        }
    }
}

#[test]
fn the_bias_and_the_residual_are_added_once_however_deep_the_product_is() {
    let (rows, outputs) = (7, 70);
    let (bias, residual) = (random(outputs), random(rows * outputs));
    for (format, inputs) in formats().into_iter().flat_map(|format| [(format, 40), (format, 2100)]) {
        let (packed, x) = (Packed::new(format, &random(outputs * inputs), inputs), random(rows * inputs));
        let terms = bias.iter().cycle().zip(&residual);
        let expected = packed.multiply(&x).into_iter().zip(terms).map(|(y, (bias, residual))| y + bias + residual);
        let terms = Terms { bias: Some(&bias), residual: Some(&residual), finish: None };
        assert_eq!(packed.multiply_with(Input::Rows(&x), terms), Vec::from_iter(expected), "{}", format.name);
    }
}

#[test]
fn no_format_is_less_exact_than_bf16_with_outliers_tiny_values_or_the_largest_sums() {
    let (inputs, weights) = (1536, random(48 * 1536));
    let outliers =
        random(8 * inputs).iter().enumerate().map(|(i, x)| if i % 700 == 0 { x * 1e3 } else { *x }).collect();
    let tiny = random(8 * inputs).iter().map(|x| x * 1e-20).collect();
    for x in [random(8 * inputs), outliers, tiny, weights.clone()] {
        let error = |format| error(&Packed::new(format, &weights, inputs).multiply(&x), &x, &weights, inputs);
        for format in formats() {
            assert!(error(format) <= 1.01 * error(emulated_bf16()), "{}: {}", format.name, error(format));
        }
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_its_own_row_only() {
    for format in formats() {
        for bad in [f32::NAN, f32::INFINITY] {
            let mut x = random(2 * 40);
            x[3] = bad;
            let y = Packed::new(format, &random(5 * 40), 40).multiply(&x);
            assert!(y[..5].iter().all(|y| !y.is_finite()) && y[5..].iter().all(|y| y.is_finite()), "{}", format.name);
        }
    }
}
