//! Decodes exactly the chosen frames, seeking past long stretches between them.

use std::ffi::OsString;
use std::io::BufRead;
use std::path::Path;

use crate::probe::Stream;
use crate::{Frame, MediaError, ffmpeg};

/// A seek opens the file again, which costs about as much as decoding this many pixels.
const PIXELS_PER_SEEK: usize = 60 * 640 * 360;
/// Each seek keeps a decoder open, so this bounds a process's memory.
const OPEN_PIXELS: usize = 16 * 1920 * 1080;
const MOST_SEEKS_PER_PROCESS: usize = 32;

/// Frames that are decoded in one sweep.
struct Sweep {
    from_key_frame: Option<usize>,
    frames: Vec<usize>,
}

fn sweeps(stream: &Stream, chosen: &[usize]) -> Vec<Sweep> {
    let (mut sweeps, mut reached) = (Vec::<Sweep>::new(), 0);
    for &frame in chosen {
        let key_frame = (reached..=frame).rev().find(|&index| stream.frames[index].key);
        let seek = key_frame.filter(|key| stream.seekable && (key - reached) * stream.pixels > PIXELS_PER_SEEK);
        match sweeps.last_mut() {
            Some(sweep) if seek.is_none() => sweep.frames.push(frame),
            _ => sweeps.push(Sweep { from_key_frame: seek, frames: vec![frame] }),
        }
        reached = frame;
    }
    sweeps
}

/// A balanced sum, since FFmpeg limits an expression's depth.
fn any_of(stream: &Stream, frames: &[usize]) -> String {
    match frames {
        [frame] if stream.timed => format!("eq(pts,{})", stream.frames[*frame].ticks),
        [frame] => format!("eq(n,{frame})"),
        _ => {
            let (left, right) = frames.split_at(frames.len() / 2);
            format!("({}+{})", any_of(stream, left), any_of(stream, right))
        }
    }
}

fn arguments(path: &Path, stream: &Stream, sweeps: &[Sweep]) -> Vec<OsString> {
    let words = |text: &str| text.split(' ').map(OsString::from).collect::<Vec<_>>();
    let (mut arguments, mut graph, mut labels) = (words("-nostdin -copyts"), String::new(), String::new());
    for (input, sweep) in sweeps.iter().enumerate() {
        if let Some(key_frame) = sweep.from_key_frame {
            let seconds = stream.frames[key_frame].ticks as f64 * stream.seconds_per_tick;
            arguments.extend(words(&format!("-noaccurate_seek -seek_timestamp 1 -ss {seconds:.6}")));
        }
        // Clips are decoded beside the model's own threads.
        arguments.extend(words("-threads 1"));
        arguments.extend(ffmpeg::input(path));
        // `trim` ends a sweep at the first frame after its last, so the frame that follows is let through to it.
        let (wanted, count) = (any_of(stream, &sweep.frames), sweep.frames.len());
        let select = format!("select='{wanted}+gte(selected_n,{count})',trim=end_frame={count}");
        graph += &format!("[{input}:{}]{select},format=rgb24[s{input}];", stream.index);
        labels += &format!("[s{input}]");
    }
    graph += &format!("{labels}concat=n={},settb=1,setpts=N", sweeps.len());
    arguments.extend(["-filter_complex".into(), graph.into()]);
    arguments.extend(words("-an -fps_mode passthrough -c:v ppm -f image2pipe pipe:1"));
    arguments
}

fn read_ppm(output: &mut dyn BufRead) -> Option<Frame> {
    let mut header = String::new();
    for _ in 0..3 {
        output.read_line(&mut header).ok()?;
    }
    let mut numbers = header.split_whitespace().skip(1).map(|number| number.parse::<u32>().ok());
    let mut frame = Frame::new(numbers.next()??, numbers.next()??);
    output.read_exact(&mut frame).ok().map(|()| frame)
}

pub fn decode<T: Send>(
    path: &Path,
    stream: &Stream,
    chosen: &[usize],
    fit: impl Fn(Frame) -> T + Sync,
) -> Result<Vec<T>, MediaError> {
    let mut frames = Vec::new();
    for sweeps in sweeps(stream, chosen).chunks((OPEN_PIXELS / stream.pixels.max(1)).clamp(1, MOST_SEEKS_PER_PROCESS)) {
        let read = |output: &mut dyn BufRead| frames.extend(std::iter::from_fn(|| read_ppm(output)).map(&fit));
        ffmpeg::run("ffmpeg", &arguments(path, stream, sweeps), read)?;
    }
    if frames.len() != chosen.len() {
        let counts = format!("only {} of the {} sampled frames can be decoded", frames.len(), chosen.len());
        return Err(MediaError::Unreadable(counts));
    }
    Ok(frames)
}
