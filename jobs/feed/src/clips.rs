//! Turns media into what a model reads. Clips are fetched and decoded ahead; a frozen tower's features are made once
//! and cached.

use std::collections::VecDeque;
use std::sync::mpsc::sync_channel;
use std::thread::Scope;

use candle_core::{DType, Tensor};
use reelproof_media::Clip;
use reelproof_model::{Content, Layout, Model, Visual};
use reelproof_spec::{Reason, Result, Video};
use reelproof_store::{Cache, digest};
use serde_json::json;

use crate::{Media, model_failure};

const FETCHED_AHEAD: usize = 6;
const MOST_DECODED_AHEAD: usize = 4;
/// Raise this when the same file and settings would give other features.
const FEATURES_VERSION: u32 = 4;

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

/// A clip, with its frames unless the cache has its features.
type Decoded = Result<Option<(Media, Option<Result<Clip>>)>>;

/// Hands out the media that it was started with, in order.
pub struct Clips<'a> {
    viewer: Viewer<'a>,
    decoded: Box<dyn Iterator<Item = Decoded> + Send + 'a>,
    prepared: Option<Result<Option<Visual>>>,
}

/// Does `work` on a thread for each item, up to `count` items before its result is asked for.
fn ahead<'a, I: Send + 'a, T: Send + 'a>(
    scope: &'a Scope<'a, '_>,
    count: usize,
    items: impl Iterator<Item = I> + Send + 'a,
    work: impl Fn(I) -> T + Clone + Send + 'a,
) -> impl Iterator<Item = T> + Send + 'a {
    let (sender, begun) = sync_channel(count - 1);
    let begin = move |item| {
        let work = work.clone();
        scope.spawn(move || work(item))
    };
    scope.spawn(move || items.map(begin).try_for_each(|thread| sender.send(thread).ok()));
    begun.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

impl<'a> Clips<'a> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        viewer: Viewer<'a>,
        order: impl Iterator<Item = Result<Option<Media>>> + Send + 'a,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (decoders, looker, decoder) = ((cores / 4).clamp(1, MOST_DECODED_AHEAD), viewer.clone(), viewer.clone());
        // Clips that are on their way to the cache.
        let mut recent = VecDeque::from(vec![None; FETCHED_AHEAD + decoders + 3]);
        let mut is_new = move |media: Option<&Media>| {
            let key = media.map(|media| looker.key(media));
            let is_new = !looker.frozen_tower
                || (!recent.contains(&key) && key.as_ref().is_some_and(|key| !looker.cache.has(key)));
            recent.pop_front();
            recent.push_back(key);
            is_new
        };
        let mut wanted = order.map(move |media| media.map(|media| (is_new(media.as_ref()), media))).peekable();
        let needs_tower = viewer.frozen_tower && matches!(wanted.peek(), Some(Ok((true, _))));
        let fetched = ahead(scope, FETCHED_AHEAD, wanted, |wanted: Result<(bool, Option<Media>)>| {
            wanted.map(|(is_new, media)| media.map(|media| (is_new.then(|| media.fetched()), media)))
        });
        let decoded = ahead(scope, decoders, fetched, move |fetched| {
            fetched.map(|clip| clip.map(|(new, media)| (media, new.map(|fetched| decoder.decode(&fetched)))))
        });
        if needs_tower {
            // While the first clip is decoded.
            viewer.model.load_tower_early();
        }
        Self { viewer, decoded: Box::new(decoded), prepared: None }
    }

    pub fn next_visual(&mut self) -> Result<Option<Visual>> {
        self.prepared.take().unwrap_or_else(|| {
            let next = self.decoded.next().ok_or_else(|| Reason::WorkerCrashed.because("the clip reader stopped"))?;
            next?.map(|(media, decoded)| self.viewer.visual(&media, decoded)).transpose()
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
        media.read_for(vision, &self.video, self.seed)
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
