//! A file or folder in any store.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use reelproof_spec::{Failure, Reason, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use crate::member::Member;
use crate::{Cache, digest};

/// Tells one state of a file from another without reading it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// An ETag, a modification time or a commit.
    pub version: String,
    /// For a file inside an archive, whose version is the archive's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) member: Option<Box<Member>>,
}

impl Stamp {
    pub fn new(size: u64, version: String) -> Self {
        Self { size, version, member: None }
    }
}

/// A file somewhere below a folder.
#[derive(Clone)]
pub struct Listed {
    pub path: String,
    pub size: u64,
    pub modified: SystemTime,
}

/// A file on this machine. A temporary copy goes when this does.
pub enum LocalFile {
    Lasting(PathBuf),
    Temporary(TempPath),
    /// A cache's entry, by the path of its descriptor, which outlasts the entry.
    Held(PathBuf, File),
}

impl LocalFile {
    /// Gives the file another name without copying it, in the temporary folder.
    pub fn keep_as(self, name: &Path) -> std::io::Result<()> {
        match self {
            Self::Lasting(path) => std::os::unix::fs::symlink(path, name),
            Self::Temporary(path) => path.persist(name).map_err(|failed| failed.error),
            Self::Held(_, mut file) => std::io::copy(&mut file, &mut File::create(name)?).map(drop),
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Lasting(path) | Self::Held(path, _) => path,
            Self::Temporary(path) => path,
        }
    }
}

pub trait Backend: Send + Sync {
    fn uri(&self, key: &str) -> String;
    fn stat(&self, key: &str) -> Result<Option<Stamp>>;
    /// The names of the files and folders directly inside.
    fn list(&self, key: &str) -> Result<Vec<String>>;
    fn fetch(&self, key: &str, expected: Option<&Stamp>) -> Result<LocalFile>;

    /// The defaults of these two suit a store whose fetched files last.
    fn length(&self, key: &str, stamp: &Stamp) -> Result<u64> {
        Ok(self.fetch(key, Some(stamp))?.path().metadata()?.len())
    }

    fn read_range(&self, key: &str, stamp: &Stamp, range: Range<u64>) -> Result<Vec<u8>> {
        let (file, mut bytes) = (self.fetch(key, Some(stamp))?, vec![0; (range.end - range.start) as usize]);
        let read = File::open(file.path()).and_then(|file| file.read_exact_at(&mut bytes, range.start));
        read.map(|()| bytes).map_err(|error| crate::local::failure(&self.uri(key), error))
    }

    fn walk(&self, key: &str) -> Result<Vec<Listed>> {
        Err(read_only(self.uri(key)))
    }

    /// The paths of those below `key` that began before a time.
    fn unfinished_uploads(&self, _key: &str, _before: SystemTime, _abort: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn upload(&self, key: &str, _file: &Path) -> Result<()> {
        Err(read_only(self.uri(key)))
    }

    /// Writes a whole file unless one is there. Returns whether it did.
    fn create(&self, key: &str, _bytes: &[u8]) -> Result<bool> {
        Err(read_only(self.uri(key)))
    }

    fn delete(&self, key: &str) -> Result<()> {
        Err(read_only(self.uri(key)))
    }
}

fn read_only(uri: String) -> Failure {
    Reason::InvalidSpec.because(format!("{uri} can't be written to; use s3:// or a folder"))
}

pub fn not_found(uri: String) -> Failure {
    Reason::InputNotFound
        .because(format!("{uri} does not exist; check the name, and in a pod that its volume is mounted"))
}

pub fn changed(uri: String) -> Failure {
    Reason::InputChanged
        .because(format!("{uri} changed while the job ran; restore it, or run the job anew on the new input"))
}

#[derive(Clone)]
pub struct Place {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) key: String,
    cache: Option<Arc<Cache>>,
}

impl Place {
    pub(crate) fn new(backend: Arc<dyn Backend>, key: &str) -> Self {
        Self { backend, key: key.to_owned(), cache: None }
    }

    pub(crate) fn at(&self, key: String) -> Self {
        Self { backend: self.backend.clone(), key, cache: self.cache.clone() }
    }

    /// What is downloaded or unpacked from here, by its stamp, is kept for the next time.
    pub fn cached_in(self, cache: Cache) -> Self {
        Self { cache: Some(cache.into()), ..self }
    }

    pub fn join(&self, name: &str) -> Self {
        let separator = if self.key.is_empty() || self.key.ends_with('/') { "" } else { "/" };
        self.at(format!("{}{separator}{name}", self.key))
    }

    pub fn parent(&self) -> Self {
        self.at(self.key[..self.key.rfind('/').map_or(0, |slash| slash + 1)].into())
    }

    /// A reference that opens this place again. A hub's names its commit.
    pub fn uri(&self) -> String {
        self.backend.uri(&self.key)
    }

    pub fn stat(&self) -> Result<Option<Stamp>> {
        self.backend.stat(&self.key)
    }

    pub fn stamp(&self) -> Result<Stamp> {
        self.stat()?.ok_or_else(|| not_found(self.uri()))
    }

    pub fn list(&self) -> Result<Vec<String>> {
        let mut names = self.backend.list(&self.key)?;
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Every file at any depth.
    pub fn walk(&self) -> Result<Vec<Listed>> {
        self.backend.walk(&self.key)
    }

    /// A bucket keeps, and bills, the parts of an upload whose writer was killed.
    pub fn unfinished_uploads(&self, before: SystemTime, abort: bool) -> Result<Vec<String>> {
        self.backend.unfinished_uploads(&self.key, before, abort)
    }

    /// Fails as `InputChanged` if the file no longer has the expected stamp.
    pub fn fetch(&self, expected: Option<&Stamp>) -> Result<LocalFile> {
        let entry = self.cache.as_ref().zip(expected);
        let entry =
            entry.map(|(cache, stamp)| (cache, digest(serde_json::json!([self.uri(), stamp]).to_string()), stamp));
        if let Some(file) = entry.as_ref().and_then(|(cache, key, stamp)| cache.hold(key, stamp.size)) {
            return Ok(file);
        }
        let fetched = match expected.and_then(|stamp| Some((stamp, stamp.member.as_ref()?))) {
            Some((stamp, member)) => member.unpack(self, stamp),
            None => self.backend.fetch(&self.key, expected),
        };
        if let (Ok(LocalFile::Temporary(path)), Some((cache, key, _))) = (&fetched, entry) {
            cache.keep(&key, path);
        }
        fetched.map_err(|failure| match (failure.reason, expected) {
            (Reason::InputNotFound, Some(_)) => changed(self.uri()),
            _ => failure,
        })
    }

    pub fn read(&self, expected: Option<&Stamp>) -> Result<Vec<u8>> {
        std::fs::read(self.fetch(expected)?.path()).map_err(|error| crate::local::failure(&self.uri(), error))
    }

    pub fn upload(&self, file: &Path) -> Result<()> {
        self.backend.upload(&self.key, file)
    }

    /// Writes a whole file unless one is there. Returns whether it did.
    pub fn create(&self, bytes: &[u8]) -> Result<bool> {
        self.backend.create(&self.key, bytes)
    }

    pub fn delete(&self) -> Result<()> {
        self.backend.delete(&self.key)
    }
}
