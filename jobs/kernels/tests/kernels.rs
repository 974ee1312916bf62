//! Each tuned operation against its portable version, at shapes that fit no tile.

use candle_core::{Device, Result, Tensor};
use rand::{RngExt, SeedableRng};
use reelproof_kernels::{AdamW, Angles, Factors, Heads, Moments, Ops, Precision, Softmax, Span};

fn random(seed: u64, rows: usize, columns: usize) -> Tensor {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let values: Vec<f32> = (0..rows * columns).map(|_| rng.random_range(-2.0..2.0)).collect();
    Tensor::from_vec(values, (rows, columns), &Device::Cpu).unwrap()
}

fn vector(seed: u64, length: usize) -> Tensor {
    random(seed, 1, length).flatten_all().unwrap()
}

fn assert_agree(precision: Precision, tolerance: f32, compute: impl Fn(&Ops) -> Result<Vec<Tensor>>) {
    let expected = compute(&Ops::portable(Device::Cpu, Precision::F32)).unwrap();
    let got = compute(&Ops::tuned_cpu(precision)).unwrap();
    assert_eq!(got.len(), expected.len());
    let length = |x: &Tensor| x.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().sqrt();
    for (index, (got, expected)) in got.iter().zip(&expected).enumerate() {
        let error = length(&(got - expected).unwrap()) / length(expected);
        assert!(error < tolerance, "result {index} is off by {error}");
    }
}

#[test]
fn linear_with_lora() {
    for (rows, rank) in [(1, 16), (7, 3), (131, 20)] {
        assert_agree(Precision::Bf16, 5e-3, |ops| {
            let layer = ops.linear(random(1, 91, 70), Some(vector(2, 91)))?;
            let parts =
                [(3, 50), (5, 41)].map(|(seed, n)| Factors { a: random(seed, rank, 70), b: random(seed + 1, n, rank) });
            let (low_rank, x) = (ops.low_rank(&parts, 0.3)?, random(7, rows, 70));
            let y = layer.forward_with(&x, Some(&low_rank), Some(&random(8, rows, 91)))?;
            let (dx, factors) = layer.backward_with(&x, &random(9, rows, 91), &low_rank)?;
            Ok([y, dx].into_iter().chain(factors.into_iter().flat_map(|factors| [factors.a, factors.b])).collect())
        });
    }
}

#[test]
fn row_wise_operations() {
    assert_agree(Precision::F32, 1e-5, |ops| {
        let (x, dy, gain) = (random(1, 203, 84), random(2, 203, 84), vector(3, 84));
        let angles = Angles::new(&random(4, 203, 6))?;
        Ok(vec![
            ops.rms_norm(&x, &gain, 1e-5)?,
            ops.rms_norm_backward(&x, &gain, 1e-5, &dy, &random(5, 203, 84))?,
            ops.layer_norm(&x, &gain, &vector(6, 84), 1e-6)?,
            ops.gelu(&x)?,
            ops.gated_silu(&x)?,
            ops.gated_silu_backward(&x, &random(7, 203, 42))?,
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
            let (start, qkv, lengths) = (random(1, prefix, width), random(2, 206, width), [(0, 1), (1, 200), (201, 5)]);
            let shared = store(&start)?;
            let mut own = lengths.map(|(first, rows)| store(&qkv.narrow(0, first, rows).unwrap()).unwrap());
            let spans = [0, 1, 2].map(|index| Span { rows: lengths[index].1, shared: Some(&shared), own: &own[index] });
            let alone = [Span { rows: prefix, shared: None, own: &shared }];
            let gradients = ops.attention_backward(&qkv, heads, &spans, &random(3, 206, heads.query_width()))?;
            let mut results = vec![
                ops.attention(&qkv, heads, &spans, true)?,
                ops.attention(&start, heads, &alone, false)?,
                ops.attention_backward(&start, heads, &alone, &random(4, prefix, heads.query_width()))?.qkv,
                gradients.qkv,
                gradients.shared.unwrap(),
            ];
            let next = random(5, 1, width);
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
fn log_probs_with_temperature_and_banned_tokens() {
    assert_agree(Precision::F32, 1e-5, |ops| {
        let (head, softmax) = (ops.linear(random(1, 301, 10), None)?, Softmax { temperature: 0.7, banned: &[1, 300] });
        let (log_probs, gradient) = ops.log_probs(&random(2, 4, 10), &head, &[0, 7, 299, 7], softmax, true)?;
        Ok(vec![Tensor::new(log_probs, &Device::Cpu)?, gradient.unwrap()])
    });
}

#[test]
fn adamw() {
    assert_agree(Precision::F32, 1e-5, |ops| {
        let old = Moments { first: random(1, 9, 13), second: random(2, 9, 13).sqr()? };
        let step = AdamW { learning_rate: 0.5, weight_decay: 0.1, update: 3, gradient_scale: 0.7 };
        let (weights, moments) = ops.adamw(&random(3, 9, 13), &random(4, 9, 13), &old, step)?;
        let norm = Tensor::new(ops.sum_of_squares(&weights)? as f32, &Device::Cpu)?;
        Ok(vec![weights, moments.first, moments.second, norm])
    });
}
