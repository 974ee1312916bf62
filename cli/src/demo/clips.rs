//! The demo's videos: circles of four colours, one after another.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use rand::seq::SliceRandom;
use rand::{Rng, RngExt};

const COLOURS: [(&str, [u8; 3]); 6] = [
    ("red", [220, 35, 35]),
    ("green", [35, 165, 60]),
    ("blue", [35, 70, 215]),
    ("yellow", [240, 220, 40]),
    ("purple", [135, 45, 175]),
    ("orange", [250, 135, 25]),
];
const WIDTH: i32 = 256;
const HEIGHT: i32 = 192;
const FRAMES_PER_COLOUR: i32 = 4;

/// Four different colours, in the order shown.
pub type Colours = [&'static str; 4];

pub fn colour_names() -> [&'static str; 6] {
    COLOURS.map(|(name, _)| name)
}

pub fn random_colours(rng: &mut impl Rng) -> Colours {
    let mut all = colour_names();
    all.shuffle(rng);
    [all[0], all[1], all[2], all[3]]
}

fn draw(colours: &Colours, rng: &mut impl Rng) -> Vec<u8> {
    let (background, mut pixels) = ([rng.random_range(205..=255); 3], Vec::new());
    for (_, colour) in colours.iter().flat_map(|name| COLOURS.iter().find(|(known, _)| known == name)) {
        let (left, top, radius) = (rng.random_range(70..160), rng.random_range(65..127), rng.random_range(35..55));
        for frame in 0..FRAMES_PER_COLOUR {
            for (x, y) in (0..HEIGHT).flat_map(|y| (0..WIDTH).map(move |x| (x - left - 6 * frame, y - top))) {
                pixels.extend(if x * x + y * y <= radius * radius { *colour } else { background });
            }
        }
    }
    pixels
}

/// Writes `0.mp4`, `1.mp4` and so on, with one encoder for all of them.
pub fn write(folder: &Path, clips: &[Colours], rng: &mut impl Rng, on_clip: impl Fn(usize)) -> anyhow::Result<()> {
    let frames = 4 * FRAMES_PER_COLOUR;
    let arguments = format!(
        "-v error -f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r {FRAMES_PER_COLOUR} -i pipe:0 -c:v mpeg4 -q:v 2 -g {frames} \
         -sc_threshold 1000000000 -threads 1 -f segment -segment_time 4 -reset_timestamps 1 %d.mp4"
    );
    let mut command = Command::new("ffmpeg");
    let mut encoder = command.args(arguments.split(' ')).current_dir(folder).stdin(Stdio::piped()).spawn()?;
    let mut input = encoder.stdin.take().context("the encoder has no input")?;
    for (index, colours) in clips.iter().enumerate() {
        input.write_all(&draw(colours, rng)).context("FFmpeg stopped encoding the demo's clips")?;
        on_clip(index + 1);
    }
    drop(input);
    ensure!(encoder.wait()?.success(), "FFmpeg failed to encode the demo's clips");
    Ok(())
}
