//! What a build without CUDA has in its place.

use std::time::Duration;

use candle_core::{Device, Result, Tensor, bail};

use crate::Precision;

pub const BUILT: bool = false;

pub fn count() -> Result<usize> {
    bail!("this program is built without CUDA")
}

pub fn open(_: usize, _: Precision) -> Result<Device> {
    count().map(|_| Device::Cpu)
}

pub fn free_memory(_: &Device) -> Result<usize> {
    count()
}

pub enum Nccl {}

impl Nccl {
    pub fn new_id() -> Result<Vec<u8>> {
        count().map(|_| Vec::new())
    }

    pub fn join(_: &Device, _: &[u8], _: usize, _: usize, _: Duration) -> Result<Self> {
        bail!("this program is built without NCCL")
    }

    pub fn reduce_scatter(&self, _: &Tensor) -> Result<Option<Tensor>> {
        match *self {}
    }

    pub fn all_gather(&self, _: &Tensor) -> Result<Option<Tensor>> {
        match *self {}
    }
}
