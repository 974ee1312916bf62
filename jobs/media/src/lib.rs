//! Probing, frame sampling, decoding and resizing.

mod cut;
mod decode;
mod ffmpeg;
mod picture;
mod probe;
mod resize;
mod sampling;

use std::path::{Path, PathBuf};

pub use cut::Cut;
pub use fast_image_resize::FilterType as Filter;
pub use ffmpeg::check_installed;
pub use image::RgbImage as Frame;
pub use picture::data_uri;
pub use resize::resize;
pub use sampling::{FrameCount, Spacing};
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum MediaError {
    #[error("cannot run {0}: {1}. Install FFmpeg 5.1 or newer, such as with `apt-get install ffmpeg`")]
    NoFfmpeg(&'static str, std::io::Error),
    #[error("{0}. Check that the file is a whole video or image, or convert it to MP4 or PNG")]
    Unreadable(String),
    #[error("the segment starts at {start} s, but the video ends at {duration} s; correct the row's `start`")]
    PastTheEnd { start: f64, duration: f64 },
    #[error("{0}; scale it down or cut it")]
    TooLarge(String),
    #[error("{0} is not a number of seconds; correct it")]
    Setting(&'static str),
    #[error("cannot use a temporary file: {0}")]
    Scratch(#[from] std::io::Error),
}

/// When a video's sampled frames are shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// Counted from the video's first frame.
    pub seconds: Vec<f64>,
    pub duration: f64,
}

/// Upright frames: those sampled from a video, or one image, which has no timeline.
#[derive(Clone)]
pub struct Clip {
    pub frames: Vec<Frame>,
    pub timeline: Option<Timeline>,
}

/// A video whose frames have been listed, so that any part of it can be read.
pub struct VideoFile {
    path: PathBuf,
    stream: probe::Stream,
    pub timeline: Timeline,
}

impl VideoFile {
    pub fn open(path: &Path) -> Result<Self, MediaError> {
        let stream = probe::probe(path)?;
        let seconds = (0..stream.frames.len()).map(|index| stream.seconds(index)).collect();
        Ok(Self { path: path.to_owned(), timeline: Timeline { seconds, duration: stream.duration }, stream })
    }

    /// The frames with these indices, which rise. Each goes through `fit` as it comes, so only one is ever whole.
    pub fn decode<T: Send>(&self, frames: &[usize], fit: impl Fn(Frame) -> T + Sync) -> Result<Vec<T>, MediaError> {
        decode::decode(&self.path, &self.stream, frames, fit)
    }
}

fn check_pixels(width: usize, height: usize) -> Result<(), MediaError> {
    const MOST_PIXELS: usize = 16384 * 8192;
    match width * height > MOST_PIXELS {
        true => Err(MediaError::TooLarge(format!("{width}×{height} is more pixels than 16384×8192"))),
        false => Ok(()),
    }
}

pub fn read_image(path: &Path) -> Result<Frame, MediaError> {
    use image::{DynamicImage, ImageDecoder, ImageError, ImageReader};
    let unreadable = |error: ImageError| MediaError::Unreadable(error.to_string());
    let reader = ImageReader::open(path).and_then(ImageReader::with_guessed_format);
    let mut decoder = reader.map_err(ImageError::from).and_then(ImageReader::into_decoder).map_err(unreadable)?;
    let (width, height) = decoder.dimensions();
    check_pixels(width as usize, height as usize)?;
    let orientation = decoder.orientation().map_err(unreadable)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(unreadable)?;
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}
