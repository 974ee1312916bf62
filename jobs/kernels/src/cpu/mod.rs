//! The tuned CPU kernels, and the vector instructions that they use.

pub mod attention;
pub mod gemm;
pub mod low_rank;
mod memory;
pub mod packed;
mod parallel;
mod transpose;
pub mod vector;

use std::sync::LazyLock;

pub use memory::{edit_values, from_bytes, matrix, row, values, values_of, with_bytes};
pub use parallel::{build, build_pieces, even_ranges, in_turn, map_rows};
pub use transpose::{transpose, transpose_into};

/// Compiles `work`, which must be `#[inline(always)]`, for each vector instruction set and runs this CPU's.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    instructions().dispatch(work)
}

/// The CPU's widest, unless REELPROOF_CPU is `avx2`, which tests and times that path on a newer one.
pub fn instructions() -> pulp::Arch {
    static CHOSEN: LazyLock<pulp::Arch> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        if std::env::var("REELPROOF_CPU").is_ok_and(|name| name == "avx2") {
            return pulp::x86::V3::try_new().map_or(pulp::Arch::Scalar, pulp::Arch::V3);
        }
        pulp::Arch::new()
    });
    *CHOSEN
}
