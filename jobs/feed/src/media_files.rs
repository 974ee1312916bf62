//! The files that a row's media is stored in.

use std::sync::Arc;

use reelproof_data::is_image;
use reelproof_spec::{Reference, Result};
use reelproof_store::{Packed, Place, Stamp};
use serde::{Deserialize, Serialize};

const DEFAULT_FRAME_RATE: f64 = 2.0;

/// A folder that rows' media are below.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MediaRoot {
    pub uri: Reference,
    pub frame_rate: Option<f64>,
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
    /// Unlike the stamps, this is the same for a copy.
    pub fn size(&self) -> u64 {
        match self {
            Self::One(stamp) => stamp.size,
            Self::Frames { images, .. } => images.iter().map(|(_, stamp)| stamp.size).sum(),
        }
    }

    /// None if there is neither a file nor a folder with images.
    pub fn find(place: &Place, frame_rate: Option<f64>) -> Result<Option<Self>> {
        if let Some(stamp) = place.stat()? {
            return Ok(Some(Self::One(stamp)));
        }
        let stamped = |name: String| place.join(&name).stamp().map(|stamp| (name, stamp));
        let images = place.list()?.into_iter().filter(|name| is_frame(name)).map(stamped).collect::<Result<_>>()?;
        Ok(Self::of_packed(Packed::Folder(images), frame_rate))
    }

    pub fn of_packed(packed: Packed, frame_rate: Option<f64>) -> Option<Self> {
        let mut images = match packed {
            Packed::File(stamp) => return Some(Self::One(stamp)),
            Packed::Folder(files) => files,
        };
        images.retain(|(name, _)| is_frame(name));
        images.sort_by_cached_key(|(name, _)| in_counting_order(name));
        (!images.is_empty()).then(|| Self::frames(images, frame_rate))
    }

    pub(crate) fn frames(images: Vec<(String, Stamp)>, frame_rate: Option<f64>) -> Self {
        Self::Frames { rate: frame_rate.unwrap_or(DEFAULT_FRAME_RATE), images: images.into() }
    }
}

fn is_frame(name: &str) -> bool {
    is_image(name) && !name.starts_with('.')
}
