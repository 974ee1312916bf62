//! The differentiable operations that models are written over.
//!
//! Each has a portable version, built from candle primitives, and a tuned CPU version that is tested against it.
//! Backward passes are explicit: candle's autograd is never used. Activations are f32 matrices with a row a token.

mod activation;
mod adamw;
mod allocator;
mod attention;
mod cpu;
mod draw;
pub mod gpu;
mod linear;
mod log_probs;
mod low_rank;
mod norm;
mod rotary;
mod sum;

use candle_core::{DType, Device};
use rayon::prelude::*;

pub use activation::Activation;
pub use adamw::{AdamW, Moments};
pub use allocator::{Allocator, keep_freed_memory};
pub use attention::{AttentionGradients, Heads, KeyValues, Span};
pub use cpu::{from_bytes, with_bytes};
pub use draw::Drawn;
pub use linear::Linear;
pub use log_probs::Softmax;
pub use low_rank::{Factors, LowRank};
pub use rotary::Angles;
pub use sum::add;

/// The width of the operands in products with weights. Sums are f32 in both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    Bf16,
}

/// Chooses between the versions of each operation.
#[derive(Clone, Debug)]
pub struct Ops {
    device: Device,
    precision: Precision,
    tuned: bool,
    /// The most attention scores or logits that exist at once, unless a few rows' are more.
    values_at_once: usize,
}

impl Ops {
    pub fn tuned_cpu(precision: Precision) -> Self {
        Self { device: Device::Cpu, precision, tuned: true, values_at_once: Self::values_at_once(false) }
    }

    pub fn portable(device: Device, precision: Precision) -> Self {
        Self { values_at_once: Self::values_at_once(device.is_cuda()), device, precision, tuned: false }
    }

    pub const fn values_at_once(on_gpu: bool) -> usize {
        if on_gpu { 64 << 20 } else { 5 << 20 }
    }

    /// The same results in pieces of another size.
    pub fn with_values_at_once(self, values_at_once: usize) -> Self {
        Self { values_at_once, ..self }
    }

    /// The type that a table of embeddings is kept in.
    pub fn stored_type(&self) -> DType {
        if self.precision == Precision::Bf16 { DType::BF16 } else { DType::F32 }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Names the arithmetic in use. Results under different names differ in their last bits.
    pub fn arithmetic(&self) -> &'static str {
        match (self.packed_format(), self.precision) {
            (Some(format), _) => format.name(),
            (None, _) if self.tuned => "f32",
            (None, Precision::F32) if self.device.is_cuda() => "cuda-f32",
            (None, Precision::Bf16) if self.device.is_cuda() => "cuda-bf16",
            (None, Precision::F32) => "portable-f32",
            (None, Precision::Bf16) => "portable-bf16",
        }
    }

    /// Whether weights are held in 16 bits, and once more for the backward pass.
    pub fn packs_weights(&self) -> bool {
        self.packed_format().is_some()
    }

    fn packed_format(&self) -> Option<cpu::packed::Format> {
        cpu::packed::Format::detect().filter(|_| self.tuned && self.precision == Precision::Bf16)
    }

    /// Runs `work` on a thread of the compute pool, where handing out each operation's pieces costs no wake-up.
    /// A GPU's work stays on its own thread.
    pub fn in_pool<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        if self.tuned { rayon::scope(|_| work()) } else { work() }
    }

    /// Runs of rows that are best taken through several operations, one run after another.
    pub fn cache_sized(&self, rows: usize) -> Vec<std::ops::Range<usize>> {
        if self.packs_weights() { cpu::packed::bands(rows) } else { std::iter::once(0..rows).collect() }
    }

    /// Does both, side by side where the device allows.
    pub fn join<A: Send, B: Send>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if self.tuned { rayon::join(first, second) } else { (first(), second()) }
    }

    /// Does `work` for each item, in parallel where the device allows.
    pub fn map<I: Send, T: Send, E: Send>(
        &self,
        items: impl IntoIterator<Item = I>,
        work: impl Fn(I) -> Result<T, E> + Send + Sync,
    ) -> Result<Vec<T>, E> {
        if self.tuned {
            Vec::from_iter(items).into_par_iter().map(work).collect()
        } else {
            items.into_iter().map(work).collect()
        }
    }
}
