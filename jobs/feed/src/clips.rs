//! Gives each row its clip's features. Clips are decoded ahead on a thread, encoded once, and cached.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::Scope;

use candle_core::{DType, Tensor};
use rand::seq::SliceRandom;
use reelproof_data::Row;
use reelproof_media::{Clip, FrameCount, Timeline, read_image, read_video};
use reelproof_model::{Model, Visual};
use reelproof_spec::{Result, Video};
use reelproof_store::digest;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Example, Inputs, Media, media_failure, model_failure, rng};

const AHEAD: usize = 2;
/// Raise this when the same file and settings would give other features.
const FEATURES_VERSION: u32 = 1;

/// Reads a row's media from `file`, its copy on this machine.
pub fn read_clip(row: &Row, file: &Path, video: &Video) -> Result<Clip> {
    let count = FrameCount::PerSecond { fps: video.fps(), most: video.max_frames() };
    if row.has_image() { read_image(file) } else { read_video(file, count) }.map_err(media_failure)
}

#[derive(Serialize, Deserialize)]
struct Header {
    shape: Vec<usize>,
    timeline: Option<Timeline>,
}

#[derive(Clone, Copy)]
struct Encoder<'a> {
    inputs: &'a Inputs,
    model: &'a Model,
}

/// Hands out the rows that it was started with, in order.
pub struct Clips<'a> {
    encoder: Encoder<'a>,
    ready: Receiver<(&'a Example, Option<Result<Clip>>)>,
}

impl<'a> Clips<'a> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        inputs: &'a Inputs,
        model: &'a Model,
        order: impl Iterator<Item = usize> + Send + 'a,
    ) -> Self {
        let (encoder, (sender, ready)) = (Encoder { inputs, model }, sync_channel(AHEAD));
        scope.spawn(move || {
            // Clips that are on their way to the cache.
            let mut recent = VecDeque::from(vec![None; AHEAD + 2]);
            for example in order.map(|index| &inputs.examples[index]) {
                let key = example.media.as_ref().map(|media| encoder.key(example, media));
                let new = !recent.contains(&key) && key.as_ref().is_some_and(|key| !inputs.cache.has(key));
                recent.pop_front();
                recent.push_back(key);
                let clip = example.media.as_ref().filter(|_| new).map(|media| encoder.decode(example, media));
                if sender.send((example, clip)).is_err() {
                    break;
                }
            }
        });
        Self { encoder, ready }
    }

    pub fn next_row(&self) -> Result<(&'a Example, Option<Visual>)> {
        let (example, decoded) =
            self.ready.recv().map_err(|_| reelproof_spec::Reason::WorkerCrashed.because("the clip reader stopped"))?;
        let visual = example.media.as_ref().map(|media| self.encoder.features(example, media, decoded));
        Ok((example, visual.transpose().map_err(|failure| failure.at(example.place()))?))
    }
}

impl Encoder<'_> {
    fn video(&self) -> Video {
        self.inputs.common.video.clone().unwrap_or_default().explicit()
    }

    /// All that decides the order of shuffled frames.
    fn shuffling<'a>(&self, example: &'a Example) -> Option<(u32, &'a str)> {
        Some((self.inputs.common.seed(), example.row.media.as_deref()?)).filter(|_| self.video().shuffle == Some(true))
    }

    fn key(&self, example: &Example, media: &Media) -> String {
        let tower = (&self.inputs.model.base_id, self.model.ops().arithmetic());
        digest(
            json!([FEATURES_VERSION, tower, media.place.uri(), media.stamp, self.video(), self.shuffling(example)])
                .to_string(),
        )
    }

    fn decode(&self, example: &Example, media: &Media) -> Result<Clip> {
        let (file, video) = (media.place.fetch(Some(&media.stamp))?, self.video());
        let mut clip = read_clip(&example.row, file.path(), &video).map_err(|failure| failure.at(media.place.uri()))?;
        if let Some((seed, path)) = self.shuffling(example) {
            clip.frames.shuffle(&mut rng(seed, &format!("frames of {path}"), &[]));
        }
        Ok(self.model.vision().map_err(model_failure)?.resize(&clip, video.most_pixels(clip.frames.len())))
    }

    fn features(&self, example: &Example, media: &Media, decoded: Option<Result<Clip>>) -> Result<Visual> {
        let (key, cache) = (self.key(example, media), &self.inputs.cache);
        if let Some(visual) = cache.get(&key).and_then(|bytes| self.unpack(&bytes)) {
            return Ok(visual);
        }
        let clip = decoded.unwrap_or_else(|| self.decode(example, media))?;
        let visual = self.model.vision().and_then(|vision| vision.encode(&clip)).map_err(model_failure)?;
        cache.put(&key, &pack(&visual).map_err(model_failure)?);
        Ok(visual)
    }

    fn unpack(&self, bytes: &[u8]) -> Option<Visual> {
        let (header, values) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
        let Header { shape, timeline } = serde_json::from_slice(header).ok()?;
        Some(Visual {
            features: Tensor::from_raw_buffer(values, DType::F32, &shape, self.model.ops().device()).ok()?,
            timeline,
        })
    }
}

/// A line of JSON and then the exact values, so that a result never depends on what the cache holds.
fn pack(visual: &Visual) -> candle_core::Result<Vec<u8>> {
    let header = Header { shape: visual.features.dims().to_vec(), timeline: visual.timeline.clone() };
    let mut bytes = format!("{}\n", json!(header)).into_bytes();
    visual.features.write_bytes(&mut bytes)?;
    Ok(bytes)
}
