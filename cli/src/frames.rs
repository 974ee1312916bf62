use std::path::PathBuf;

use anyhow::Context;
use reelproof_feed::Media;
use reelproof_media::{FrameCount, Spacing};
use reelproof_spec::{Common, Reference};
use reelproof_store::{Access, Secrets};
use serde::Serialize;

use crate::output::{Output, table};
use crate::progress::Bar;

/// Writes the frames that a job would sample from a video, upright and at their own size, as PNG files.
#[derive(clap::Args)]
#[command(after_help = "Example:
  reelproof frames clip.mp4 --count 8 --out frames")]
pub struct Frames {
    /// A video or a folder of frames: a path or s3://BUCKET/KEY.
    video: String,
    /// How many. A video with fewer frames gives all of them.
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=768))]
    count: u16,
    /// Spreads them from the first frame to the last, as for Qwen. [default: the middles of equal runs, as for SmolVLM2]
    #[arg(long)]
    end_to_end: bool,
    /// The folder to write to.
    #[arg(long)]
    out: PathBuf,
}

#[derive(Serialize)]
struct Written {
    file: String,
    seconds: f64,
}

impl Frames {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let bar = Bar::new("frames");
        let media =
            Media::at(Access::new(&Common::default(), Secrets::Environment).open(&Reference(self.video.clone()))?)?;
        let spacing = if self.end_to_end { Spacing::EndToEnd } else { Spacing::Middles };
        let clip = media.read_count(FrameCount::Exactly(self.count.into()), spacing)?;
        std::fs::create_dir_all(&self.out).with_context(|| format!("cannot create {}", self.out.display()))?;
        let mut written = Vec::new();
        for (frame, seconds) in clip.frames.iter().zip(clip.timeline.map_or(vec![0.0], |timeline| timeline.seconds)) {
            let file = self.out.join(format!("{:03}.png", written.len()));
            frame.save(&file).with_context(|| format!("cannot write {}", file.display()))?;
            written.push(Written { file: file.display().to_string(), seconds });
            bar.count(written.len() as u64, clip.frames.len() as u64, String::new());
        }
        drop(bar);
        let line = |frame: &Written| vec![frame.file.clone(), format!("{:.3} s", frame.seconds)];
        output.print(&written, || table(&written.iter().map(line).collect::<Vec<_>>()))
    }
}
