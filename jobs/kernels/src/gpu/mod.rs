//! NVIDIA GPUs, in builds with the `cuda` feature.
//!
//! A device's work goes to the stream of the thread that asks for it, so each device is used by one thread alone.

#[cfg(not(feature = "cuda"))]
mod absent;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "cuda")]
mod nccl;

#[cfg(not(feature = "cuda"))]
pub use absent::*;
#[cfg(feature = "cuda")]
pub use {cuda::*, nccl::Nccl};
