//! The tuned CPU kernels, and their access to tensors' memory.
//!
//! Work is split by shape alone and partial sums are added in order, so results don't depend on thread timing.

pub mod attention;
pub mod gemm;
pub mod low_rank;
pub mod packed;
mod transpose;
pub mod vector;

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

use candle_core::{CpuStorage, DType, Device, InplaceOp1, Layout, Result, Storage, Tensor, WithDType, bail};
use rayon::prelude::*;
pub use transpose::{transpose, transpose_into};

/// Below this many values, a second thread costs more than it saves.
const VALUES_PER_TASK: usize = 8192;

/// Borrows the values of a contiguous f32 CPU tensor.
pub fn values(tensor: &Tensor) -> Result<impl Deref<Target = [f32]> + '_> {
    values_of(tensor)
}

pub fn values_of<T: WithDType>(tensor: &Tensor) -> Result<impl Deref<Target = [T]> + '_> {
    struct Values<S, T>(S, Range<usize>, PhantomData<T>);

    impl<S: Deref<Target = Storage>, T: WithDType> Deref for Values<S, T> {
        type Target = [T];

        fn deref(&self) -> &[T] {
            &slice(&self.0).expect("checked when borrowed")[self.1.clone()]
        }
    }

    fn slice<T: WithDType>(storage: &Storage) -> Option<&[T]> {
        match storage {
            Storage::Cpu(storage) => storage.as_slice().ok(),
            _ => None,
        }
    }

    let (storage, layout) = tensor.storage_and_layout();
    match layout.contiguous_offsets() {
        Some((start, end)) if slice::<T>(&storage).is_some() => Ok(Values(storage, start..end, PhantomData)),
        _ => bail!("expected a contiguous {:?} tensor on the CPU, got {tensor:?}", T::DTYPE),
    }
}

/// Changes a contiguous f32 CPU tensor in place. candle allows that only inside an operation of one's own.
pub fn edit_values(tensor: &Tensor, edit: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    struct Edit<F>(Cell<Option<F>>);

    impl<F: FnOnce(&mut [f32]) -> Result<()>> InplaceOp1 for Edit<F> {
        fn name(&self) -> &'static str {
            "edit"
        }

        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            match (storage, layout.contiguous_offsets(), self.0.take()) {
                (CpuStorage::F32(values), Some((start, end)), Some(edit)) => edit(&mut values[start..end]),
                _ => bail!("expected a contiguous f32 tensor"),
            }
        }
    }

    tensor.inplace_op1(&Edit(Cell::new(Some(edit))))
}

/// Lends the memory of a contiguous float tensor on the CPU, which is little-endian as in a safetensors file.
pub fn with_bytes<T>(tensor: &Tensor, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
    Ok(match tensor.dtype() {
        DType::BF16 => read(bytemuck::cast_slice(&values_of::<half::bf16>(tensor)?)),
        DType::F16 => read(bytemuck::cast_slice(&values_of::<half::f16>(tensor)?)),
        _ => read(bytemuck::cast_slice(&values(tensor)?)),
    })
}

/// The opposite: `read` fills the memory of a new float tensor.
pub fn from_bytes<E: From<candle_core::Error>>(
    dtype: DType,
    shape: &[usize],
    read: impl FnOnce(&mut [u8]) -> std::result::Result<(), E>,
) -> std::result::Result<Tensor, E> {
    fn filled<T: WithDType + bytemuck::Pod, E: From<candle_core::Error>>(
        shape: &[usize],
        read: impl FnOnce(&mut [u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<Tensor, E> {
        let mut values = vec![T::zeroed(); shape.iter().product()];
        read(bytemuck::cast_slice_mut(&mut values))?;
        Ok(Tensor::from_vec(values, shape, &Device::Cpu)?)
    }
    match dtype {
        DType::BF16 => filled::<half::bf16, E>(shape, read),
        DType::F16 => filled::<half::f16, E>(shape, read),
        DType::F64 => filled::<f64, E>(shape, read),
        _ => filled::<f32, E>(shape, read),
    }
}

pub fn matrix(values: Vec<f32>, columns: usize) -> Result<Tensor> {
    let rows = values.len() / columns;
    Tensor::from_vec(values, (rows, columns), &Device::Cpu)
}

/// Builds a vector from zeros in parallel, `size` values to a call of `fill`, which also gets the piece's index.
/// Each piece is zeroed just before it is filled, which saves a pass over memory on one thread.
pub fn build<T: Copy + Default + Send>(length: usize, size: usize, fill: impl Fn(usize, &mut [T]) + Sync) -> Vec<T> {
    build_pieces(&Vec::from_iter((0..length).step_by(size).map(|start| size.min(length - start))), fill)
}

/// The same with pieces of any sizes.
pub fn build_pieces<T: Copy + Default + Send>(sizes: &[usize], fill: impl Fn(usize, &mut [T]) + Sync) -> Vec<T> {
    let length = sizes.iter().sum();
    let mut out = Vec::with_capacity(length);
    let mut rest = &mut out.spare_capacity_mut()[..length];
    Vec::from_iter(sizes.iter().filter_map(|&size| rest.split_off_mut(..size))).into_par_iter().enumerate().for_each(
        |(index, piece)| {
            piece.fill(MaybeUninit::new(T::default()));
            // SAFETY: the whole piece was written on the line above.
            fill(index, unsafe { piece.assume_init_mut() });
        },
    );
    // SAFETY: the pieces cover `length` values.
    unsafe { out.set_len(length) };
    out
}

/// Does `work` for each item in parallel, with the threads taking them from the first to the last.
pub fn in_turn<I: Sync, T: Send + Sync>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let (next, results) = (AtomicUsize::new(0), Vec::from_iter(items.iter().map(|_| OnceLock::new())));
    (0..items.len()).into_par_iter().with_max_len(1).for_each(|_| {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let _ = results[index].set(work(&items[index]));
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Builds a matrix row by row, in parallel. `fill` must be `#[inline(always)]` to get this CPU's vector instructions.
pub fn map_rows(rows: usize, columns: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Result<Tensor> {
    let rows_per_task = VALUES_PER_TASK.div_ceil(columns);
    let out = build(rows * columns, rows_per_task * columns, |task, piece| {
        vectorised(
            #[inline(always)]
            || {
                for (index, row) in piece.chunks_exact_mut(columns).enumerate() {
                    fill(task * rows_per_task + index, row);
                }
            },
        );
    });
    matrix(out, columns)
}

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

#[inline(always)]
pub fn row(values: &[f32], index: usize, columns: usize) -> &[f32] {
    &values[index * columns..][..columns]
}

/// Splits `0..total` into the fewest ranges of at most `most`, as even as they can be.
pub fn even_ranges(total: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let count = total.div_ceil(most);
    (0..count).map(move |index| index * total / count..(index + 1) * total / count)
}
