//! SmolVLM2: a SigLIP tower on square frames, each introduced by its time.

mod tower;
mod wording;

use reelproof_media::{Filter, Frame, Spacing, resize};
use serde_json::{Value, json};

use crate::chat::{Chat, Piece};
use crate::network::tower::TowerSpec;
use crate::settings::Settings;
use crate::{Layout, PixelBudget, Result, Vision};

const PLACEHOLDER: &str = "<image>";
const BOUNDARY: &str = "<fake_token_around_image>";
const WHOLE_IMAGE: &str = "<global-img>";
const LONGEST_SIDE: usize = 4096;

pub struct SmolVlm {
    tower: TowerSpec,
    native_side: usize,
    /// transformers first scales the longer edge to this length, and that detour shows in the pixels.
    detour: u32,
}

impl SmolVlm {
    pub fn new(config: &Settings, images: &Settings, outputs: usize) -> Result<Self> {
        let tower = tower::spec(config, images, outputs)?;
        let [native_side, detour] = ["max_image_size", "size"].map(|name| images.part(name).size("longest_edge", 0));
        let (native_side, detour) = (native_side?, detour?.min(LONGEST_SIDE) as u32);
        images.require(
            native_side <= LONGEST_SIDE && native_side.is_multiple_of(tower.geometry.token()),
            "max_image_size is not a whole number of the tokens that config.json describes",
        )?;
        Ok(Self { tower, native_side, detour })
    }

    /// A smaller frame is a whole number of tokens wide, and at least one.
    fn side(&self, frames: usize, budget: PixelBudget) -> usize {
        let most_pixels = budget.total.map(|total| total / frames).into_iter().chain(budget.per_frame).min();
        let (smaller, token) =
            (most_pixels.map(usize::isqrt).filter(|&side| side < self.native_side), self.tower.geometry.token());
        smaller.map_or(self.native_side, |side| (side / token).max(1) * token)
    }
}

impl Vision for SmolVlm {
    fn tower(&self) -> &TowerSpec {
        &self.tower
    }

    fn spacing(&self) -> Spacing {
        Spacing::Middles
    }

    fn size(&self, _: &Frame, frames: Option<usize>, budget: PixelBudget) -> Result<(u32, u32)> {
        let side = self.side(frames.unwrap_or(1), budget) as u32;
        Ok((side, side))
    }

    fn resize_frame(&self, frame: &Frame, (side, _): (u32, u32)) -> Frame {
        let (longest, aspect) = (self.detour, f64::from(frame.width()) / f64::from(frame.height()));
        let even = |length: f64| (length as u32).next_multiple_of(2).max(1);
        let (width, height) = match aspect >= 1.0 {
            true => (longest, even(f64::from(longest) / aspect)),
            false => (even(f64::from(longest) * aspect), longest),
        };
        resize(&resize(frame, width, height, Filter::Lanczos3), side, side, Filter::Lanczos3)
    }

    fn most_tokens(&self, frames: Option<usize>, budget: PixelBudget) -> usize {
        (self.side(frames.unwrap_or(1), budget) / self.tower.geometry.token()).pow(2)
    }

    fn tokens_around_a_slice(&self) -> usize {
        14
    }

    fn placeholder(&self, _: &Layout) -> &'static str {
        PLACEHOLDER
    }

    fn is_visual(&self, token: &str) -> bool {
        [PLACEHOLDER, BOUNDARY, WHOLE_IMAGE].contains(&token) || token.starts_with("<row_")
    }

    /// The published template has no video part. transformers' own writes one where text would stand.
    fn content_part(&self, layout: &Layout) -> Value {
        if layout.timeline.is_some() { json!({"type": "text", "text": PLACEHOLDER}) } else { json!({"type": "image"}) }
    }

    fn expand(&self, Layout { grid: [frames, down, across], timeline }: &Layout, chat: &Chat) -> Result<Vec<Piece>> {
        let (boundary, placeholders) = (chat.special(BOUNDARY)?, vec![chat.special(PLACEHOLDER)?; down * across]);
        let frame = [&[boundary, chat.special(WHOLE_IMAGE)?], &placeholders[..], &[boundary]].concat();
        let frame: Vec<_> = frame.into_iter().map(Piece::Special).collect();
        let Some(timeline) = timeline else { return Ok(frame) };
        let mut pieces = vec![Piece::Text(wording::introduction(*frames, timeline.duration))];
        for &seconds in &timeline.seconds {
            pieces.push(Piece::Text(wording::frame_label(seconds)));
            pieces.extend_from_slice(&frame);
        }
        pieces.push(Piece::Text("\n\n".into()));
        Ok(pieces)
    }
}
