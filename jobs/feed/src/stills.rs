//! Stills of one video, which share one run of FFmpeg: starting it costs far more than a frame does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use reelproof_media::{Cut, Frame, FrameCount, Spacing, VideoFile};

pub struct Stills {
    cuts: Vec<Cut>,
    /// Those that haven't been taken, by their index in the video.
    decoded: Mutex<Option<BTreeMap<usize, Frame>>>,
}

impl Stills {
    pub fn new(cuts: Vec<Cut>) -> Self {
        Self { cuts, decoded: Mutex::default() }
    }

    /// The first call decodes them all. None if this one was taken before, or if any can't be decoded: read on its own,
    /// each then has its own result.
    pub fn take(&self, video: &VideoFile, index: usize) -> Option<Frame> {
        let decode = || {
            let choose = |cut: &Cut| cut.choose(&video.timeline, FrameCount::Exactly(1), Spacing::Middles).ok();
            let chosen = BTreeSet::from_iter(self.cuts.iter().filter_map(choose).flat_map(|(chosen, _)| chosen));
            let chosen = Vec::from_iter(chosen);
            let frames = video.decode(&chosen, |frame| frame).unwrap_or_default();
            chosen.into_iter().zip(frames).collect()
        };
        self.decoded.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(decode).remove(&index)
    }
}

#[cfg(test)]
mod tests {
    use reelproof_media::{FrameCount, Spacing};
    use reelproof_spec::{Common, Reference};
    use reelproof_store::{Access, Secrets};

    use crate::Media;

    #[test]
    fn each_is_the_frame_that_it_would_be_on_its_own() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/parity/fixtures/first.mkv");
        let path = std::fs::canonicalize(path).unwrap().display().to_string();
        let place = Access::new(&Common::default(), Secrets::Environment).open(&Reference(path));
        let mut clip = Media::at(place.unwrap()).unwrap().kept_open();
        let read = |still: Media| still.read_count(FrameCount::Exactly(8), Spacing::Middles).unwrap().frames;
        let times = [0.1, 3.9, 1.0, 1.0];
        for reversed in [false, true] {
            clip.cut.reversed = reversed;
            let together = Vec::from_iter(clip.stills(&times, 4.0).into_iter().map(read));
            assert!(together == times.map(|time| read(clip.part([time; 2], 4.0))) && together[0] != together[1]);
        }
    }
}
