//! The differentiable operations that models are written over.
//!
//! Each has a portable version, built from candle primitives, and a tuned CPU version that is tested against it.
//! Backward passes are explicit: candle's autograd is never used. Activations are f32 matrices with a row a token.

mod activation;
mod adamw;
mod attention;
mod cpu;
mod linear;
mod log_probs;
mod low_rank;
mod norm;
mod rotary;

use candle_core::Device;

pub use adamw::{AdamW, Moments};
pub use attention::{AttentionGradients, Heads, KeyValues, Span};
pub use cpu::vector::{log_softmax_at, softmax};
pub use linear::Linear;
pub use log_probs::Softmax;
pub use low_rank::{Factors, LowRank};
pub use rotary::Angles;

/// The width of the operands in products with frozen weights. Sums are f32 in both.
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
}

impl Ops {
    pub fn tuned_cpu(precision: Precision) -> Self {
        Self { device: Device::Cpu, precision, tuned: true }
    }

    pub fn portable(device: Device, precision: Precision) -> Self {
        Self { device, precision, tuned: false }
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
            (None, Precision::F32) => "portable-f32",
            (None, Precision::Bf16) => "portable-bf16",
        }
    }

    fn packed_format(&self) -> Option<cpu::packed::Format> {
        cpu::packed::Format::detect().filter(|_| self.tuned && self.precision == Precision::Bf16)
    }
}

/// Runs `work` on a thread of the compute pool, where handing out each operation's pieces costs no wake-up.
pub fn in_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}
