//! Tensors by name: where weights come from, and where their gradients go.

use std::collections::BTreeMap;

use candle_core::Tensor;
use reelproof_kernels::add;

use crate::Result;

/// One tensor of a model, under the name that transformers gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    pub shape: Vec<usize>,
}

impl Parameter {
    pub fn new(name: impl Into<String>, shape: &[usize]) -> Self {
        Self { name: name.into(), shape: shape.to_vec() }
    }

    pub fn values(&self) -> usize {
        self.shape.iter().product()
    }
}

/// Gives a parameter's values on the model's device, in any float type.
pub type Source<'a> = &'a mut dyn FnMut(&Parameter) -> Result<Tensor>;

/// Takes gradients a layer at a time, as a backward pass finds them.
pub trait Sink: Send {
    fn take(&mut self, found: Gradients) -> Result<()>;
}

/// Sums of gradients in f32, by their parameters' names.
#[derive(Default)]
pub struct Gradients(pub BTreeMap<String, Tensor>);

impl Gradients {
    pub fn add(&mut self, name: &str, gradient: Tensor) -> Result<()> {
        match self.0.get_mut(name) {
            Some(sum) => *sum = add(sum, &gradient)?,
            None => drop(self.0.insert(name.to_owned(), gradient)),
        }
        Ok(())
    }
}

impl Sink for Gradients {
    fn take(&mut self, found: Gradients) -> Result<()> {
        found.0.into_iter().try_for_each(|(name, gradient)| self.add(&name, gradient))
    }
}

/// Adds to a sum that may not have begun.
pub(crate) fn accumulate(sum: &mut Option<Tensor>, more: Tensor) -> Result<()> {
    *sum = Some(sum.take().map_or(Ok(more.clone()), |sum| add(&sum, &more))?);
    Ok(())
}
