//! Each other version of an operation against the portable one on the CPU, at shapes that fit no tile.
//!
//! In a CUDA build the GPU is one of them, and these tests fail without one.

use candle_core::{Device, Result, Tensor};
use rand::{RngExt, SeedableRng};
use reelproof_kernels::{Activation, AdamW, Angles, Factors, Heads, Moments, Ops, Precision, Softmax, Span, gpu};

fn random(ops: &Ops, seed: u64, rows: usize, columns: usize) -> Tensor {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let values: Vec<f32> = (0..rows * columns).map(|_| rng.random_range(-2.0..2.0)).collect();
    Tensor::from_vec(values, (rows, columns), ops.device()).unwrap()
}

fn vector(ops: &Ops, seed: u64, length: usize) -> Tensor {
    random(ops, seed, 1, length).flatten_all().unwrap()
}

fn versions(precision: Precision) -> Vec<Ops> {
    let gpu = gpu::BUILT.then(|| Ops::portable(gpu::open(0, precision).unwrap(), precision));
    let portable = [Some(Ops::portable(Device::Cpu, precision)), gpu].into_iter().flatten();
    let in_pieces = portable.flat_map(|ops| [ops.clone().with_values_at_once(3000), ops]);
    in_pieces.chain([Ops::tuned_cpu(precision)]).collect()
}

fn assert_agree(precision: Precision, tolerance: f32, compute: impl Fn(&Ops) -> Result<Vec<Tensor>>) {
    let expected = compute(&Ops::portable(Device::Cpu, Precision::F32)).unwrap();
    let length = |x: &Tensor| x.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().sqrt();
    for ops in versions(precision) {
        let got = compute(&ops).unwrap();
        assert_eq!(got.len(), expected.len());
        for (index, (got, expected)) in got.iter().zip(&expected).enumerate() {
            let error = length(&(got.to_device(&Device::Cpu).unwrap() - expected).unwrap()) / length(expected);
            assert!(error < tolerance, "in {}, result {index} is off by {error}", ops.arithmetic());
        }
    }
}

#[test]
fn linear_with_lora() {
    for (rows, rank) in [(1, 16), (7, 3), (131, 20), (61, 16), (29, 24)] {
        assert_agree(Precision::Bf16, 5e-3, |ops| {
            let layer = ops.linear(random(ops, 1, 91, 70), Some(vector(ops, 2, 91)))?;
            let parts = [(3, 50), (5, 41)]
                .map(|(seed, n)| Factors { a: random(ops, seed, rank, 70), b: random(ops, seed + 1, n, rank) });
            let (low_rank, x) = (ops.low_rank(&parts, 0.3)?, random(ops, 7, rows, 70));
            let y = layer.forward_with(&x, Some(&low_rank), Some(&random(ops, 8, rows, 91)))?;
            let dy = random(ops, 9, rows, 91);
            let (dx, factors) = layer.backward_with(&x, &dy, &low_rank)?;
            Ok([y, dx, ops.weight_gradient(&x, &dy)?, ops.sum_rows(&dy)?]
                .into_iter()
                .chain(factors.into_iter().flat_map(|factors| [factors.a, factors.b]))
                .collect())
        });
    }
}

#[test]
fn linear_after_an_activation() {
    for (activation, width) in [(Activation::Gelu, 75), (Activation::GatedSilu, 150)] {
        assert_agree(Precision::Bf16, 5e-3, |ops| {
            let (linear, wide) =
                (ops.linear(random(ops, 1, 70, 75), Some(vector(ops, 2, 70)))?, random(ops, 3, 401, width));
            Ok(vec![linear.forward_activated((ops, activation, &wide), None, Some(&random(ops, 4, 401, 70)))?])
        });
    }
}

#[test]
fn row_wise_operations() {
    assert_agree(Precision::F32, 1e-5, |ops| {
        let (x, dy, gain) = (random(ops, 1, 203, 84), random(ops, 2, 203, 84), vector(ops, 3, 84));
        let angles = Angles::new(&random(ops, 4, 203, 6))?;
        Ok(vec![
            ops.rms_norm(&x, &gain, 1e-5)?,
            ops.rms_norm_backward(&x, &gain, 1e-5, &dy, &random(ops, 5, 203, 84))?,
            ops.layer_norm(&x, &gain, &vector(ops, 6, 84), 1e-6)?,
            ops.layer_norm_backward(&x, &gain, 1e-6, &dy, &x)?,
            ops.activate(Activation::Gelu, &x)?,
            ops.activate_backward(Activation::Gelu, &x, &dy)?,
            ops.exact_gelu(&x)?,
            ops.exact_gelu_backward(&x, &dy)?,
            ops.activate(Activation::GatedSilu, &x)?,
            ops.activate_backward(Activation::GatedSilu, &x, &random(ops, 7, 203, 42))?,
            ops.rotate(&x, Heads { query: 3, key_value: 2, size: 12 }, &angles)?,
        ])
    });
}

#[test]
fn attention_with_a_shared_prefix() {
    for (heads, prefix) in
        [(Heads { query: 6, key_value: 2, size: 20 }, 77), (Heads { query: 2, key_value: 2, size: 64 }, 128)]
    {
        assert_agree(Precision::F32, 1e-5, |ops| {
            let width = heads.query_width() + heads.key_value_width();
            let store = |qkv: &Tensor| {
                let mut stored = ops.key_values(heads);
                stored.append(qkv).map(|()| stored)
            };
            let (start, qkv, lengths) =
                (random(ops, 1, prefix, width), random(ops, 2, 211, width), [(0, 1), (1, 200), (201, 5), (206, 5)]);
            let shared = store(&start)?;
            let mut own = lengths.map(|(first, rows)| store(&qkv.narrow(0, first, rows).unwrap()).unwrap());
            let spans =
                [0, 1, 2, 3].map(|index| Span { rows: lengths[index].1, shared: Some(&shared), own: &own[index] });
            let alone = [Span { rows: prefix, shared: None, own: &shared }];
            let gradients =
                ops.attention_backward(&qkv, heads, &spans, true, &random(ops, 3, 211, heads.query_width()))?;
            let mut results = vec![
                ops.attention(&qkv, heads, &spans, true)?,
                ops.attention(&start, heads, &alone, false)?,
                ops.attention_backward(&start, heads, &alone, true, &random(ops, 4, prefix, heads.query_width()))?.qkv,
                ops.attention_backward(&start, heads, &alone, false, &random(ops, 4, prefix, heads.query_width()))?.qkv,
                gradients.qkv,
                gradients.shared.unwrap(),
            ];
            let next = random(ops, 5, 1, width);
            own[1].append(&next)?;
            results.push(ops.attention(
                &next,
                heads,
                &[Span { rows: 1, shared: Some(&shared), own: &own[1] }],
                true,
            )?);
            Ok(results)
        });
    }
}

#[test]
fn attention_within_runs() {
    let shapes = [Heads { query: 3, key_value: 3, size: 80 }, Heads { query: 4, key_value: 2, size: 9 }];
    for (heads, (precision, tolerance)) in
        shapes.into_iter().flat_map(|heads| [(heads, (Precision::F32, 1e-5)), (heads, (Precision::Bf16, 5e-3))])
    {
        assert_agree(precision, tolerance, |ops| {
            Ok(vec![ops.attention_within(&random(ops, 1, 621, heads.width()), heads, &[1, 77, 543])?])
        });
    }
}

#[test]
fn log_probs_with_temperature_and_banned_tokens() {
    assert_agree(Precision::F32, 1e-5, |ops| {
        let (head, softmax) =
            (ops.linear(random(ops, 1, 301, 10), None)?, Softmax { temperature: 0.7, banned: &[1, 300] });
        let (hidden, targets) = (random(ops, 2, 28, 10), [0, 7, 299, 7].repeat(7));
        let (log_probs, gradient) = ops.log_probs(&hidden, &head, &targets, softmax, true)?;
        let (slopes, d_head) = (vector(ops, 3, 28).to_vec1()?, random(ops, 4, 301, 10));
        let d_hidden = ops.log_probs_backward((&hidden, &head), &targets, softmax, &slopes, &d_head)?;
        Ok(vec![Tensor::new(log_probs, &Device::Cpu)?, gradient.unwrap(), d_hidden, d_head])
    });
}

#[test]
fn draws_follow_the_nucleus() {
    // In three blocks of the vocabulary; the likeliest token of all is banned.
    let (tokens, probabilities) = ([3, 255, 256, 600, 699], [0.15, 0.5, 9.0, 0.05, 0.3]);
    let mut row = [f32::NEG_INFINITY; 700];
    tokens.into_iter().zip(probabilities).for_each(|(token, probability)| row[token] = 2.0 * f32::ln(probability));
    let softmax = Softmax { temperature: 2.0, banned: &[256] };
    let cases =
        [(1.0, [0.15, 0.5, 0.0, 0.05, 0.3]), (0.7, [0.0, 0.625, 0.0, 0.0, 0.375]), (1e-3, [0.0, 1.0, 0.0, 0.0, 0.0])];
    for (ops, (top_p, expected)) in versions(Precision::F32).iter().flat_map(|ops| cases.map(|case| (ops, case))) {
        let logits = Tensor::from_vec(row.repeat(20_000), (20_000, 700), ops.device()).unwrap();
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        let drawn = ops.draw(&logits, softmax, top_p, |_| rng.random()).unwrap();
        for ((token, expected), probability) in tokens.into_iter().zip(expected).zip(probabilities) {
            let own: Vec<_> = drawn.iter().flatten().filter(|drawn| drawn.token == token as u32).collect();
            let share = own.len() as f32 / 20_000.0;
            assert!(
                (share - expected).abs() < 0.01 && (share == 0.0) == (expected == 0.0),
                "{top_p}: {share} for {expected}"
            );
            assert!(own.iter().all(|drawn| (drawn.log_prob - probability.ln()).abs() < 1e-5));
        }
        assert_eq!(ops.most_likely(&logits.narrow(0, 0, 1).unwrap(), softmax).unwrap()[0].unwrap().token, 255);
    }
}

#[test]
fn nothing_is_drawn_from_logits_that_are_not_numbers() {
    for ops in versions(Precision::F32) {
        let logits = Tensor::new(&[[0.0, f32::NAN, 1.0], [0.0, 50.0, 0.0]], ops.device()).unwrap();
        for drawn in [ops.draw(&logits, Softmax::PLAIN, 0.9, |_| 0.5), ops.most_likely(&logits, Softmax::PLAIN)] {
            assert_eq!(
                Vec::from_iter(drawn.unwrap().iter().map(|drawn| drawn.map(|drawn| drawn.token))),
                [None, Some(1)]
            );
        }
    }
}

#[test]
fn adamw() {
    assert_agree(Precision::F32, 1e-5, |ops| {
        let mut moments = Moments { first: random(ops, 1, 9, 13), second: random(ops, 2, 9, 13).sqr()? };
        let step = AdamW { learning_rate: 0.5, weight_decay: 0.1, update: 3, gradient_scale: 0.7 };
        let mut weights = random(ops, 3, 9, 13);
        ops.adamw(&mut weights, &random(ops, 4, 9, 13), &mut moments, step)?;
        let norm = Tensor::new(ops.sum_of_squares(&weights)? as f32, &Device::Cpu)?;
        Ok(vec![weights, moments.first, moments.second, norm])
    });
}
