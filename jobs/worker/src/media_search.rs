//! Finds a row's media below a root: as a file or a folder, or else in an archive.

use reelproof_feed::MediaFiles;
use reelproof_spec::{Reason, Result};
use reelproof_store::{Archives, Place, SMALL_FILES_AT_ONCE, at_once};

use crate::media_table::Found;

/// Tried for a path that has no ending, as published data sets name their videos.
const VIDEO_ENDINGS: [&str; 6] = ["", ".mp4", ".mkv", ".webm", ".avi", ".MP4"];

pub struct MediaSearch<'a> {
    root: &'a Place,
    archives: Archives,
    /// Where a benchmark's copies keep their media, and whether each is there unpacked. The last is the root itself.
    folders: Vec<(String, bool)>,
    frame_rate: Option<f64>,
}

impl<'a> MediaSearch<'a> {
    pub fn new(root: &'a Place, usual_folders: &[&str], frame_rate: Option<f64>) -> Result<Self> {
        let look = |folder: &&str| Ok((format!("{folder}/"), !root.join(folder).list()?.is_empty()));
        let mut folders = at_once(SMALL_FILES_AT_ONCE, usual_folders, look)?;
        folders.push((String::new(), true));
        Ok(Self { root, archives: Archives::below(root.clone()), folders, frame_rate })
    }

    fn candidates(&self, paths: &[&str], unpacked: bool) -> Vec<String> {
        let folders = self.folders.iter().filter(|(_, is_there)| *is_there || !unpacked);
        let paths: Vec<_> =
            folders.flat_map(|(folder, _)| paths.iter().map(move |path| format!("{folder}{path}"))).collect();
        let with = |ending: &'static str| {
            let open =
                paths.iter().filter(move |path| ending.is_empty() || std::path::Path::new(path).extension().is_none());
            open.map(move |path| format!("{path}{ending}"))
        };
        VIDEO_ENDINGS.into_iter().flat_map(with).collect()
    }

    /// `paths` are the row's own, and any others at which copies keep it.
    pub fn find(&self, paths: &[&str]) -> Result<Found> {
        let unpacked = self.candidates(paths, true);
        for path in &unpacked {
            if let Some(files) = MediaFiles::find(&self.root.join(path), self.frame_rate)? {
                return Ok((path.clone(), files));
            }
        }
        for path in self.candidates(paths, false) {
            if let Some((path, packed)) = self.archives.find(&path)?
                && let Some(files) = MediaFiles::of_packed(packed, self.frame_rate)
            {
                return Ok((path, files));
            }
        }
        let remedy = match self.folders.len() {
            1 => "correct the row's path, or set mediaRoot",
            _ => "download the videos, set mediaRoot, or leave their part out with subset",
        };
        Err(Reason::InputNotFound.because(format!("{} does not exist; {remedy}", self.root.join(&unpacked[0]).uri())))
    }
}
