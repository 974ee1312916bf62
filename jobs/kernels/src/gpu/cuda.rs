//! Finds and opens devices.

use candle_core::cuda::cudarc::driver::CudaContext;
use candle_core::cuda::{WrapErr, set_gemm_reduced_precision_f32};
use candle_core::{DType, Device, Result, Tensor, bail};

use crate::Precision;

pub const BUILT: bool = true;

pub fn count() -> Result<usize> {
    Ok(CudaContext::device_count().w()? as usize)
}

/// Fails unless the device can run a kernel and a product in bf16.
pub fn open(ordinal: usize, precision: Precision) -> Result<Device> {
    // Rewards use the device from other threads. `new_cuda` would give each its own stream, with no order between them.
    let device = Device::new_cuda_with_stream(ordinal)?;
    // SAFETY: the events only order work between streams, and all of this device's work is on that one.
    unsafe { device.as_cuda_device()?.disable_event_tracking() };
    let context = device.as_cuda_device()?.cuda_stream().context().clone();
    if context.compute_capability().w()?.0 < 8 {
        bail!("the {} is older than an A100, and has no bf16", context.name().w()?);
    }
    // Attention and LoRA have f32 operands, which tensor cores take as TF32.
    set_gemm_reduced_precision_f32(precision == Precision::Bf16);
    let ones = Tensor::new(&[[1.0_f32]], &device)?.to_dtype(DType::BF16)?;
    ones.matmul(&ones)?.to_dtype(DType::F32)?.to_vec2::<f32>()?;
    Ok(device)
}

pub fn free_memory(device: &Device) -> Result<usize> {
    Ok(device.as_cuda_device()?.cuda_stream().context().mem_get_info().w()?.0)
}
