//! The layers that every family is built from, each with its backward pass.
//!
//! A `…Spec` names a part's tensors and gives their shapes, which needs no weights. Loading it gives the part.

pub mod block;
pub mod decoder;
pub mod layers;
pub mod patches;
pub mod tower;

use self::decoder::Decoder;
use self::tower::Tower;
use crate::{Result, Source};

/// Weights of a model's own that full tuning changes. A frozen tower isn't among them.
pub struct Network {
    pub(crate) decoder: Decoder,
    pub(crate) tower: Option<Tower>,
}

impl Network {
    /// Takes new values, a layer at a time and always in the same order.
    pub fn reload(&mut self, source: Source) -> Result<()> {
        self.decoder.reload(source)?;
        self.tower.iter_mut().try_for_each(|tower| tower.reload(source))
    }
}
