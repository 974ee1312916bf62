//! An opened model. Its decoder and its tower are each loaded on first use, so what a job doesn't run costs no memory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use candle_core::{DType, Tensor};
use reelproof_media::Clip;

use crate::chat::Chat;
use crate::network::decoder::Decoder;
use crate::network::tower::Tower;
use crate::{
    Adapter, Architecture, Content, Layout, ModelError, Network, Ops, Pace, Parameter, Result, TensorFiles, Visual,
};

pub struct Model {
    pub architecture: Architecture,
    pub pace: Pace,
    pub(crate) folder: PathBuf,
    pub(crate) chat: Chat,
    pub(crate) files: TensorFiles,
    ops: Ops,
    banned: Vec<u32>,
    merged: Option<Adapter>,
    decoder: OnceLock<Decoder>,
    tower: OnceLock<Tower>,
}

/// Not `get_or_init`: a pool thread that loads may take up other work that needs the same cell, and deadlock.
fn loaded<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(part) => Ok(part),
        None => load().map(|part| cell.get_or_init(|| part)),
    }
}

impl Model {
    /// Checks that every tensor is there, and reads none.
    pub fn open(folder: &Path, ops: Ops) -> Result<Self> {
        let (architecture, files, chat) =
            (Architecture::of(folder)?, TensorFiles::open(folder, "model")?, Chat::load(folder)?);
        let (named, vocabulary) = (chat.vocabulary() as u32, architecture.decoder.vocabulary() as u32);
        if chat.stops.iter().any(|&stop| stop >= vocabulary) || named > vocabulary {
            return Err(ModelError::in_file(folder, "its tokenizer or stop tokens exceed the model's vocab_size"));
        }
        for Parameter { name, shape } in architecture.parameters(true) {
            files.check(&files.choose(architecture.stored_names(&name)), &shape)?;
        }
        let is_visual = |name: &str| architecture.vision.as_ref().is_some_and(|vision| vision.is_visual(name));
        let visual_tokens = chat.specials().iter().filter(|(name, _)| is_visual(name)).map(|(_, &token)| token);
        Ok(Self {
            banned: visual_tokens.chain(named..vocabulary).collect(),
            pace: Pace::fastest(ops.device().is_cuda()),
            folder: folder.to_owned(),
            merged: None,
            decoder: OnceLock::new(),
            tower: OnceLock::new(),
            architecture,
            chat,
            files,
            ops,
        })
    }

    /// The model whose own weights include the adapter.
    pub fn merged_with(self, adapter: Adapter) -> Self {
        Self { merged: Some(adapter), decoder: OnceLock::new(), ..self }
    }

    pub fn ops(&self) -> &Ops {
        &self.ops
    }

    /// Tokens that are never sampled: visual markers, and padding of the vocabulary.
    pub fn banned(&self) -> &[u32] {
        &self.banned
    }

    /// A parameter's values from the files, in any float type.
    pub fn read(&self, Parameter { name, shape }: &Parameter) -> Result<Tensor> {
        let stored =
            self.files.get(&self.files.choose(self.architecture.stored_names(name)), shape, self.ops.device())?;
        match self.merged.as_ref().and_then(|adapter| adapter.change_to(name)) {
            Some(change) => Ok((stored.to_dtype(DType::F32)? + change?)?),
            None => Ok(stored),
        }
    }

    fn load_decoder(&self) -> Result<Decoder> {
        self.architecture.decoder.load(&self.ops, &|parameter| self.read(parameter))
    }

    fn load_tower(&self) -> Result<Tower> {
        self.architecture.vision()?.tower().load(&self.ops, &|parameter| self.read(parameter))
    }

    pub(crate) fn decoder(&self) -> Result<&Decoder> {
        loaded(&self.decoder, || self.load_decoder())
    }

    /// For a caller with time to spare. A failure is met again when the tower is used.
    pub fn load_tower_early(&self) {
        let _ = self.ops.in_pool(|| self.tower());
    }

    fn tower(&self) -> Result<&Tower> {
        loaded(&self.tower, || self.load_tower())
    }

    /// A copy of the weights to train.
    pub fn network(&self, with_tower: bool) -> Result<Network> {
        let tower = (with_tower && self.architecture.sees()).then(|| self.load_tower()).transpose()?;
        Ok(Network { decoder: self.load_decoder()?, tower })
    }

    /// For a clip that has the size which [`crate::Vision::size`] gives.
    pub fn visual(&self, Clip { frames, timeline }: Clip) -> Result<Visual> {
        let grid = self.architecture.vision()?.tower().geometry.grid(&frames);
        Ok(Visual { layout: Layout { grid, timeline }, content: Content::Frames(Arc::new(frames)) })
    }

    /// The frozen tower's output.
    pub fn features(&self, visual: &Visual) -> Result<Tensor> {
        match &visual.content {
            Content::Features(features) => Ok(features.clone()),
            Content::Frames(frames) => self.ops.in_pool(|| self.tower()?.forward(frames, None)),
        }
    }
}
