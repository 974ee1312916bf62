//! Lists a video's frames from its packets, since headers may miscount them.

use std::cmp::Reverse;
use std::ffi::OsString;

use std::io::BufReader;
use std::path::Path;

use serde::Deserialize;

use crate::{MediaError, check_pixels, ffmpeg};

const MOST_HOURS: f64 = 24.0;

pub struct Stream {
    pub index: usize,
    pub pixels: usize,
    /// In the order shown.
    pub frames: Vec<FrameEntry>,
    pub seconds_per_tick: f64,
    pub duration: f64,
    /// Whether the container stores when each frame is shown. If not, `ticks` are decoding times.
    pub timed: bool,
    /// Whether the container has an index that makes seeking exact.
    pub seekable: bool,
}

pub struct FrameEntry {
    pub ticks: i64,
    pub key: bool,
}

impl Stream {
    pub fn seconds(&self, frame: usize) -> f64 {
        // To the microsecond, so that a whole second isn't shown as the one before.
        round_to_microseconds((self.frames[frame].ticks - self.frames[0].ticks) as f64 * self.seconds_per_tick)
    }
}

pub fn round_to_microseconds(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e6
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listing {
    packets: Vec<Packet>,
    streams: Vec<StreamEntry>,
    format: FormatEntry,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Packet {
    stream_index: usize,
    pts: Option<i64>,
    dts: Option<i64>,
    duration: i64,
    flags: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamEntry {
    index: usize,
    width: usize,
    height: usize,
    time_base: String,
    disposition: Disposition,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Disposition {
    default: u8,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FormatEntry {
    format_name: String,
}

pub fn probe(path: &Path) -> Result<Stream, MediaError> {
    let entries = "packet=stream_index,pts,dts,duration,flags:stream=index,width,height,time_base\
                   :stream_disposition=default:format=format_name";
    let options = ["-select_streams", "V", "-show_entries", entries, "-of", "json=compact=1"].map(OsString::from);
    let arguments = [&options[..], &ffmpeg::input(path)].concat();
    let listing: Listing =
        ffmpeg::run("ffprobe", &arguments, |output| serde_json::from_reader(BufReader::new(output)))?
            .map_err(|error| MediaError::Unreadable(format!("ffprobe's listing cannot be read: {error}")))?;
    listing.streams.iter().try_for_each(|stream| check_pixels(stream.width, stream.height))?;
    match main_stream(listing) {
        None => Err(MediaError::Unreadable("it has no video frames".into())),
        Some(Stream { duration, .. }) if duration > MOST_HOURS * 3600.0 => {
            Err(MediaError::TooLarge(format!("it lasts {:.1} hours, which is over {MOST_HOURS}", duration / 3600.0)))
        }
        Some(stream) => Ok(stream),
    }
}

fn main_stream(listing: Listing) -> Option<Stream> {
    // FFmpeg's own choice: a default stream, then the largest, then the first.
    let rank =
        |stream: &&StreamEntry| (stream.disposition.default, stream.width * stream.height, Reverse(stream.index));
    let stream = listing.streams.iter().max_by_key(rank)?;
    let (numerator, denominator) = stream.time_base.split_once('/')?;
    let seconds_per_tick = numerator.parse::<f64>().ok()? / denominator.parse::<f64>().ok()?;

    // What comes before the first key frame can't be decoded, and an edit list's discards are never shown.
    let packets = listing.packets.iter().filter(|packet| packet.stream_index == stream.index);
    let packets: Vec<_> = packets.skip_while(|packet| !packet.flags.contains('K')).collect();
    let (timed, first) = (packets.iter().all(|packet| packet.pts.is_some()), packets.first()?.pts);
    let (mut frames, mut end) = (Vec::new(), 0_i64);
    for packet in packets.iter().filter(|packet| !packet.flags.contains('D') && (!timed || packet.pts >= first)) {
        let ticks = if timed { packet.pts } else { packet.dts }.unwrap_or(end);
        end = if frames.is_empty() { ticks } else { end }.max(ticks.saturating_add(packet.duration));
        frames.push(FrameEntry { ticks, key: packet.flags.contains('K') });
    }
    frames.sort_by_key(|frame| frame.ticks);
    if timed {
        frames.dedup_by_key(|frame| frame.ticks);
    }
    Some(Stream {
        index: stream.index,
        pixels: stream.width * stream.height,
        duration: round_to_microseconds(end.checked_sub(frames.first()?.ticks)? as f64 * seconds_per_tick),
        frames,
        seconds_per_tick,
        timed,
        seekable: timed && ["mov", "matroska"].iter().any(|name| listing.format.format_name.starts_with(name)),
    })
}
