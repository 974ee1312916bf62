//! Probing, frame sampling, decoding and resizing.

mod decode;
mod ffmpeg;
mod probe;
mod resize;
mod sampling;

use std::path::Path;

pub use fast_image_resize::FilterType as Filter;
pub use ffmpeg::check_installed;
pub use image::RgbImage as Frame;
pub use resize::resize;
pub use sampling::{FrameCount, Spacing};
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum MediaError {
    #[error("cannot run {0}: {1}. Install FFmpeg 5.1 or newer, such as with `apt-get install ffmpeg`")]
    NoFfmpeg(&'static str, std::io::Error),
    #[error("{0}. Check that the file is a whole video or image, or convert it to MP4 or PNG")]
    Unreadable(String),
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

pub fn read_video(path: &Path, count: FrameCount, spacing: Spacing) -> Result<Clip, MediaError> {
    let stream = probe::probe(path)?;
    let chosen = sampling::choose(count, spacing, stream.frames.len(), stream.duration);
    let seconds = chosen.iter().map(|&index| stream.seconds(index)).collect();
    let frames = decode::decode(path, &stream, &chosen)?;
    Ok(Clip { frames, timeline: Some(Timeline { seconds, duration: stream.duration }) })
}

/// Which of a folder's images to read, and when they are shown.
pub fn choose_in_folder(images: usize, rate: f64, count: FrameCount, spacing: Spacing) -> (Vec<usize>, Timeline) {
    let duration = images as f64 / rate;
    let chosen = sampling::choose(count, spacing, images, duration);
    let seconds = chosen.iter().map(|&index| index as f64 / rate).collect();
    (chosen, Timeline { seconds, duration })
}

pub fn read_image(path: &Path) -> Result<Clip, MediaError> {
    use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, Limits};
    let read = || -> ImageResult<Frame> {
        let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
        Limits::default().reserve(decoder.total_bytes())?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        Ok(image.into_rgb8())
    };
    let frame = read().map_err(|error| MediaError::Unreadable(error.to_string()))?;
    Ok(Clip { frames: vec![frame], timeline: None })
}
