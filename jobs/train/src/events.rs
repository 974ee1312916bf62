//! Metrics as a TensorBoard event file: protocol buffers in TFRecord frames.

use std::time::SystemTime;

use crc_fast::CrcAlgorithm;
use reelproof_spec::Metrics;

/// TensorBoard reads files whose names start so.
pub const FILE_PREFIX: &str = "events.out.tfevents";

/// Each is a field's number times 8, plus its wire type.
mod tag {
    pub const WALL_TIME: u8 = 0x09;
    pub const STEP: u8 = 0x10;
    pub const FILE_VERSION: u8 = 0x1a;
    pub const SUMMARY: u8 = 0x2a;
    pub const SUMMARY_VALUE: u8 = 0x0a;
    pub const VALUE_NAME: u8 = 0x0a;
    pub const VALUE_NUMBER: u8 = 0x15;
}

fn varint(number: u64) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

fn sized(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag], &varint(bytes.len() as u64)[..], bytes].concat()
}

fn event(time: f64, step: usize, content: &[u8]) -> Vec<u8> {
    let event = [&[tag::WALL_TIME], &time.to_le_bytes()[..], &[tag::STEP], &varint(step as u64), content].concat();
    let checked = |bytes: &[u8]| {
        let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32;
        [bytes, &crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
    };
    [checked(&(event.len() as u64).to_le_bytes()), checked(&event)].concat()
}

/// The steps after the first `known`. Their times are counted back from now, by how long each took.
pub fn events(history: &[Metrics], known: usize) -> Vec<u8> {
    let seconds = |metrics: &Metrics| metrics.get("seconds").copied().unwrap_or(0.0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let mut time = now - history[known..].iter().map(seconds).sum::<f64>();
    let mut file = event(time, 0, &sized(tag::FILE_VERSION, b"brain.Event:2"));
    for (metrics, step) in history[known..].iter().zip(known + 1..) {
        let value = |(name, number): (&String, &f64)| {
            let number = [&[tag::VALUE_NUMBER], &(*number as f32).to_le_bytes()[..]].concat();
            sized(tag::SUMMARY_VALUE, &[sized(tag::VALUE_NAME, name.as_bytes()), number].concat())
        };
        time += seconds(metrics);
        file.extend(event(time, step, &sized(tag::SUMMARY, &Vec::from_iter(metrics.iter().flat_map(value)))));
    }
    file
}
