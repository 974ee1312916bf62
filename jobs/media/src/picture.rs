//! Frames as others take them: in a request, or on a page.

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;

use crate::{Filter, Frame, MediaError, resize};

/// A JPEG of at most so many pixels.
pub fn data_uri(frame: &Frame, most_pixels: u32, quality: u8) -> Result<String, MediaError> {
    let scale = (f64::from(most_pixels) / (f64::from(frame.width()) * f64::from(frame.height()))).sqrt().min(1.0);
    let [width, height] = [frame.width(), frame.height()].map(|side| ((f64::from(side) * scale) as u32).max(1));
    let mut jpeg = Vec::new();
    JpegEncoder::new_with_quality(&mut jpeg, quality)
        .encode_image(&resize(frame, width, height, Filter::CatmullRom))
        .map_err(|error| MediaError::Unreadable(format!("a frame can't be made a JPEG: {error}")))?;
    Ok(format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg)))
}
