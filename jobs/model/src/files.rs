//! Reads a model folder. Tensors are read one at a time, so a checkpoint is never in memory whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{ModelError, Result};

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|error| ModelError::in_file(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| ModelError::in_file(path, error))
}

pub fn read_optional_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    path.exists().then(|| read_json(path)).transpose()
}

struct Shard {
    path: PathBuf,
    file: File,
    data_start: u64,
}

pub struct Weights {
    folder: PathBuf,
    device: Device,
    tensors: BTreeMap<String, (Arc<Shard>, TensorInfo)>,
}

impl Weights {
    pub fn of_model(folder: &Path, device: &Device) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let shards: BTreeSet<_> = match read_optional_json::<Index>(&folder.join("model.safetensors.index.json"))? {
            Some(index) => index.weight_map.into_values().collect(),
            None => ["model.safetensors".to_owned()].into(),
        };
        Self::open(folder, shards, device)
    }

    pub fn open(folder: &Path, shards: impl IntoIterator<Item = String>, device: &Device) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for path in shards.into_iter().map(|name| folder.join(name)) {
            let (shard, header) = read_header(&path).map_err(|error| ModelError::in_file(&path, error))?;
            let shard = Arc::new(shard);
            tensors.extend(header.tensors().into_iter().map(|(name, info)| (name, (shard.clone(), info.clone()))));
        }
        Ok(Self { folder: folder.to_owned(), device: device.clone(), tensors })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// As f32, whatever is stored.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let missing = || ModelError::in_file(&self.folder, format!("no tensor is named {name}"));
        let (shard, info) = self.tensors.get(name).ok_or_else(missing)?;
        if info.shape != shape {
            let problem = format!("{name} has shape {:?}, but the model's configuration gives {shape:?}", info.shape);
            return Err(ModelError::in_file(&shard.path, problem));
        }
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        let read = shard.file.read_exact_at(&mut bytes, shard.data_start + start as u64);
        read.map_err(|error| ModelError::in_file(&shard.path, error))?;
        Ok(Tensor::from_raw_buffer(&bytes, info.dtype.try_into()?, shape, &self.device)?.to_dtype(DType::F32)?)
    }

    /// Several projections of one input as one layer. Each part is a name and its outputs.
    pub fn fused(
        &self,
        ops: &crate::Ops,
        parts: &[(String, usize)],
        inputs: usize,
    ) -> Result<reelproof_kernels::Linear> {
        let stack = |suffix: &str, shape: &dyn Fn(usize) -> Vec<usize>| -> Result<Tensor> {
            let tensors = parts.iter().map(|(name, outputs)| self.get(&format!("{name}.{suffix}"), &shape(*outputs)));
            Ok(Tensor::cat(&tensors.collect::<Result<Vec<_>>>()?, 0)?)
        };
        let bias = self.has(&format!("{}.bias", parts[0].0)).then(|| stack("bias", &|outputs| vec![outputs]));
        Ok(ops.linear(stack("weight", &|outputs| vec![outputs, inputs])?, bias.transpose()?)?)
    }
}

fn read_header(path: &Path) -> std::io::Result<(Shard, Metadata)> {
    let damaged = || std::io::Error::other("it is not a whole safetensors file; download or copy it again");
    let file = File::open(path)?;
    let (size, mut length) = (file.metadata()?.len(), [0; 8]);
    file.read_exact_at(&mut length, 0).map_err(|_| damaged())?;
    let length = Some(u64::from_le_bytes(length)).filter(|&length| length < size.min(100 << 20)).ok_or_else(damaged)?;
    let mut header = vec![0; length as usize];
    file.read_exact_at(&mut header, 8).map_err(|_| damaged())?;
    let header: Metadata = serde_json::from_slice(&header).map_err(|_| damaged())?;
    if size.checked_sub(8 + length) != Some(header.data_len() as u64) {
        return Err(damaged());
    }
    Ok((Shard { path: path.to_owned(), file, data_start: 8 + length }, header))
}
