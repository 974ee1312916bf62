//! The tuned CPU kernels, and their access to tensors' memory.
//!
//! Work is split by shape alone and partial sums are added in order, so results don't depend on thread timing.

pub mod attention;
pub mod gemm;
pub mod low_rank;
pub mod packed;
pub mod vector;

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, Range};

use candle_core::{CpuStorage, DType, Device, InplaceOp1, Layout, Result, Storage, Tensor, WithDType, bail};
use rayon::prelude::*;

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

pub fn matrix(values: Vec<f32>, columns: usize) -> Result<Tensor> {
    let rows = values.len() / columns;
    Tensor::from_vec(values, (rows, columns), &Device::Cpu)
}

/// Builds a vector from zeros in parallel, `size` values to a call of `fill`, which also gets the piece's index.
/// Each piece is zeroed just before it is filled, which saves a pass over memory on one thread.
pub fn build(length: usize, size: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Vec<f32> {
    let mut out = Vec::with_capacity(length);
    out.spare_capacity_mut()[..length].par_chunks_mut(size).enumerate().for_each(|(index, piece)| {
        piece.fill(MaybeUninit::new(0.0));
        // SAFETY: the whole piece was written on the line above.
        fill(index, unsafe { piece.assume_init_mut() });
    });
    // SAFETY: the pieces cover `length` values.
    unsafe { out.set_len(length) };
    out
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
    pulp::Arch::new().dispatch(work)
}

#[inline(always)]
pub fn row(values: &[f32], index: usize, columns: usize) -> &[f32] {
    &values[index * columns..][..columns]
}

/// Writes the transpose of `source`, whose rows have `columns` values, into rows `stride` apart.
pub fn transpose_into(out: &mut [f32], stride: usize, source: &[f32], columns: usize) {
    const ROWS_AT_ONCE: usize = 16;
    for (block, rows) in source.chunks(ROWS_AT_ONCE * columns).enumerate() {
        for column in 0..columns {
            let line = &mut out[column * stride + block * ROWS_AT_ONCE..];
            for (out, row) in line.iter_mut().zip(rows.chunks_exact(columns)) {
                *out = row[column];
            }
        }
    }
}

pub fn transpose(source: &[f32], columns: usize) -> Vec<f32> {
    let mut out = vec![0.0; source.len()];
    transpose_into(&mut out, source.len() / columns, source, columns);
    out
}

/// Splits `0..total` into the fewest ranges of at most `most`, as even as they can be.
pub fn even_ranges(total: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let count = total.div_ceil(most);
    (0..count).map(move |index| index * total / count..(index + 1) * total / count)
}
