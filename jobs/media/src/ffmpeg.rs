//! Runs FFmpeg's programs with a deadline, on one local file and nothing that it refers to.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

use crate::MediaError;

const DEADLINE: Duration = Duration::from_secs(300);
/// Containers that hold their own frames. Playlists, which name other files and URLs, are left out.
const FORMATS: &str =
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,ogg,asf,gif,apng,ivf,h264,hevc,m4v,mxf,nut,dv,rm,yuv4mpegpipe";

pub fn input(path: &Path) -> Vec<OsString> {
    // The prefix keeps a name such as "concat:a" or "-y" a name.
    let mut url = OsString::from("file:");
    url.push(path);
    let mut arguments =
        Vec::from(["-protocol_whitelist", "file", "-format_whitelist", FORMATS, "-i"].map(OsString::from));
    arguments.push(url);
    arguments
}

pub fn check_installed() -> Result<(), MediaError> {
    ["ffprobe", "ffmpeg"].into_iter().try_for_each(|program| run(program, &["-version".into()]).map(drop))
}

/// Returns the program's standard output, rewound.
pub fn run(program: &'static str, arguments: &[OsString]) -> Result<File, MediaError> {
    let (mut output, mut log) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut child = Command::new(program)
        .args(["-v", "error"])
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(log.try_clone()?)
        // Out of the terminal's group, so that Ctrl-C isn't mistaken for a broken file.
        .process_group(0)
        .spawn()
        .map_err(|error| MediaError::NoFfmpeg(program, error))?;
    let Some(status) = child.wait_timeout(DEADLINE)? else {
        child.kill()?;
        child.wait()?;
        return Err(MediaError::Unreadable(format!("{program} did not finish in {} s", DEADLINE.as_secs())));
    };
    if !status.success() {
        let mut bytes = Vec::new();
        log.rewind()?;
        log.take(600).read_to_end(&mut bytes)?;
        let said = String::from_utf8_lossy(&bytes).lines().collect::<Vec<_>>().join("; ");
        return Err(MediaError::Unreadable(format!("{program} failed ({status}): {said}")));
    }
    output.rewind()?;
    Ok(output)
}
