//! A bounded cache on the local disk. Losing it, or failing to write it, costs only time.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use reelproof_spec::{Reason, Result, excerpt};

use crate::access::{user_cache, variable};
use crate::{LocalFile, Shelf};

const DEFAULT_BYTES: u64 = 4 << 30;
const MEDIA_SIZE_VARIABLE: &str = "REELPROOF_MEDIA_CACHE_MIB";

#[derive(Clone)]
pub struct Cache {
    folder: PathBuf,
    most_bytes: u64,
    /// How much more may be written before the folder is measured again.
    room: Arc<Mutex<u64>>,
    shelf: Option<Arc<Shelf>>,
}

/// An entry without the hash at its end, if that matches.
fn checked(mut bytes: Vec<u8>) -> Option<Vec<u8>> {
    let hash = bytes.split_off(bytes.len().checked_sub(blake3::OUT_LEN)?);
    (blake3::hash(&bytes) == hash[..]).then_some(bytes)
}

fn root() -> PathBuf {
    variable("REELPROOF_CACHE").map_or_else(|| user_cache().join("reelproof"), PathBuf::from)
}

impl Cache {
    pub fn new(folder: PathBuf, most_bytes: u64) -> Self {
        Self { folder, most_bytes, room: Arc::default(), shelf: None }
    }

    /// The same cache, which also reads from and adds to a shelf.
    pub fn with_shelf(&self, shelf: Shelf) -> Self {
        Self { shelf: Some(shelf.into()), ..self.clone() }
    }

    /// In `REELPROOF_CACHE`, or else in the user's cache folder.
    pub fn of_user() -> Self {
        Self::new(root().join("features"), DEFAULT_BYTES)
    }

    /// Beside that, for media that had to be downloaded or unpacked.
    pub fn of_media() -> Result<Self> {
        let bytes = |text: String| {
            let problem = format!("{MEDIA_SIZE_VARIABLE} is {}; set it to a whole number", excerpt(&text));
            text.parse::<u32>().map(|mib| u64::from(mib) << 20).map_err(|_| Reason::InvalidSpec.because(problem))
        };
        Ok(Self::new(root().join("media"), variable(MEDIA_SIZE_VARIABLE).map_or(Ok(DEFAULT_BYTES), bytes)?))
    }

    /// An entry that [`Self::keep`] made, if it is whole.
    pub(crate) fn hold(&self, key: &str, size: u64) -> Option<LocalFile> {
        let file = File::open(self.folder.join(key)).ok()?;
        let _ = file.set_modified(SystemTime::now());
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        (fs::metadata(&path).ok()?.len() == size).then(|| LocalFile::Held(path.into(), file))
    }

    pub(crate) fn keep(&self, key: &str, file: &Path) {
        let (path, size) = (self.folder.join(key), file.metadata().map_or(u64::MAX, |file| file.len()));
        let copy = |_| {
            let draft = crate::local::draft_of(&path)?;
            fs::copy(file, &draft).and_then(|_| draft.persist(&path).map(drop).map_err(io::Error::from))
        };
        if size <= self.most_bytes / 2
            && let Err(error) = fs::hard_link(file, &path).or_else(copy).and_then(|()| self.count(size))
        {
            tracing::debug!("cannot write to the cache in {}: {error}", self.folder.display());
        }
    }

    /// Brings the entry from the shelf if it is only there.
    pub fn has(&self, key: &str) -> bool {
        let from_shelf = || checked(self.shelf.as_ref()?.get(key)?);
        self.folder.join(key).is_file() || from_shelf().is_some_and(|bytes| self.write(key, &bytes).is_ok())
    }

    pub fn get(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.folder.join(key);
        let bytes = checked(fs::read(&path).ok()?)?;
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        self.shelve(key);
        Some(bytes)
    }

    pub fn put(&self, key: &str, bytes: &[u8]) {
        match self.write(key, bytes) {
            Ok(()) => self.shelve(key),
            Err(error) => tracing::debug!("cannot write to the cache in {}: {error}", self.folder.display()),
        }
    }

    fn shelve(&self, key: &str) {
        if let Some(Err(failure)) = self.shelf.as_ref().map(|shelf| shelf.put(key, &self.folder.join(key))) {
            tracing::debug!("cannot keep a cache entry in storage: {failure}");
        }
    }

    fn write(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.folder.join(key);
        let mut draft = crate::local::draft_of(&path)?;
        draft.write_all(bytes)?;
        draft.write_all(blake3::hash(bytes).as_bytes())?;
        draft.persist(path)?;
        self.count((bytes.len() + blake3::OUT_LEN) as u64)
    }

    fn count(&self, added: u64) -> io::Result<()> {
        let mut room = self.room.lock().unwrap_or_else(PoisonError::into_inner);
        *room = room.checked_sub(added).map_or_else(|| self.trim(), Ok)?;
        Ok(())
    }

    /// Drops the least recently used entries until a tenth is free. Returns the room left.
    fn trim(&self) -> io::Result<u64> {
        let describe = |entry: fs::DirEntry| {
            entry.metadata().and_then(|file| Ok((file.modified()?, file.len(), entry.path()))).ok()
        };
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        entries.sort();
        let mut used: u64 = entries.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in entries {
            if used <= self.most_bytes / 10 * 9 {
                break;
            }
            fs::remove_file(path)?;
            used -= size;
        }
        Ok(self.most_bytes - used)
    }
}
