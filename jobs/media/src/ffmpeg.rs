//! Runs FFmpeg's programs with a deadline, on one local file and nothing that it refers to.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use wait_timeout::ChildExt;

use crate::MediaError;

const DEADLINE_VARIABLE: &str = "REELPROOF_DECODE_SECONDS";
const DEFAULT_DEADLINE_SECONDS: u32 = 300;
/// Formats that hold their own frames. Playlists and scripts, which name other files and URLs, are left out.
const FORMATS: &str = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,live_flv,ogg,asf,gif,apng,ivf,mxf,nut,dv,rm,ivr,wtv,swf,nsv,\
    nuv,gxf,lxf,r3d,cine,mlv,bink,smk,flic,roq,dhav,ty,yuv4mpegpipe,h261,h263,h264,hevc,vvc,evc,m4v,av1,obu,vc1,vc1test,\
    dirac,dnxhd,cavsvideo,avs2,avs3,mjpeg,mjpeg_2000,mpjpeg,jpegxl_anim,bmp_pipe,dpx_pipe,exr_pipe,gif_pipe,j2k_pipe,\
    jpeg_pipe,jpegxl_pipe,pam_pipe,pgm_pipe,png_pipe,ppm_pipe,qoi_pipe,tiff_pipe,webp_pipe";
/// What FFmpeg logs, and then exits well, when a file ends before the frames that its header promises.
const CUT_SHORT: [&str; 2] = ["partial file", "ended prematurely"];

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
    let is_there = |folder: std::path::PathBuf, program: &str| folder.join(program).is_file();
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    match ["ffprobe", "ffmpeg"]
        .into_iter()
        .find(|program| !std::env::split_paths(&folders).any(|folder| is_there(folder, program)))
    {
        Some(program) => Err(MediaError::NoFfmpeg(program, std::io::Error::other("it is not on the PATH"))),
        None => Ok(()),
    }
}

fn deadline() -> Result<u32, MediaError> {
    let Ok(text) = std::env::var(DEADLINE_VARIABLE) else { return Ok(DEFAULT_DEADLINE_SECONDS) };
    text.parse().ok().filter(|&seconds| seconds > 0).ok_or(MediaError::Setting(DEADLINE_VARIABLE))
}

/// `read` gets the program's standard output as it is written.
pub fn run<T: Send>(
    program: &'static str,
    arguments: &[OsString],
    read: impl FnOnce(&mut dyn BufRead) -> T + Send,
) -> Result<T, MediaError> {
    let (seconds, (output, input), mut log) = (deadline()?, std::io::pipe()?, tempfile::tempfile()?);
    // Frames are large, and the default pipe would switch threads for each 64 KiB.
    let _ = rustix::pipe::fcntl_setpipe_size(&output, 1 << 20);
    let mut child = Command::new(program)
        .args(["-v", "error"])
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(input)
        .stderr(log.try_clone()?)
        // Out of the terminal's group, so that Ctrl-C isn't mistaken for a broken file.
        .process_group(0)
        .spawn()
        .map_err(|error| MediaError::NoFfmpeg(program, error))?;
    let (status, result) = std::thread::scope(|scope| {
        let reader = scope.spawn(move || read(&mut BufReader::new(output)));
        let status = child.wait_timeout(Duration::from_secs(seconds.into()));
        if !matches!(status, Ok(Some(_))) {
            let _ = (kill_process_group(Pid::from_child(&child), Signal::KILL), child.wait());
        }
        (status, reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let status = status?.ok_or_else(|| MediaError::Unreadable(format!("{program} did not finish in {seconds} s")))?;
    let mut bytes = Vec::new();
    log.rewind()?;
    log.take(1 << 16).read_to_end(&mut bytes)?;
    let said = String::from_utf8_lossy(&bytes).lines().collect::<Vec<_>>().join("; ");
    if !status.success() {
        let said = &said[..said.floor_char_boundary(600)];
        return Err(MediaError::Unreadable(format!("{program} failed ({status}): {said}")));
    }
    match CUT_SHORT.iter().any(|words| said.contains(words)) {
        true => Err(MediaError::Unreadable("it is cut short, and lacks frames that its header promises".into())),
        false => Ok(result),
    }
}
