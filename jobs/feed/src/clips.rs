//! Gives each row its clip. Clips are decoded ahead on a thread; a frozen tower's features are made once and cached.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::Scope;

use candle_core::{DType, Tensor};
use rand::seq::SliceRandom;
use reelproof_media::Clip;
use reelproof_model::{Content, Layout, Model, Visual};
use reelproof_spec::{Reason, Result, Video};
use reelproof_store::digest;
use serde_json::json;

use crate::{Example, Inputs, Media, model_failure, pixel_budget, rng};

const AHEAD: usize = 2;
/// Raise this when the same file and settings would give other features.
const FEATURES_VERSION: u32 = 2;

#[derive(Clone, Copy)]
struct Encoder<'a> {
    inputs: &'a Inputs,
    model: &'a Model,
    frozen_tower: bool,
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
        frozen_tower: bool,
        order: impl Iterator<Item = usize> + Send + 'a,
    ) -> Self {
        let (encoder, (sender, ready)) = (Encoder { inputs, model, frozen_tower }, sync_channel(AHEAD));
        scope.spawn(move || {
            // Clips that are on their way to the cache.
            let mut recent = VecDeque::from(vec![None; AHEAD + 2]);
            for example in order.map(|index| &inputs.examples[index]) {
                let key = example.media.as_ref().map(|media| encoder.key(example, media));
                let new =
                    !frozen_tower || (!recent.contains(&key) && key.as_ref().is_some_and(|key| !inputs.cache.has(key)));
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
            self.ready.recv().map_err(|_| Reason::WorkerCrashed.because("the clip reader stopped"))?;
        let visual = example.media.as_ref().map(|media| self.encoder.visual(example, media, decoded));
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
            json!([FEATURES_VERSION, tower, media.place.uri(), media.files, self.video(), self.shuffling(example)])
                .to_string(),
        )
    }

    fn decode(&self, example: &Example, media: &Media) -> Result<Clip> {
        let (vision, video) = (self.model.architecture.vision().map_err(model_failure)?, self.video());
        let mut clip = media.read(&video, vision.spacing())?;
        if let Some((seed, path)) = self.shuffling(example) {
            clip.frames.shuffle(&mut rng(seed, &format!("frames of {path}"), &[]));
        }
        vision.resize(&clip, pixel_budget(&video)).map_err(model_failure)
    }

    fn visual(&self, example: &Example, media: &Media, decoded: Option<Result<Clip>>) -> Result<Visual> {
        let (key, cache) = (self.key(example, media), &self.inputs.cache);
        if let Some(visual) = self.frozen_tower.then(|| self.unpack(&cache.get(&key)?)).flatten() {
            return Ok(visual);
        }
        let mut visual =
            self.model.visual(decoded.unwrap_or_else(|| self.decode(example, media))?).map_err(model_failure)?;
        if self.frozen_tower {
            let features = self.model.features(&visual).map_err(model_failure)?;
            cache.put(&key, &pack(&visual.layout, &features).map_err(model_failure)?);
            visual.content = Content::Features(features);
        }
        Ok(visual)
    }

    fn unpack(&self, bytes: &[u8]) -> Option<Visual> {
        let (header, values) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
        let (layout, shape): (Layout, Vec<usize>) = serde_json::from_slice(header).ok()?;
        let features = Tensor::from_raw_buffer(values, DType::F32, &shape, self.model.ops().device()).ok()?;
        Some(Visual { layout, content: Content::Features(features) })
    }
}

/// A line of JSON and then the exact values, so that a result never depends on what the cache holds.
fn pack(layout: &Layout, features: &Tensor) -> candle_core::Result<Vec<u8>> {
    let mut bytes = format!("{}\n", json!([layout, features.dims()])).into_bytes();
    features.write_bytes(&mut bytes)?;
    Ok(bytes)
}
