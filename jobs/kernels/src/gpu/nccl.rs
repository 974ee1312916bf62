//! NCCL's collectives on flat f32 tensors, with a deadline.

use std::time::{Duration, Instant};

use candle_core::cuda::WrapErr;
use candle_core::cuda::cudarc::driver::{CudaSlice, CudaView};
use candle_core::cuda::cudarc::nccl::result::{NcclError, NcclStatus};
use candle_core::cuda::cudarc::nccl::{Comm, Id, ReduceOp};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, Device, Error, Result, Storage, Tensor, bail};

pub struct Nccl {
    communicator: Comm,
    device: CudaDevice,
    patience: Duration,
}

// SAFETY: NCCL lets any thread use a communicator, one at a time, which `Nccl` not being `Sync` ensures.
unsafe impl Send for Nccl {}

fn failed(error: NcclError) -> Error {
    Error::msg(format!("NCCL failed with {:?}; set NCCL_DEBUG=WARN in pod.env to see why", error.0))
}

impl Nccl {
    /// What one rank hands to all the others, so that they find it.
    pub fn new_id() -> Result<Vec<u8>> {
        Ok(Id::new().map_err(failed)?.internal().iter().map(|byte| byte.to_ne_bytes()[0]).collect())
    }

    pub fn join(device: &Device, id: &[u8], rank: usize, ranks: usize, patience: Duration) -> Result<Self> {
        let id = <[u8; 128]>::try_from(id).map_err(Error::wrap)?.map(|byte| std::ffi::c_char::from_ne_bytes([byte]));
        let device = device.as_cuda_device()?.clone();
        device.cuda_stream().context().bind_to_thread().w()?;
        let communicator = Comm::from_rank(device.cuda_stream(), rank, ranks, Id::uninit(id)).map_err(failed)?;
        Ok(Self { communicator, device, patience })
    }

    /// This rank's equal share of the sum of every rank's tensor. None if the deadline passes.
    pub fn reduce_scatter(&self, whole: &Tensor) -> Result<Option<Tensor>> {
        let length = whole.elem_count() / self.communicator.world_size();
        self.run(whole, length, |from, to| self.communicator.reduce_scatter(from, to, &ReduceOp::Sum))
    }

    /// Every rank's tensor, end to end. None if the deadline passes.
    pub fn all_gather(&self, share: &Tensor) -> Result<Option<Tensor>> {
        let length = share.elem_count() * self.communicator.world_size();
        self.run(share, length, |from, to| self.communicator.all_gather(from, to))
    }

    fn run(
        &self,
        input: &Tensor,
        length: usize,
        collective: impl FnOnce(&CudaView<f32>, &mut CudaSlice<f32>) -> std::result::Result<NcclStatus, NcclError>,
    ) -> Result<Option<Tensor>> {
        let (storage, layout) = input.storage_and_layout();
        let (Storage::Cuda(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets()) else {
            bail!("NCCL needs a contiguous tensor on the GPU");
        };
        let mut output = self.device.alloc_zeros::<f32>(length)?;
        collective(&storage.as_cuda_slice::<f32>()?.slice(start..end), &mut output).map_err(failed)?;
        // Polled, because a collective whose peer has gone never ends. Dropping the communicator aborts it.
        let (done, started) = (self.device.cuda_stream().record_event(None).w()?, Instant::now());
        while !done.try_is_complete().w()? {
            if started.elapsed() > self.patience {
                return Ok(None);
            }
            std::thread::yield_now();
        }
        let output = Storage::Cuda(CudaStorage::wrap_cuda_slice(output, self.device.clone()));
        Ok(Some(Tensor::from_storage(output, length, BackpropOp::none(), false)))
    }
}
