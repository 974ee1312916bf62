//! What a family of video-language models supplies beside the shared decoder.

use std::path::Path;

use candle_core::Tensor;
use reelproof_media::{Clip, Timeline};
use serde_json::Value;

use crate::chat::{Chat, Piece};
use crate::{Ops, Result};

pub type OpenVision = fn(folder: &Path, chat: &Chat, ops: &Ops) -> Result<Box<dyn Vision>>;

/// A clip as the decoder reads it.
#[derive(Clone)]
pub struct Visual {
    /// A row for each placeholder token.
    pub features: Tensor,
    pub timeline: Option<Timeline>,
}

pub trait Vision: Send + Sync {
    /// Gives the frames the size that the tower takes: the model's own, or the largest within `most_pixels` a frame.
    fn resize(&self, clip: &Clip, most_pixels: Option<usize>) -> Clip;

    /// Runs the tower on a resized clip. Its weights are loaded on first use, so cached features cost no memory.
    fn encode(&self, clip: &Clip) -> Result<Visual>;

    /// The token whose embeddings the features replace.
    fn placeholder(&self) -> u32;

    /// The placeholder and the markers around it, which a reply must never contain.
    fn visual_tokens(&self) -> &[u32];

    /// The part of a user's message that makes the chat template write one placeholder.
    fn content_part(&self, visual: &Visual) -> Value;

    /// What that one placeholder is replaced with.
    fn expand(&self, visual: &Visual) -> Result<Vec<Piece>>;
}
