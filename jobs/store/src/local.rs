//! Files on this machine. Keys are absolute paths.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use reelproof_spec::{Failure, Reason, Result};
use tempfile::NamedTempFile;

use crate::place::{Backend, changed, not_found};
use crate::{Listed, LocalFile, Stamp};

pub struct Local;

pub fn failure(path: &str, error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::NotFound => not_found(path.into()),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Reason::AccessDenied.because(format!("{path}: {error}; check its permissions"))
        }
        ErrorKind::NotADirectory | ErrorKind::AlreadyExists | ErrorKind::InvalidInput | ErrorKind::InvalidFilename => {
            Reason::InvalidSpec.because(format!("{path}: {error}; check the path"))
        }
        _ => Reason::StorageUnavailable.because(format!("{path}: {error}; check the disk's space and health")),
    }
}

/// Turns a missing file into `None`.
fn optional<T>(path: &str, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| failure(path, error)),
    }
}

/// A file beside `path` that can be renamed to it once it is whole.
pub fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)
}

/// Returns once the file and its name are on the disk, or false if the name is taken and may not be replaced.
fn write_whole(path: &str, replace: bool, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<bool> {
    let attempt = |path: &Path| {
        let mut draft = draft_of(path)?;
        write(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        match if replace { draft.persist(path) } else { draft.persist_noclobber(path) } {
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            other => other?,
        };
        File::open(path.parent().unwrap_or(path))?.sync_all().map(|()| true)
    };
    attempt(Path::new(path)).map_err(|error| failure(path, error))
}

impl Backend for Local {
    fn uri(&self, key: &str) -> String {
        key.to_owned()
    }

    fn stat(&self, key: &str) -> Result<Option<Stamp>> {
        let stamp = |file: fs::Metadata| Stamp::new(file.len(), format!("{}.{}", file.mtime(), file.mtime_nsec()));
        match fs::metadata(key) {
            // The path may lead into an archive.
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(None),
            other => Ok(optional(key, other)?.filter(fs::Metadata::is_file).map(stamp)),
        }
    }

    fn list(&self, key: &str) -> Result<Vec<String>> {
        let names =
            |entries: fs::ReadDir| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect();
        match fs::read_dir(key).and_then(names) {
            // As in a bucket, a file has nothing inside it.
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(Vec::new()),
            other => Ok(optional(key, other)?.unwrap_or_default()),
        }
    }

    fn walk(&self, key: &str) -> Result<Vec<Listed>> {
        let describe = |entry: walkdir::Result<walkdir::DirEntry>| {
            let (entry, file) = entry.and_then(|entry| Ok((entry.clone(), entry.metadata()?)))?;
            let path = entry.path().strip_prefix(key).unwrap_or(entry.path()).to_string_lossy().into();
            Ok(Some(Listed { path, size: file.len(), modified: file.modified()? }).filter(|_| file.is_file()))
        };
        // A file may go between being listed and being looked at.
        let found = walkdir::WalkDir::new(key).into_iter().map(|entry| optional(key, describe(entry)));
        found.filter_map(|found| found.map(Option::flatten).transpose()).collect()
    }

    fn fetch(&self, key: &str, expected: Option<&Stamp>) -> Result<LocalFile> {
        match self.stat(key)? {
            None => Err(not_found(key.into())),
            Some(stamp) if expected.is_some_and(|expected| *expected != stamp) => Err(changed(key.into())),
            Some(_) => Ok(LocalFile::Lasting(key.into())),
        }
    }

    fn upload(&self, key: &str, file: &Path) -> Result<()> {
        write_whole(key, true, |out| io::copy(&mut File::open(file)?, out).map(drop)).map(drop)
    }

    fn create(&self, key: &str, bytes: &[u8]) -> Result<bool> {
        write_whole(key, false, |out| out.write_all(bytes))
    }

    fn delete(&self, key: &str) -> Result<()> {
        optional(key, fs::remove_file(key))?;
        // As in a bucket, an emptied folder goes too. One with files left refuses.
        Path::new(key).parent().map(fs::remove_dir);
        Ok(())
    }
}
