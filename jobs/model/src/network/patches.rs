//! Cuts frames into the patches that a tower reads.
//!
//! A slice is the frames that one patch spans. Its patches are ordered by window, then by token, then row by row
//! within the token, so that both a window and a token are a run of rows.

use reelproof_media::Frame;
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
pub struct Colours {
    image_mean: [f32; 3],
    image_std: [f32; 3],
}

#[derive(Clone, Copy)]
pub struct Geometry {
    /// A patch's side in pixels.
    pub patch: usize,
    /// A token's side in patches.
    pub merge: usize,
    /// A window's side in tokens, if attention has windows.
    pub window: Option<usize>,
    pub frames_per_slice: usize,
    pub colours: Colours,
}

/// The order of one slice's patches.
pub struct Slice {
    /// Patches down and across.
    pub size: [usize; 2],
    /// Each patch's row and column.
    pub places: Vec<[usize; 2]>,
    /// The number of patches in each window.
    pub windows: Vec<usize>,
    /// For each token in this order, its index in reading order.
    pub tokens: Vec<usize>,
}

impl Geometry {
    /// A token's side in pixels.
    pub fn token(&self) -> usize {
        self.patch * self.merge
    }

    /// Slices, and tokens down and across, of frames that are a whole number of tokens in size.
    pub fn grid(&self, frames: &[Frame]) -> [usize; 3] {
        let [height, width] = [frames[0].height(), frames[0].width()].map(|side| side as usize / self.token());
        [frames.len().div_ceil(self.frames_per_slice), height, width]
    }

    pub fn slice(&self, [_, down, across]: [usize; 3]) -> Slice {
        let (window, merge) = (self.window.unwrap_or(down.max(across)), self.merge);
        let window_of = |token: &usize| (token / across / window, token % across / window);
        let mut tokens: Vec<usize> = (0..down * across).collect();
        tokens.sort_by_key(window_of);
        let patches = |&token: &usize| {
            (0..merge * merge)
                .map(move |patch| [token / across * merge + patch / merge, token % across * merge + patch % merge])
        };
        Slice {
            size: [down * merge, across * merge],
            places: tokens.iter().flat_map(patches).collect(),
            windows: tokens
                .chunk_by(|a, b| window_of(a) == window_of(b))
                .map(|run| run.len() * merge * merge)
                .collect(),
            tokens,
        }
    }

    /// A row a patch, ordered channel, frame, y, x. The last frame fills up the last slice.
    pub fn pixels(&self, frames: &[Frame], slice: &Slice) -> Vec<f32> {
        let (size, Colours { image_mean, image_std }) = (self.patch, self.colours);
        let mut values = Vec::with_capacity(frames.len().next_multiple_of(self.frames_per_slice) * frames[0].len());
        for (frames, [row, column]) in frames
            .chunks(self.frames_per_slice)
            .flat_map(|frames| slice.places.iter().map(move |place| (frames, place)))
        {
            for (channel, frame) in
                (0..3).flat_map(|channel| (0..self.frames_per_slice).map(move |frame| (channel, frame)))
            {
                let frame = &frames[frame.min(frames.len() - 1)];
                let normalise =
                    |pixel: &[u8]| (f32::from(pixel[channel]) / 255.0 - image_mean[channel]) / image_std[channel];
                for y in row * size..(row + 1) * size {
                    let line = &frame.as_raw()[(y * frame.width() as usize + column * size) * 3..][..size * 3];
                    values.extend(line.chunks_exact(3).map(normalise));
                }
            }
        }
        values
    }
}
