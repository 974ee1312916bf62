//! Stores a folder of files so that it appears whole or not at all, even when two writers race.

use std::collections::BTreeMap;
use std::path::Path;

use reelproof_spec::{Reason, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Place, parse_stored};

const MANIFEST: &str = "manifest.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// The folder beside the manifest that holds the files.
    attempt: String,
    files: BTreeMap<String, Entry>,
    details: Value,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Entry {
    size: u64,
    blake3: String,
}

impl Entry {
    fn of(path: &Path) -> Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(std::fs::File::open(path)?)?;
        Ok(Self { size: hasher.count(), blake3: hasher.finalize().to_hex().to_string() })
    }
}

pub struct Commit {
    place: Place,
    manifest: Manifest,
}

impl Commit {
    pub fn find(place: &Place) -> Result<Option<Self>> {
        let file = place.join(MANIFEST);
        let bytes = match file.read(None) {
            Err(failure) if failure.reason == Reason::InputNotFound => return Ok(None),
            other => other?,
        };
        Ok(Some(Self { place: place.clone(), manifest: parse_stored(&file.uri(), &bytes, VERSION)? }))
    }

    /// The files go first, under a prefix of their own, and then the manifest. Returns the commit that won.
    pub fn write(place: &Place, folder: &Path, details: Value) -> Result<Self> {
        let attempt = format!("{:016x}", rand::random::<u64>());
        let mut own = Self {
            place: place.clone(),
            manifest: Manifest { version: VERSION, attempt, files: BTreeMap::new(), details },
        };
        for entry in std::fs::read_dir(folder)? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
            own.folder().join(&name).upload(&path)?;
            own.manifest.files.insert(name, Entry::of(&path)?);
        }
        if place.join(MANIFEST).create(format!("{:#}\n", serde_json::json!(own.manifest)).as_bytes())? {
            return Ok(own);
        }
        let vanished = || {
            Reason::StorageUnavailable.because(format!("{} is being changed by another writer; try again", place.uri()))
        };
        let winner = Self::find(place)?.ok_or_else(vanished)?;
        // The manifest that is there may be our own, sent twice.
        if winner.manifest.attempt != own.manifest.attempt {
            own.delete_files()?;
        }
        Ok(winner)
    }

    pub fn folder(&self) -> Place {
        self.place.join(&self.manifest.attempt)
    }

    pub fn details(&self) -> &Value {
        &self.manifest.details
    }

    /// Whether every file is still there, at its size.
    pub fn is_complete(&self) -> Result<bool> {
        for (name, entry) in &self.manifest.files {
            if self.folder().join(name).stat()?.is_none_or(|stamp| stamp.size != entry.size) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Copies the files into `folder`, checking each against its hash.
    pub fn download(&self, folder: &Path) -> Result<()> {
        for (name, entry) in &self.manifest.files {
            let source = self.folder().join(name);
            let damaged =
                || Reason::StorageDamaged.because(format!("{} is missing or doesn't match its hash", source.uri()));
            let file = source
                .fetch(None)
                .map_err(|failure| if failure.reason == Reason::InputNotFound { damaged() } else { failure })?;
            if name.contains('/') || Entry::of(file.path())? != *entry {
                return Err(damaged());
            }
            std::fs::copy(file.path(), folder.join(name))?;
        }
        Ok(())
    }

    /// Makes the commit cease to exist, so that another can take its place. Its files stay.
    pub fn retract(place: &Place) -> Result<()> {
        place.join(MANIFEST).delete()
    }

    pub fn delete(self) -> Result<()> {
        Self::retract(&self.place)?;
        self.delete_files()
    }

    fn delete_files(&self) -> Result<()> {
        self.manifest.files.keys().try_for_each(|name| self.folder().join(name).delete())
    }
}
