//! Prints, as JSON, the best matrix rate and bandwidth that our products reach on this machine. See docs/performance.md.

use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor};
use reelproof_kernels::{Allocator, Ops, Precision, keep_freed_memory};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Of a product of this shape, at best.
fn seconds(ops: &Ops, [rows, inputs, outputs]: [usize; 3], repeats: usize) -> Result<f64> {
    let values = |rows: usize| Tensor::rand(-1.0_f32, 1.0, (rows, inputs), &Device::Cpu);
    let weights = Tensor::cat(&vec![values(outputs.min(4096))?.to_dtype(DType::BF16)?; outputs.div_ceil(4096)], 0)?;
    let (linear, x) = (ops.linear(weights, None)?, values(rows)?);
    ops.in_pool(|| {
        (0..repeats).try_fold(f64::MAX, |best, _| {
            let began = Instant::now();
            linear.forward(&x).map(|_| best.min(began.elapsed().as_secs_f64()))
        })
    })
}

fn main() -> Result<()> {
    keep_freed_memory();
    let (ops, mut best) = (Ops::tuned_cpu(Precision::Bf16), 0.0_f64);
    for shape in [[1024, 768, 3072], [1024, 3072, 768], [384, 576, 3072], [384, 1536, 576]] {
        let rate = 2e-9 * shape.iter().product::<usize>() as f64 / seconds(&ops, shape, 60)?;
        eprintln!("{shape:?}: {rate:.0} GFLOP/s");
        best = best.max(rate);
    }
    // One row, and weights far larger than any cache.
    let bandwidth = 2e-9 * (1024 * 262_144) as f64 / seconds(&ops, [1, 1024, 262_144], 20)?;
    println!(r#"{{"gflops": {best:.0}, "gb_per_second": {bandwidth:.1}}}"#);
    Ok(())
}
