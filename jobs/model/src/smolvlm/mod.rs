//! SmolVLM2: a SigLIP tower on square frames, each introduced by its time.

mod tower;
mod wording;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::Tensor;
use reelproof_media::{Clip, Frame, resize_lanczos};
use serde::Deserialize;
use serde_json::{Value, json};

use self::tower::{Tower, TowerConfig};
use crate::chat::{Chat, Piece};
use crate::files::{Weights, read_json};
use crate::{ModelError, Ops, Result, Vision, Visual};

pub const DECODER_NAME: &str = "model.text_model";
const PLACEHOLDER: &str = "<image>";

#[derive(Deserialize)]
struct Config {
    scale_factor: usize,
    text_config: TextConfig,
    vision_config: TowerConfig,
}

#[derive(Deserialize)]
struct TextConfig {
    hidden_size: usize,
}

#[derive(Deserialize)]
struct Preprocessing {
    image_mean: [f32; 3],
    image_std: [f32; 3],
    size: Edge,
    max_image_size: Edge,
}

#[derive(Deserialize)]
struct Edge {
    longest_edge: u32,
}

struct SmolVlm {
    folder: PathBuf,
    ops: Ops,
    config: Config,
    preprocessing: Preprocessing,
    placeholder: u32,
    boundary: u32,
    whole_image: u32,
    visual_tokens: Vec<u32>,
    tower: Mutex<Option<Arc<Tower>>>,
}

pub fn open(folder: &Path, chat: &Chat, ops: &Ops) -> Result<Box<dyn Vision>> {
    let token = |name: &str| {
        let missing = || ModelError::in_file(folder, format!("its tokenizer has no special token {name}"));
        chat.specials().get(name).copied().ok_or_else(missing)
    };
    let (placeholder, boundary, whole_image) =
        (token(PLACEHOLDER)?, token("<fake_token_around_image>")?, token("<global-img>")?);
    let tiles = chat.specials().iter().filter(|(name, _)| name.starts_with("<row_")).map(|(_, &id)| id);
    let config: Config = read_json(&folder.join("config.json"))?;
    let preprocessing: Preprocessing = read_json(&folder.join("preprocessor_config.json"))?;
    if !config.vision_config.fits(preprocessing.max_image_size.longest_edge as usize, config.scale_factor)
        || preprocessing.size.longest_edge == 0
    {
        return Err(ModelError::in_file(
            folder,
            "the vision sizes in config.json and preprocessor_config.json don't fit each other",
        ));
    }
    Ok(Box::new(SmolVlm {
        folder: folder.to_owned(),
        ops: ops.clone(),
        config,
        preprocessing,
        placeholder,
        boundary,
        whole_image,
        visual_tokens: tiles.chain([placeholder, boundary, whole_image]).collect(),
        tower: Mutex::default(),
    }))
}

impl SmolVlm {
    /// A smaller frame is a whole number of tokens wide, and at least one.
    fn side(&self, most_pixels: Option<usize>) -> u32 {
        let native = self.preprocessing.max_image_size.longest_edge as usize;
        let token = self.config.vision_config.patch_size * self.config.scale_factor;
        let smaller = most_pixels.map(usize::isqrt).filter(|&side| side < native);
        smaller.map_or(native, |side| (side / token).max(1) * token) as u32
    }

    /// transformers first scales the longer edge to a fixed length, and that detour shows in the pixels.
    fn resize_frame(&self, frame: &Frame, side: u32) -> Frame {
        let (longest, aspect) =
            (self.preprocessing.size.longest_edge.min(4096), f64::from(frame.width()) / f64::from(frame.height()));
        let even = |length: f64| (length as u32).next_multiple_of(2).max(1);
        let (width, height) = match aspect >= 1.0 {
            true => (longest, even(f64::from(longest) / aspect)),
            false => (even(f64::from(longest) * aspect), longest),
        };
        resize_lanczos(&resize_lanczos(frame, width, height), side, side)
    }

    /// A row a patch, ordered channel, y, x.
    fn patches(&self, frame: &Frame) -> Result<Tensor> {
        let (size, Preprocessing { image_mean, image_std, .. }) =
            (self.config.vision_config.patch_size, &self.preprocessing);
        let (width, bytes) = (frame.width() as usize, frame.as_raw());
        let across = width / size;
        let mut values = Vec::with_capacity(bytes.len());
        for patch in 0..across * across {
            for (channel, y) in (0..3).flat_map(|channel| (0..size).map(move |y| (channel, y))) {
                let line = &bytes[((patch / across * size + y) * width + patch % across * size) * 3..][..size * 3];
                let normalise =
                    |pixel: &[u8]| (f32::from(pixel[channel]) / 255.0 - image_mean[channel]) / image_std[channel];
                values.extend(line.chunks_exact(3).map(normalise));
            }
        }
        Ok(Tensor::from_vec(values, (across * across, ()), self.ops.device())?)
    }

    fn tower(&self) -> Result<Arc<Tower>> {
        let mut slot = self.tower.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tower) = &*slot {
            return Ok(tower.clone());
        }
        let (Config { scale_factor, text_config, vision_config }, ops) = (&self.config, &self.ops);
        let weights = Weights::of_model(&self.folder, ops.device())?;
        let tower = Tower::load(&weights, ops, *vision_config, *scale_factor, text_config.hidden_size)?;
        Ok(slot.insert(Arc::new(tower)).clone())
    }
}

impl Vision for SmolVlm {
    fn resize(&self, clip: &Clip, most_pixels: Option<usize>) -> Clip {
        let frames = clip.frames.iter().map(|frame| self.resize_frame(frame, self.side(most_pixels))).collect();
        Clip { frames, timeline: clip.timeline.clone() }
    }

    fn encode(&self, clip: &Clip) -> Result<Visual> {
        /// Enough rows to use the weights well, and few enough that activations stay in the cache.
        const PATCHES_AT_ONCE: usize = 1024;
        let tower = self.tower()?;
        let patches = clip.frames.iter().map(|frame| self.patches(frame)).collect::<Result<Vec<_>>>()?;
        let batches = patches.chunks((PATCHES_AT_ONCE / patches[0].dim(0)?).max(1));
        let features =
            reelproof_kernels::in_pool(|| batches.map(|frames| tower.forward(frames)).collect::<Result<Vec<_>>>())?;
        Ok(Visual { features: Tensor::cat(&features, 0)?, timeline: clip.timeline.clone() })
    }

    fn placeholder(&self) -> u32 {
        self.placeholder
    }

    fn visual_tokens(&self) -> &[u32] {
        &self.visual_tokens
    }

    /// The published template has no video part. transformers' own writes one where text would stand.
    fn content_part(&self, visual: &Visual) -> Value {
        if visual.timeline.is_some() { json!({"type": "text", "text": PLACEHOLDER}) } else { json!({"type": "image"}) }
    }

    fn expand(&self, visual: &Visual) -> Result<Vec<Piece>> {
        let frames = visual.timeline.as_ref().map_or(1, |timeline| timeline.seconds.len());
        let placeholders = vec![self.placeholder; visual.features.dim(0)? / frames];
        let frame = [&[self.boundary, self.whole_image], &placeholders[..], &[self.boundary]].concat();
        let frame: Vec<_> = frame.into_iter().map(Piece::Special).collect();
        let Some(timeline) = &visual.timeline else { return Ok(frame) };
        let mut pieces = vec![Piece::Text(wording::introduction(frames, timeline.duration))];
        for &seconds in &timeline.seconds {
            pieces.push(Piece::Text(wording::frame_label(seconds)));
            pieces.extend_from_slice(&frame);
        }
        pieces.push(Piece::Text("\n\n".into()));
        Ok(pieces)
    }
}
