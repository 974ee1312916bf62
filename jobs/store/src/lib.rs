//! Local, S3 and hub storage behind one type; commits, checkpoints and caches.

mod access;
mod archives;
mod at_once;
mod cache;
mod checkpoints;
mod commit;
mod document;
mod gunzip;
mod holds;
mod hub;
mod inline;
mod local;
mod member;
mod multipart;
mod place;
mod ranges;
mod s3;
mod shelf;

pub use access::{Access, Secrets};
pub use archives::{Archives, Packed};
pub use at_once::{SMALL_FILES_AT_ONCE, at_once};
pub use cache::Cache;
pub use checkpoints::{Checkpoints, Downloaded};
pub use commit::{Commit, Part};
pub use document::parse_stored;
pub use holds::Hold;
pub use place::{Listed, LocalFile, Place, Stamp};
pub use shelf::Shelf;

/// A short name for some content.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    blake3::hash(bytes.as_ref()).to_hex()[..32].to_owned()
}

/// The same for a value's JSON, which may be large.
pub fn digest_json(value: &impl serde::Serialize) -> std::io::Result<String> {
    let mut hasher = std::io::BufWriter::new(blake3::Hasher::new());
    serde_json::to_writer(&mut hasher, value)?;
    Ok(hasher.into_inner()?.finalize().to_hex()[..32].to_owned())
}

/// The same for the content of some files, end to end.
pub fn digest_files(paths: &[std::path::PathBuf]) -> std::io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    for path in paths {
        hasher.update_reader(std::fs::File::open(path)?)?;
    }
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}
