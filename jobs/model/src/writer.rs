//! Writes safetensors files a tensor at a time, in the layout that [`crate::TensorFiles`] and transformers read.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use candle_core::{DType, Device, Error, Result, Tensor};
use reelproof_kernels::with_bytes;
use serde_json::json;

use crate::Parameter;

const MOST_BYTES_IN_A_FILE: usize = 4 << 30;

pub struct TensorWriter {
    dtype: DType,
    /// The file and the size of each tensor that is still to come.
    pending: VecDeque<(Arc<File>, usize)>,
}

impl TensorWriter {
    /// Writes the headers. The tensors must then be pushed in this order.
    pub fn create(folder: &Path, stem: &str, tensors: &[Parameter], dtype: DType) -> Result<Self> {
        let bytes = |tensor: &Parameter| tensor.values() * dtype.size_in_bytes();
        let (mut shards, mut room) = (Vec::<Vec<&Parameter>>::new(), 0);
        for tensor in tensors {
            match shards.last_mut().filter(|_| bytes(tensor) <= room) {
                Some(shard) => shard.push(tensor),
                None => {
                    shards.push(vec![tensor]);
                    room = MOST_BYTES_IN_A_FILE;
                }
            }
            room = room.saturating_sub(bytes(tensor));
        }
        let (mut pending, mut index) = (VecDeque::new(), BTreeMap::new());
        for (shard, number) in shards.iter().zip(1..) {
            let name = match shards.len() {
                1 => format!("{stem}.safetensors"),
                count => format!("{stem}-{number:05}-of-{count:05}.safetensors"),
            };
            let (file, mut header, mut end) =
                (Arc::new(File::create(folder.join(&name))?), json!({"__metadata__": {"format": "pt"}}), 0);
            for tensor in shard {
                let (start, dtype) = (end, safetensors::Dtype::from(dtype));
                end += bytes(tensor);
                header[&tensor.name] = json!({"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]});
                index.insert(&tensor.name, name.clone());
                pending.push_back((file.clone(), tensor.values()));
            }
            let mut header = header.to_string().into_bytes();
            header.resize(header.len().next_multiple_of(8), b' ');
            (&*file).write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())?;
        }
        if shards.len() > 1 {
            let index =
                json!({"metadata": {"total_size": tensors.iter().map(bytes).sum::<usize>()}, "weight_map": index});
            std::fs::write(folder.join(format!("{stem}.safetensors.index.json")), format!("{index:#}\n"))?;
        }
        Ok(Self { dtype, pending })
    }

    pub fn push(&mut self, tensor: &Tensor) -> Result<()> {
        let next = self.pending.pop_front().filter(|&(_, values)| values == tensor.elem_count());
        let (file, _) = next.ok_or_else(|| Error::msg("a tensor is written out of turn"))?;
        Ok(with_bytes(&tensor.to_dtype(self.dtype)?.to_device(&Device::Cpu)?.contiguous()?, |bytes| {
            (&*file).write_all(bytes)
        })??)
    }
}
