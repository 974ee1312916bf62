//! Reads the frames of a row's media: a video, an image, or a folder of frames.

use std::sync::{Arc, OnceLock};

use rand::seq::SliceRandom;
use reelproof_data::{Segment, is_image};
use reelproof_media::{Clip, Cut, Frame, FrameCount, MediaError, Spacing, Timeline, VideoFile, read_image};
use reelproof_model::Vision;
use reelproof_spec::{Failure, Result, Video};
use reelproof_store::{LocalFile, Place, Stamp, at_once, digest};
use serde_json::json;

use crate::stills::Stills;
use crate::{MediaFiles, media_failure, model_failure, pixel_budget, rng};

const FRAMES_AT_ONCE: usize = 4;

type Opened = Arc<(VideoFile, LocalFile)>;

#[derive(Clone)]
pub struct Media {
    pub place: Place,
    pub files: MediaFiles,
    /// The path below its root, which decides how its frames are shuffled.
    pub name: String,
    pub cut: Cut,
    /// Whether its frames are a row's own list, and not all of their folder.
    listed: bool,
    /// Shared with the parts that are cut from it.
    opened: Option<Arc<OnceLock<Result<Opened>>>>,
    /// For a still, those that it is decoded with.
    among: Option<Arc<Stills>>,
}

/// Changes a frame as it is read, given how many the video has, or None for an image.
type Fit<'a> = &'a (dyn Fn(Frame, Option<usize>) -> Result<Frame> + Sync);

impl Media {
    pub fn new(place: Place, files: MediaFiles, name: &str, Segment { start, end, reversed }: Segment) -> Self {
        Self {
            place,
            files,
            name: name.into(),
            cut: Cut { start: start.unwrap_or(0.0), end, reversed },
            listed: false,
            opened: None,
            among: None,
        }
    }

    /// Frames in a given order, each by its path below `root`.
    pub fn of_frames(
        root: Place,
        (images, rate): (Vec<(String, Stamp)>, Option<f64>),
        name: &str,
        segment: Segment,
    ) -> Self {
        Self { listed: true, ..Self::new(root, MediaFiles::frames(images, rate), name, segment) }
    }

    /// A copy whose video has been fetched and listed, or has failed to be.
    pub(crate) fn fetched(&self) -> Self {
        let kept = if self.opened.is_some() { self.clone() } else { self.kept_open() };
        match &self.files {
            MediaFiles::One(stamp) if self.is_image() => drop(self.place.fetch(Some(stamp))),
            MediaFiles::One(stamp) => drop(kept.open(stamp)),
            MediaFiles::Frames { .. } => {}
        }
        kept
    }

    /// For a command that is given one clip.
    pub fn at(place: Place) -> Result<Self> {
        let files = MediaFiles::find(&place, None)?.map_or_else(|| place.stamp().map(MediaFiles::One), Ok)?;
        Ok(Self::new(place, files, "", Segment::default()))
    }

    /// A copy that is fetched and listed once for all its parts, and stays on the disk as long as any of them does.
    pub fn kept_open(&self) -> Self {
        Self { opened: Some(Arc::default()), ..self.clone() }
    }

    /// A span of this clip, which lasts `duration`. A span of no length is a still.
    pub fn part(&self, span: [f64; 2], duration: f64) -> Self {
        Self { cut: self.cut.part(span, duration), ..self.clone() }
    }

    /// The stills at these times.
    pub fn stills(&self, times: &[f64], duration: f64) -> Vec<Self> {
        let cuts = Vec::from_iter(times.iter().map(|&time| self.cut.part([time; 2], duration)));
        let among = Some(Arc::new(Stills::new(cuts.clone())));
        cuts.into_iter().map(|cut| Self { cut, among: among.clone(), ..self.clone() }).collect()
    }

    /// Equal for equal clips.
    pub fn id(&self) -> String {
        json!([self.uri(), self.cut]).to_string()
    }

    /// Equal for all parts of one video.
    pub fn uri(&self) -> String {
        if self.listed {
            format!("{}#{}", self.place.uri(), digest(json!(self.files).to_string()))
        } else {
            self.place.uri()
        }
    }

    pub fn is_image(&self) -> bool {
        matches!(self.files, MediaFiles::One(_)) && is_image(&self.place.uri())
    }

    pub fn needs_ffmpeg(&self) -> bool {
        matches!(self.files, MediaFiles::One(_)) && !self.is_image()
    }

    fn failure(&self, error: MediaError) -> Failure {
        media_failure(error).at(self.place.uri())
    }

    fn open(&self, stamp: &Stamp) -> Result<Opened> {
        let open = || {
            let file = self.place.fetch(Some(stamp))?;
            Ok(Arc::new((VideoFile::open(file.path()).map_err(|error| self.failure(error))?, file)))
        };
        self.opened.as_ref().map_or_else(open, |opened| opened.get_or_init(open).clone())
    }

    /// The times of the frames that [`Self::read`] would give of a video. None is decoded.
    pub fn timeline(&self, video: &Video, spacing: Spacing) -> Result<Timeline> {
        self.choose(frame_count(video), spacing).map(|(_, timeline)| timeline)
    }

    fn choose(&self, count: FrameCount, spacing: Spacing) -> Result<(Vec<usize>, Timeline)> {
        let chosen = match &self.files {
            MediaFiles::One(stamp) => self.cut.choose(&self.open(stamp)?.0.timeline, count, spacing),
            MediaFiles::Frames { rate, images } => {
                let seconds = (0..images.len()).map(|index| index as f64 / rate).collect();
                self.cut.choose(&Timeline { seconds, duration: images.len() as f64 / rate }, count, spacing)
            }
        };
        chosen.map_err(|error| self.failure(error))
    }

    /// `seed` matters only to shuffled frames.
    pub fn read(&self, video: &Video, spacing: Spacing, seed: u32) -> Result<Clip> {
        Ok(self.shuffled(self.read_count(frame_count(video), spacing)?, video, seed))
    }

    /// At the size that a model takes.
    pub fn read_for(&self, vision: &dyn Vision, video: &Video, seed: u32) -> Result<Clip> {
        let size = OnceLock::new();
        let fit = |frame: Frame, count| {
            let size = size.get_or_init(|| vision.size(&frame, count, pixel_budget(video)).map_err(model_failure));
            size.clone().map(|size| vision.resize_frame(&frame, size))
        };
        Ok(self.shuffled(self.read_fitted(frame_count(video), vision.spacing(), &fit)?, video, seed))
    }

    fn shuffled(&self, mut clip: Clip, video: &Video, seed: u32) -> Clip {
        if video.shuffle == Some(true) {
            clip.frames.shuffle(&mut rng(seed, &format!("frames of {}", self.name), &[]));
        }
        clip
    }

    pub fn read_count(&self, count: FrameCount, spacing: Spacing) -> Result<Clip> {
        self.read_fitted(count, spacing, &|frame, _| Ok(frame))
    }

    fn read_fitted(&self, count: FrameCount, spacing: Spacing, fit: Fit) -> Result<Clip> {
        let image = |place: &Place, stamp: &Stamp| -> Result<Frame> {
            read_image(place.fetch(Some(stamp))?.path()).map_err(|error| media_failure(error).at(place.uri()))
        };
        let kept = if self.opened.is_some() { self } else { &self.kept_open() };
        let of_video = |frame, chosen: &[usize]| fit(frame, Some(chosen.len()).filter(|_| !self.cut.is_still()));
        let (mut frames, timeline) = match &self.files {
            MediaFiles::One(stamp) if self.is_image() => (vec![fit(image(&self.place, stamp)?, None)?], None),
            MediaFiles::One(stamp) => {
                let (chosen, timeline) = kept.choose(count, spacing)?;
                let video = &kept.open(stamp)?.0;
                let frames = match self.among.as_ref().and_then(|stills| stills.take(video, chosen[0])) {
                    Some(still) => Ok(vec![of_video(still, &chosen)]),
                    None => video.decode(&chosen, |frame| of_video(frame, &chosen)),
                };
                (frames.map_err(|error| self.failure(error))?.into_iter().collect::<Result<_>>()?, Some(timeline))
            }
            MediaFiles::Frames { images, .. } => {
                let (chosen, timeline) = self.choose(count, spacing)?;
                let read =
                    |&index: &usize| of_video(image(&self.place.join(&images[index].0), &images[index].1)?, &chosen);
                // The first frame decides the size of all.
                let first = at_once(1, &chosen[..1], read)?;
                (first.into_iter().chain(at_once(FRAMES_AT_ONCE, &chosen[1..], read)?).collect(), Some(timeline))
            }
        };
        if self.cut.reversed {
            frames.reverse();
        }
        Ok(Clip { frames, timeline: timeline.filter(|_| !self.cut.is_still()) })
    }
}

fn frame_count(video: &Video) -> FrameCount {
    FrameCount::PerSecond { fps: video.fps(), most: video.max_frames() }
}
