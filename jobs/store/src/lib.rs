//! Local, S3 and hub storage behind one type; commits, checkpoints and caches.

mod access;
mod at_once;
mod cache;
mod checkpoints;
mod commit;
mod hub;
mod local;
mod multipart;
mod place;
mod s3;

pub use access::{Access, Secrets};
pub use at_once::at_once;
pub use cache::Cache;
pub use checkpoints::{Checkpoints, Downloaded};
pub use commit::{Commit, Part};
pub use place::{LocalFile, Place, Stamp};

/// A short name for some content.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    blake3::hash(bytes.as_ref()).to_hex()[..32].to_owned()
}

/// The same for the content of some files, end to end.
pub fn digest_files(paths: &[std::path::PathBuf]) -> std::io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    for path in paths {
        hasher.update_reader(std::fs::File::open(path)?)?;
    }
    Ok(hasher.finalize().to_hex()[..32].to_owned())
}

/// Parses a stored document, which carries the version of its format.
pub fn parse_stored<T: serde::de::DeserializeOwned>(
    uri: &str,
    bytes: &[u8],
    version: u32,
) -> reelproof_spec::Result<T> {
    use reelproof_spec::Reason;
    let damaged =
        |error| Reason::StorageDamaged.because(format!("{uri} is damaged ({error}); delete it to redo its work"));
    let document: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
    if document["version"].as_u64().is_some_and(|found| found > version.into()) {
        return Err(Reason::InvalidSpec.because(format!("{uri} was written by a newer reelproof; upgrade this one")));
    }
    serde_json::from_value(document).map_err(damaged)
}
