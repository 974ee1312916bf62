//! What a family of video-language models supplies beside the shared layers.

use std::sync::Arc;

use candle_core::Tensor;
use reelproof_media::{Frame, Spacing, Timeline};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;
use crate::chat::{Chat, Piece};
use crate::network::decoder::Position;
use crate::network::tower::TowerSpec;

/// Limits on frames' areas, as a manifest gives them.
#[derive(Clone, Copy, Default)]
pub struct PixelBudget {
    pub per_frame: Option<usize>,
    pub total: Option<usize>,
}

/// A clip as the model reads it.
#[derive(Clone)]
pub struct Visual {
    pub layout: Layout,
    pub content: Content,
}

impl Visual {
    /// None for an image.
    pub fn duration(&self) -> Option<f64> {
        self.layout.timeline.as_ref().map(|timeline| timeline.duration)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    /// Slices of time, and tokens down and across.
    pub grid: [usize; 3],
    /// None for an image.
    pub timeline: Option<Timeline>,
}

#[derive(Clone)]
pub enum Content {
    /// Resized, for a tower that is being trained.
    Frames(Arc<Vec<Frame>>),
    /// The frozen tower's output: a row for each placeholder token.
    Features(Tensor),
}

pub trait Vision: Send + Sync {
    fn tower(&self) -> &TowerSpec;

    /// Which of a video's frames the family was trained to see.
    fn spacing(&self) -> Spacing;

    /// The width and height, each a whole number of tokens, for a video of this many frames or for an image.
    fn size(&self, first: &Frame, frames: Option<usize>, budget: PixelBudget) -> Result<(u32, u32)>;

    fn resize_frame(&self, frame: &Frame, size: (u32, u32)) -> Frame;

    /// The most tokens in one slice of a video of this many frames, or of an image.
    fn most_tokens(&self, frames: Option<usize>, budget: PixelBudget) -> usize;

    /// About how many other tokens go with each slice of a video.
    fn tokens_around_a_slice(&self) -> usize;

    /// For such a clip: the most placeholders, the most in one slice, and about how many other tokens go with them.
    fn most_tokens_of(&self, frames: Option<usize>, budget: PixelBudget) -> (usize, usize, usize) {
        let (slices, slice) =
            (frames.unwrap_or(1).div_ceil(self.tower().geometry.frames_per_slice), self.most_tokens(frames, budget));
        (slices * slice, slice, (slices + 2) * self.tokens_around_a_slice())
    }

    /// The token whose embeddings the features replace.
    fn placeholder(&self, layout: &Layout) -> &'static str;

    /// Whether a special token is a placeholder or a marker around one, which a reply must never contain.
    fn is_visual(&self, token: &str) -> bool;

    /// The part of a user's message that makes the chat template write one placeholder.
    fn content_part(&self, layout: &Layout) -> Value;

    /// What that one placeholder is replaced with.
    fn expand(&self, layout: &Layout, chat: &Chat) -> Result<Vec<Piece>>;

    /// For a run of this many placeholders, their positions counted from the run's start.
    fn positions(&self, _layout: &Layout, count: usize) -> Vec<Position> {
        (0..count as u32).map(|place| [place; 3]).collect()
    }

    /// The names that a file may have for a tensor or module. The first is the published one.
    fn stored_names(&self, name: &str) -> Vec<String> {
        vec![name.into()]
    }
}
