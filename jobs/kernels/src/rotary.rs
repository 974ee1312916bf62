//! Rotary position embedding, pairing each head's first half with its second.

use candle_core::{Result, Tensor};

use crate::cpu::{map_rows, row, values};
use crate::{Heads, Ops};

/// Each token's angle for each pair of a head's values.
#[derive(Clone)]
pub struct Angles {
    cos: Tensor,
    sin: Tensor,
}

impl Angles {
    /// `radians` is tokens × half a head.
    pub fn new(radians: &Tensor) -> Result<Self> {
        Ok(Self { cos: radians.cos()?, sin: radians.sin()? })
    }

    /// The opposite rotation, which is also the backward pass.
    pub fn reversed(&self) -> Result<Self> {
        Ok(Self { cos: self.cos.clone(), sin: self.sin.neg()? })
    }
}

impl Ops {
    /// Rotates the queries and keys of a fused projection and leaves its values alone.
    pub fn rotate(&self, qkv: &Tensor, heads: Heads, angles: &Angles) -> Result<Tensor> {
        let (rows, width) = qkv.dims2()?;
        let (turned, half) = ((heads.query + heads.key_value) * heads.size, heads.size / 2);
        if !self.tuned {
            let pairs = qkv.narrow(1, 0, turned)?.reshape((rows, (), heads.size))?;
            let (x, y) = (pairs.narrow(2, 0, half)?, pairs.narrow(2, half, half)?);
            let (cos, sin) = (angles.cos.unsqueeze(1)?, angles.sin.unsqueeze(1)?);
            let first = (x.broadcast_mul(&cos)? - y.broadcast_mul(&sin)?)?;
            let second = (y.broadcast_mul(&cos)? + x.broadcast_mul(&sin)?)?;
            let rotated = Tensor::cat(&[first, second], 2)?.reshape((rows, turned))?;
            return Tensor::cat(&[rotated, qkv.narrow(1, turned, width - turned)?], 1)?.contiguous();
        }
        let (qkv, cos, sin) = (&*values(qkv)?, &*values(&angles.cos)?, &*values(&angles.sin)?);
        map_rows(
            rows,
            width,
            #[inline(always)]
            |index, out| {
                out.copy_from_slice(row(qkv, index, width));
                let angles = row(cos, index, half).iter().zip(row(sin, index, half));
                for head in out[..turned].chunks_exact_mut(heads.size) {
                    let (first, second) = head.split_at_mut(half);
                    for ((x, y), (cos, sin)) in first.iter_mut().zip(second).zip(angles.clone()) {
                        (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                    }
                }
            },
        )
    }
}
