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

/// `STEM.safetensors`, or the files that `STEM.safetensors.index.json` names.
pub struct TensorFiles {
    folder: PathBuf,
    tensors: BTreeMap<String, (Arc<Shard>, TensorInfo)>,
}

impl TensorFiles {
    pub fn open(folder: &Path, stem: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let shards: BTreeSet<_> =
            match read_optional_json::<Index>(&folder.join(format!("{stem}.safetensors.index.json")))? {
                Some(index) => index.weight_map.into_values().collect(),
                None => [format!("{stem}.safetensors")].into(),
            };
        let mut tensors = BTreeMap::new();
        for path in shards.into_iter().map(|name| folder.join(name)) {
            let (shard, header) = read_header(&path).map_err(|error| ModelError::in_file(&path, error))?;
            let shard = Arc::new(shard);
            tensors.extend(header.tensors().into_iter().map(|(name, info)| (name, (shard.clone(), info.clone()))));
        }
        Ok(Self { folder: folder.to_owned(), tensors })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// The first of the names that a tensor has, or else the first of all.
    pub fn choose(&self, names: Vec<String>) -> String {
        names.iter().find(|name| self.has(name)).or(names.first()).cloned().unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    fn find(&self, name: &str, shape: &[usize]) -> Result<(&Shard, &TensorInfo, DType)> {
        let missing = || ModelError::in_file(&self.folder, format!("no tensor is named {name}"));
        let (shard, info) = self.tensors.get(name).ok_or_else(missing)?;
        let problem = match info.dtype.try_into() {
            _ if info.shape != shape => {
                format!("{name} has shape {:?}, but the model's configuration gives {shape:?}", info.shape)
            }
            Ok(dtype @ (DType::BF16 | DType::F16 | DType::F32 | DType::F64)) => return Ok((shard, info, dtype)),
            _ => format!("{name} is stored as {:?}; use a model that isn't quantised", info.dtype),
        };
        Err(ModelError::in_file(&shard.path, problem))
    }

    /// The type that a tensor is stored in, if it is there with this shape.
    pub fn check(&self, name: &str, shape: &[usize]) -> Result<DType> {
        self.find(name, shape).map(|(_, _, dtype)| dtype)
    }

    /// In the type that it is stored in.
    pub fn get(&self, name: &str, shape: &[usize], device: &Device) -> Result<Tensor> {
        let (shard, TensorInfo { data_offsets: (start, _), .. }, dtype) = self.find(name, shape)?;
        let read = |bytes: &mut [u8]| {
            let read = shard.file.read_exact_at(bytes, shard.data_start + *start as u64);
            read.map_err(|error| ModelError::in_file(&shard.path, error))
        };
        Ok(reelproof_kernels::from_bytes(dtype, shape, read)?.to_device(device)?)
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
