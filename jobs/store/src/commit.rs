//! Stores a folder of files so that it appears whole or not at all, even when two writers race.

use std::collections::BTreeMap;
use std::path::Path;

use reelproof_spec::{Reason, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Place, at_once};

const MANIFEST: &str = "manifest.json";
const VERSION: u32 = 1;
const FILES_AT_ONCE: usize = 3;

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

/// One of the writers of a commit. All have the same attempt, and their files' names differ.
#[derive(Clone)]
pub struct Part {
    pub attempt: String,
    pub index: usize,
    pub count: usize,
}

impl Part {
    pub fn new_attempt() -> String {
        format!("{:016x}", rand::random::<u64>())
    }
}

pub struct Commit {
    place: Place,
    manifest: Manifest,
}

impl Commit {
    pub fn find(place: &Place) -> Result<Option<Self>> {
        Ok(read_manifest(&place.join(MANIFEST))?.map(|manifest| Self { place: place.clone(), manifest }))
    }

    /// The files go first, under a prefix of their own, and then the manifest. Returns the commit that won.
    pub fn write(place: &Place, folder: &Path, details: Value) -> Result<Self> {
        let attempt = Part::new_attempt();
        let files = upload(folder, &place.join(&attempt))?;
        Self::seal(place, Manifest { version: VERSION, attempt, files, details })
    }

    /// As [`Self::write`], for one of several writers. Each lists its files when they are stored, and whoever then
    /// finds every list writes the manifest. The others get None.
    pub fn write_part(place: &Place, folder: &Path, details: Value, part: &Part) -> Result<Option<Self>> {
        let shared = place.join(&part.attempt);
        let mut manifest =
            Manifest { version: VERSION, attempt: part.attempt.clone(), files: upload(folder, &shared)?, details };
        let list = |index: usize| shared.join(&format!("part-{index}.json"));
        if part.count > 1 {
            list(part.index).create(serde_json::json!(manifest).to_string().as_bytes())?;
        }
        for index in (0..part.count).filter(|&index| index != part.index) {
            let Some(other) = read_manifest(&list(index))? else { return Ok(None) };
            manifest.files.extend(other.files);
        }
        Self::seal(place, manifest).map(Some)
    }

    fn seal(place: &Place, manifest: Manifest) -> Result<Self> {
        if place.join(MANIFEST).create(format!("{:#}\n", serde_json::json!(manifest)).as_bytes())? {
            return Ok(Self { place: place.clone(), manifest });
        }
        let vanished = || {
            Reason::StorageUnavailable.because(format!("{} is being changed by another writer; try again", place.uri()))
        };
        let winner = Self::find(place)?.ok_or_else(vanished)?;
        // The manifest that is there may be our own, sent twice.
        if winner.manifest.attempt != manifest.attempt {
            empty(&place.join(&manifest.attempt))?;
        }
        Ok(winner)
    }

    pub fn attempt(&self) -> &str {
        &self.manifest.attempt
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

    /// Puts the wanted files into `folder`, checking each against its hash.
    pub fn download(&self, folder: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let files: Vec<_> = self.manifest.files.iter().filter(|(name, _)| wanted(name)).collect();
        let fetched = at_once(FILES_AT_ONCE, &files, |&(name, entry)| {
            let source = self.folder().join(name);
            let damaged =
                || Reason::StorageDamaged.because(format!("{} is missing or doesn't match its hash", source.uri()));
            let file = source
                .fetch(None)
                .map_err(|failure| if failure.reason == Reason::InputNotFound { damaged() } else { failure })?;
            if name.contains('/') || Entry::of(file.path())? != *entry {
                return Err(damaged());
            }
            Ok(file.keep_as(&folder.join(name))?)
        });
        fetched.map(drop)
    }

    /// Makes the commit cease to exist, so that another can take its place. Its files stay.
    pub fn retract(place: &Place) -> Result<()> {
        place.join(MANIFEST).delete()
    }

    /// Deletes the manifest, if there is one, and then the files of every attempt.
    pub fn remove(place: &Place) -> Result<()> {
        Self::retract(place)?;
        place.list()?.iter().try_for_each(|attempt| empty(&place.join(attempt)))
    }
}

fn read_manifest(file: &Place) -> Result<Option<Manifest>> {
    file.read_document(VERSION)
}

/// Each file is hashed while it is sent.
fn upload(folder: &Path, to: &Place) -> Result<BTreeMap<String, Entry>> {
    let names = folder.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let names = names.collect::<Result<Vec<_>>>()?;
    let tasks: Vec<_> = names.iter().flat_map(|name| [(name, false), (name, true)]).collect();
    let entries = at_once(2 * FILES_AT_ONCE, &tasks, |&(name, is_hashing)| match is_hashing {
        true => Entry::of(&folder.join(name)).map(|entry| Some((name.clone(), entry))),
        false => to.join(name).upload(&folder.join(name)).map(|()| None),
    })?;
    Ok(entries.into_iter().flatten().collect())
}

fn empty(folder: &Place) -> Result<()> {
    folder.list()?.iter().try_for_each(|name| folder.join(name).delete())
}
