//! Sums and joins flat f32 tensors across the ranks.

use std::ops::Range;

use candle_core::{DType, Device, Tensor};
use reelproof_kernels::gpu::Nccl;
use reelproof_kernels::with_bytes;
use reelproof_spec::Result;

use crate::Team;
use crate::link::stalled;
use crate::team::crashed;

/// Every rank's share of a tensor has this length. Zeros fill up the last ones.
pub fn share_length(values: usize, ranks: usize) -> usize {
    values.div_ceil(ranks)
}

fn to_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    with_bytes(tensor, <[u8]>::to_vec).map_err(crashed)
}

fn from_bytes(bytes: &[u8]) -> Result<Tensor> {
    Tensor::from_raw_buffer(bytes, DType::F32, &[bytes.len() / size_of::<f32>()], &Device::Cpu).map_err(crashed)
}

impl Team {
    /// From here on, tensors on this GPU go through NCCL.
    pub fn use_device(&mut self, device: &Device) -> Result<()> {
        if device.is_cuda() && self.ranks() > 1 {
            let id = self.lead(|| Nccl::new_id().map_err(crashed))?;
            self.nccl = Some(Nccl::join(device, &id, self.rank(), self.ranks(), self.patience).map_err(crashed)?);
        }
        Ok(())
    }

    /// The part of a flat tensor that this rank's share holds.
    pub fn share(&self, values: usize) -> Range<usize> {
        let length = share_length(values, self.ranks());
        (self.rank() * length).min(values)..((self.rank() + 1) * length).min(values)
    }

    /// Ranks meet over their sockets first: there, unlike in NCCL, a peer that is late, gone or failed shows as such.
    fn through(
        &self,
        nccl: &Nccl,
        collective: impl FnOnce(&Nccl) -> candle_core::Result<Option<Tensor>>,
    ) -> Result<Tensor> {
        self.exchange(())?;
        collective(nccl).map_err(crashed)?.ok_or_else(|| stalled("a GPU", self.patience))
    }

    /// This rank's share of the sum of all ranks' tensors. Between CPUs they are added in the order of the ranks.
    pub fn reduce_scatter(&self, own: &Tensor) -> Result<Tensor> {
        let (values, ranks) = (own.elem_count(), self.ranks());
        let length = share_length(values, ranks);
        let padded =
            own.flatten_all().and_then(|flat| flat.pad_with_zeros(0, 0, length * ranks - values)).map_err(crashed)?;
        match &self.nccl {
            _ if ranks == 1 => Ok(padded),
            Some(nccl) => self.through(nccl, |nccl| nccl.reduce_scatter(&padded)),
            None => from_bytes(&self.confer(to_bytes(&padded)?, |all| {
                let add = |sum: Tensor, part: Vec<u8>| (sum + from_bytes(&part)?).map_err(crashed);
                let sum = to_bytes(&all.into_iter().skip(1).try_fold(padded.clone(), add)?)?;
                Ok(sum.chunks(length * size_of::<f32>()).map(<[u8]>::to_vec).collect())
            })?),
        }
    }

    /// The whole tensor that the ranks hold shares of.
    pub fn all_gather(&self, share: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let padded = match &self.nccl {
            _ if self.ranks() == 1 => share.clone(),
            Some(nccl) => self.through(nccl, |nccl| nccl.all_gather(share))?,
            None => from_bytes(&self.confer(to_bytes(share)?, |all| Ok(vec![all.concat()]))?)?,
        };
        padded.narrow(0, 0, shape.iter().product()).and_then(|flat| flat.reshape(shape)).map_err(crashed)
    }
}
