//! The memory of tensors on the CPU.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use candle_core::{CpuStorage, DType, Device, InplaceOp1, Layout, Result, Storage, Tensor, WithDType, bail};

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

#[inline(always)]
pub fn row(values: &[f32], index: usize, columns: usize) -> &[f32] {
    &values[index * columns..][..columns]
}
