//! Sampled frames against FFmpeg's own full decode.

use std::path::Path;
use std::process::Command;

use reelproof_media::{Clip, Cut, FrameCount, MediaError, Spacing, VideoFile};

fn read_video(path: &Path, count: FrameCount, spacing: Spacing) -> Result<Clip, MediaError> {
    let video = VideoFile::open(path)?;
    let (chosen, timeline) = Cut::default().choose(&video.timeline, count, spacing)?;
    Ok(Clip { frames: video.decode(&chosen, |frame| frame)?, timeline: Some(timeline) })
}

fn ffmpeg(folder: &Path, arguments: &str) -> Vec<u8> {
    let output =
        Command::new("ffmpeg").args(["-v", "error"]).args(arguments.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Returns the sampled frames' times.
fn assert_exact(path: &Path, count: usize) -> Vec<f64> {
    let clip = read_video(path, FrameCount::Exactly(count), Spacing::Middles).unwrap();
    let name = path.file_name().unwrap().to_str().unwrap();
    let all = ffmpeg(path.parent().unwrap(), &format!("-i {name} -fps_mode passthrough -pix_fmt rgb24 -f rawvideo -"));
    let all: Vec<_> = all.chunks(clip.frames[0].len()).collect();
    assert_eq!(clip.frames.len(), count.min(all.len()), "{name}");
    for (index, frame) in clip.frames.iter().enumerate() {
        assert!(
            **frame == *all[(2 * index + 1) * all.len() / (2 * clip.frames.len())],
            "{name}: frame {index} differs"
        );
    }
    clip.timeline.unwrap().seconds
}

#[test]
fn frames_are_exact_and_timed_from_the_first() {
    let folder = tempfile::tempdir().unwrap();
    let source = "-f lavfi -i testsrc=size=66x50:rate=10:duration=4 -pix_fmt yuv420p -bf 2 -g 7";
    let cases = [
        ("plain.mp4", source.to_owned(), [0.5, 1.5, 2.5, 3.5]),
        ("late.ts", format!("{source} -c:v libx264 -output_ts_offset 100"), [0.5, 1.5, 2.5, 3.5]),
        ("untimed.avi", source.to_owned(), [0.5, 1.5, 2.5, 3.5]),
        ("uneven.mkv", format!("{source} -vf setpts=N*N -fps_mode passthrough"), [2.5, 22.5, 62.5, 122.5]),
        ("edited.mp4", "-ss 1.6 -i plain.mp4 -c copy".into(), [0.3, 0.9, 1.5, 2.1]),
    ];
    for (name, arguments, seconds) in cases {
        ffmpeg(folder.path(), &format!("{arguments} {name}"));
        assert_eq!(assert_exact(&folder.path().join(name), 4), seconds, "{name}");
    }
    ffmpeg(folder.path(), &format!("{source} -frames:v 1 one.mp4"));
    assert_eq!(assert_exact(&folder.path().join("one.mp4"), 4), [0.0]);
}

#[test]
fn seeking_through_a_long_video_finds_the_same_frames() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["long.mp4", "long.mkv"] {
        ffmpeg(
            folder.path(),
            &format!(
                "-f lavfi -i testsrc=size=320x240:rate=30:duration=50 -pix_fmt yuv420p -preset ultrafast -bf 2 -g 37 {name}"
            ),
        );
        assert_eq!(
            assert_exact(&folder.path().join(name), 3),
            [250.0, 750.0, 1250.0].map(|frame: f64| {
                let precision = if name.ends_with("mkv") { 1e3 } else { 1e6 };
                (frame / 30.0 * precision).round() / precision
            })
        );
    }
}

#[test]
fn a_playlist_is_refused_and_an_odd_name_is_only_a_name() {
    let folder = tempfile::tempdir().unwrap();
    ffmpeg(folder.path(), "-f lavfi -i testsrc=size=32x32:duration=1 real.mp4");
    let (list, odd) = (folder.path().join("list.mp4"), folder.path().join("concat:-y %d ü'.mp4"));
    std::fs::write(&list, "ffconcat version 1.0\nfile real.mp4\n").unwrap();
    assert!(
        read_video(&list, FrameCount::Exactly(1), Spacing::Middles)
            .is_err_and(|error| error.to_string().contains("whitelist"))
    );
    std::fs::copy(folder.path().join("real.mp4"), &odd).unwrap();
    assert_eq!(read_video(&odd, FrameCount::Exactly(2), Spacing::Middles).unwrap().frames.len(), 2);
}

#[test]
#[ignore = "needs REELPROOF_VIDEOS, a folder of real videos"]
fn real_videos_are_exact() {
    let videos: Vec<_> = std::fs::read_dir(std::env::var("REELPROOF_VIDEOS").unwrap())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!videos.is_empty());
    for video in videos {
        assert_exact(&video, 9);
    }
}
