//! A file or folder in any store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use reelproof_spec::{Failure, Reason, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

/// Tells one state of a file from another without reading it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// An ETag, a modification time or a commit.
    pub version: String,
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
}

impl LocalFile {
    /// Gives the file another name without copying it, in the temporary folder.
    pub fn keep_as(self, name: &Path) -> std::io::Result<()> {
        match self {
            Self::Lasting(path) => std::os::unix::fs::symlink(path, name),
            Self::Temporary(path) => path.persist(name).map_err(|failed| failed.error),
        }
    }
    pub fn path(&self) -> &Path {
        match self {
            Self::Lasting(path) => path,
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
    backend: Arc<dyn Backend>,
    key: String,
}

impl Place {
    pub(crate) fn new(backend: Arc<dyn Backend>, key: &str) -> Self {
        Self { backend, key: key.to_owned() }
    }

    pub fn join(&self, name: &str) -> Self {
        let separator = if self.key.is_empty() || self.key.ends_with('/') { "" } else { "/" };
        Self::new(self.backend.clone(), &format!("{}{separator}{name}", self.key))
    }

    pub fn parent(&self) -> Self {
        Self::new(self.backend.clone(), &self.key[..self.key.rfind('/').map_or(0, |slash| slash + 1)])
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
        self.backend.fetch(&self.key, expected).map_err(|failure| match (failure.reason, expected) {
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
