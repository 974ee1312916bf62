//! A row's media in storage: a video, an image, or a folder of frames.

use std::sync::Arc;

use reelproof_data::is_image;
use reelproof_media::{Clip, FrameCount, Spacing, choose_in_folder, read_image, read_video};
use reelproof_spec::{Result, Video};
use reelproof_store::{Place, Stamp};
use serde::{Deserialize, Serialize};

use crate::media_failure;

const DEFAULT_FRAME_RATE: f64 = 2.0;

pub struct Media {
    pub place: Place,
    pub files: MediaFiles,
}

/// Media is too large to hash, so it is known by its stamps.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum MediaFiles {
    One(Stamp),
    Frames { rate: f64, images: Arc<[(String, Stamp)]> },
}

/// Sorts 2.png before 10.png.
fn in_counting_order(name: &str) -> String {
    let characters: Vec<char> = name.chars().collect();
    let padded = |run: &[char]| {
        if run[0].is_ascii_digit() { format!("{:0>20}", String::from_iter(run)) } else { String::from_iter(run) }
    };
    characters.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(padded).collect()
}

impl MediaFiles {
    /// None if there is neither a file nor a folder with images.
    pub fn find(place: &Place, frame_rate: Option<f64>) -> Result<Option<Self>> {
        if let Some(stamp) = place.stat()? {
            return Ok(Some(Self::One(stamp)));
        }
        let mut names = place.list()?;
        names.retain(|name| is_image(name) && !name.starts_with('.'));
        names.sort_by_cached_key(|name| in_counting_order(name));
        let images: Arc<[_]> = names
            .into_iter()
            .map(|name| place.join(&name).stamp().map(|stamp| (name, stamp)))
            .collect::<Result<_>>()?;
        Ok((!images.is_empty()).then(|| Self::Frames { rate: frame_rate.unwrap_or(DEFAULT_FRAME_RATE), images }))
    }
}

impl Media {
    /// For a command that is given one clip.
    pub fn at(place: Place) -> Result<Self> {
        let files = MediaFiles::find(&place, None)?.map_or_else(|| place.stamp().map(MediaFiles::One), Ok)?;
        Ok(Self { place, files })
    }

    pub fn is_image(&self) -> bool {
        matches!(self.files, MediaFiles::One(_)) && is_image(&self.place.uri())
    }

    pub fn needs_ffmpeg(&self) -> bool {
        matches!(self.files, MediaFiles::One(_)) && !self.is_image()
    }

    pub fn read(&self, video: &Video, spacing: Spacing) -> Result<Clip> {
        self.read_count(FrameCount::PerSecond { fps: video.fps(), most: video.max_frames() }, spacing)
    }

    pub fn read_count(&self, count: FrameCount, spacing: Spacing) -> Result<Clip> {
        let read = |place: &Place, stamp: &Stamp| {
            let file = place.fetch(Some(stamp))?;
            let clip =
                if self.needs_ffmpeg() { read_video(file.path(), count, spacing) } else { read_image(file.path()) };
            clip.map_err(|error| media_failure(error).at(place.uri()))
        };
        match &self.files {
            MediaFiles::One(stamp) => read(&self.place, stamp),
            MediaFiles::Frames { rate, images } => {
                let ((chosen, timeline), mut frames) =
                    (choose_in_folder(images.len(), *rate, count, spacing), Vec::new());
                for (name, stamp) in chosen.into_iter().map(|index| &images[index]) {
                    frames.extend(read(&self.place.join(name), stamp)?.frames);
                }
                Ok(Clip { frames, timeline: Some(timeline) })
            }
        }
    }
}
