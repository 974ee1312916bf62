//! Turns media into what a model reads. Clips are decoded ahead on a thread; a frozen tower's features are made once
//! and cached.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::Scope;

use candle_core::{DType, Tensor};
use reelproof_media::Clip;
use reelproof_model::{Content, Layout, Model, Visual};
use reelproof_spec::{Reason, Result, Video};
use reelproof_store::{Cache, digest};
use serde_json::json;

use crate::{Media, model_failure, pixel_budget};

const AHEAD: usize = 2;
/// Raise this when the same file and settings would give other features.
const FEATURES_VERSION: u32 = 2;

/// A model, and how it is shown media.
#[derive(Clone)]
pub struct Viewer<'a> {
    pub model: &'a Model,
    /// Changes with the model's files.
    pub base_id: &'a str,
    pub frozen_tower: bool,
    pub video: Video,
    pub seed: u32,
    pub cache: &'a Cache,
}

/// Hands out the media that it was started with, in order.
pub struct Clips<'a> {
    viewer: Viewer<'a>,
    decoded: Receiver<(Option<&'a Media>, Option<Result<Clip>>)>,
    prepared: Option<Result<Option<Visual>>>,
}

impl<'a> Clips<'a> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        viewer: Viewer<'a>,
        order: impl Iterator<Item = Option<&'a Media>> + Send + 'a,
    ) -> Self {
        let (own, (sender, decoded)) = (viewer.clone(), sync_channel(AHEAD));
        scope.spawn(move || {
            // Clips that are on their way to the cache.
            let mut recent = VecDeque::from(vec![None; AHEAD + 2]);
            for media in order {
                let key = media.map(|media| viewer.key(media));
                let new = !viewer.frozen_tower
                    || (!recent.contains(&key) && key.as_ref().is_some_and(|key| !viewer.cache.has(key)));
                recent.pop_front();
                recent.push_back(key);
                if sender.send((media, media.filter(|_| new).map(|media| viewer.decode(media)))).is_err() {
                    break;
                }
            }
        });
        Self { viewer: own, decoded, prepared: None }
    }

    pub fn next_visual(&mut self) -> Result<Option<Visual>> {
        self.prepared.take().unwrap_or_else(|| {
            let stopped = |_| Reason::WorkerCrashed.because("the clip reader stopped");
            let (media, decoded) = self.decoded.recv().map_err(stopped)?;
            media.map(|media| self.viewer.visual(media, decoded)).transpose()
        })
    }

    /// Does the next clip's work now, for a caller that would otherwise be idle.
    pub fn prepare_next(&mut self) {
        self.prepared = Some(self.next_visual());
    }
}

impl Viewer<'_> {
    /// Of its features in the cache.
    pub fn key(&self, media: &Media) -> String {
        let (tower, video) = ((self.base_id, self.model.ops().arithmetic()), self.video.explicit());
        let shuffling = Some((self.seed, &media.name)).filter(|_| video.shuffle == Some(true));
        digest(json!([FEATURES_VERSION, tower, media.id(), media.files, video, shuffling]).to_string())
    }

    fn decode(&self, media: &Media) -> Result<Clip> {
        let vision = self.model.architecture.vision().map_err(model_failure)?;
        let clip = media.read(&self.video, vision.spacing(), self.seed)?;
        vision.resize(&clip, pixel_budget(&self.video)).map_err(model_failure)
    }

    fn visual(&self, media: &Media, decoded: Option<Result<Clip>>) -> Result<Visual> {
        let key = self.key(media);
        if let Some(visual) = self.frozen_tower.then(|| self.unpack(&self.cache.get(&key)?)).flatten() {
            return Ok(visual);
        }
        let mut visual = self.model.visual(decoded.unwrap_or_else(|| self.decode(media))?).map_err(model_failure)?;
        if self.frozen_tower {
            let features = self.model.features(&visual).map_err(model_failure)?;
            self.cache.put(&key, &pack(&visual.layout, &features).map_err(model_failure)?);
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
