//! Qwen2.5-VL and Qwen3-VL: frames of any shape, two to a patch, with positions in time, height and width.

mod sizing;
mod tower;

use reelproof_media::{Filter, Frame, Spacing, resize};
use serde_json::{Value, json};

use self::sizing::{Area, MOST_ELONGATED};
use crate::chat::{Chat, Piece};
use crate::network::decoder::Position;
use crate::network::tower::TowerSpec;
use crate::settings::Settings;
use crate::{Layout, ModelError, PixelBudget, Result, Vision};

const IMAGE: &str = "<|image_pad|>";
const VIDEO: &str = "<|video_pad|>";
const START: &str = "<|vision_start|>";
const END: &str = "<|vision_end|>";

#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    /// Tells time by positions.
    TwoAndAHalf,
    /// Tells time in words, before each slice.
    Three,
}

pub struct Qwen {
    generation: Generation,
    tower: TowerSpec,
    image_area: Area,
    places_per_second: f32,
}

impl Qwen {
    pub fn new(generation: Generation, config: &Settings, images: &Settings, outputs: usize) -> Result<Self> {
        let (tower, size) = (tower::spec(generation, config, images, outputs)?, images.part("size"));
        let least: u32 = images.get("min_pixels", size.get("shortest_edge", 56 * 56)?)?;
        let most: u32 = images.get("max_pixels", size.get("longest_edge", 28 * 28 * 1280)?)?;
        let image_area = Area { least: least.into(), most: most.max(1).into() };
        Ok(Self { generation, tower, image_area, places_per_second: config.get("tokens_per_second", 4.0)? })
    }

    fn area(&self, frames: Option<usize>, budget: PixelBudget) -> Area {
        let geometry = &self.tower.geometry;
        match frames {
            Some(frames) => Area::in_a_video(geometry.token(), frames, geometry.frames_per_slice, budget),
            None => self.image_area.at_most(budget.per_frame).at_most(budget.total),
        }
    }
}

impl Vision for Qwen {
    fn tower(&self) -> &TowerSpec {
        &self.tower
    }

    fn spacing(&self) -> Spacing {
        Spacing::EndToEnd
    }

    fn size(&self, first: &Frame, frames: Option<usize>, budget: PixelBudget) -> Result<(u32, u32)> {
        let (width, height) = first.dimensions();
        if width.max(height) > width.min(height).saturating_mul(MOST_ELONGATED) {
            let problem =
                format!("a frame of {width}×{height} is over {MOST_ELONGATED} times as long as wide; crop it");
            return Err(ModelError::Unfit(problem));
        }
        let [height, width] = self.area(frames, budget).fit(self.tower.geometry.token(), [height, width]);
        Ok((width, height))
    }

    fn resize_frame(&self, frame: &Frame, (width, height): (u32, u32)) -> Frame {
        resize(frame, width, height, Filter::CatmullRom)
    }

    fn most_tokens(&self, frames: Option<usize>, budget: PixelBudget) -> usize {
        self.area(frames, budget).most_tokens(self.tower.geometry.token())
    }

    fn tokens_around_a_slice(&self) -> usize {
        if self.generation == Generation::Three { 10 } else { 0 }
    }

    fn placeholder(&self, layout: &Layout) -> &'static str {
        if layout.timeline.is_some() { VIDEO } else { IMAGE }
    }

    fn is_visual(&self, token: &str) -> bool {
        [IMAGE, VIDEO, START, END, "<|vision_pad|>"].contains(&token)
    }

    /// Qwen3-VL has a start and an end around each slice, and none around the video.
    fn content_part(&self, layout: &Layout) -> Value {
        match (&layout.timeline, self.generation) {
            (None, _) => json!({"type": "image"}),
            (Some(_), Generation::TwoAndAHalf) => json!({"type": "video"}),
            (Some(_), Generation::Three) => json!({"type": "text", "text": VIDEO}),
        }
    }

    fn expand(&self, layout: &Layout, chat: &Chat) -> Result<Vec<Piece>> {
        let ([slices, down, across], placeholder) =
            (layout.grid, Piece::Special(chat.special(self.placeholder(layout))?));
        let Some(timeline) = layout.timeline.as_ref().filter(|_| self.generation == Generation::Three) else {
            return Ok(vec![placeholder; slices * down * across]);
        };
        let mut pieces = Vec::new();
        for times in timeline.seconds.chunks(self.tower.geometry.frames_per_slice) {
            let middle = (times[0] + times[times.len() - 1]) / 2.0;
            pieces.extend([Piece::Text(format!("<{middle:.1} seconds>")), Piece::Special(chat.special(START)?)]);
            pieces.extend(std::iter::repeat_n(placeholder.clone(), down * across));
            pieces.push(Piece::Special(chat.special(END)?));
        }
        Ok(pieces)
    }

    fn positions(&self, Layout { grid: [_, down, across], timeline }: &Layout, count: usize) -> Vec<Position> {
        let frames_per_slice = self.tower.geometry.frames_per_slice as f64;
        let seconds =
            timeline.as_ref().map_or(0.0, |time| frames_per_slice * time.duration / time.seconds.len() as f64);
        // In f32 and in this order, as transformers has it, since the product is then rounded down.
        let time = |slice: usize| (slice as f32 * (self.places_per_second * seconds as f32)).min(1e9) as u32;
        let position =
            |token: usize| [time(token / (down * across)), (token / across % down) as u32, (token % across) as u32];
        (0..count).map(position).collect()
    }

    fn stored_names(&self, name: &str) -> Vec<String> {
        let short = name.replacen("model.language_model.", "model.", 1).replacen("model.visual.", "visual.", 1);
        if self.generation == Generation::Three { vec![name.into(), short] } else { vec![short, name.into()] }
    }
}
