//! Reads the rows of a data entry or a benchmark from its files, and chooses among them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rand::seq::index::sample;
use reelproof_benchmarks::{Located, choose_subset, describe};
use reelproof_curate::DATA_FILE;
use reelproof_data::{Row, read_rows};
use reelproof_feed::rng;
use reelproof_spec::{BenchmarkName, Reason, Reference, Result, Source};
use reelproof_store::{Access, Place, Stamp, digest};
use serde::{Deserialize, Serialize};

/// The exact files that rows were read from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Files {
    /// A data file, or a published benchmark's folder.
    pub uri: Reference,
    pub located: Option<(BenchmarkName, Located)>,
    /// Each one's stamp and hash, by its path in the folder.
    stamps: BTreeMap<String, (Stamp, String)>,
}

pub struct Rows {
    pub files: Files,
    /// What media paths are relative to by default.
    pub folder: Place,
    /// Each with what messages call its file.
    pub rows: Vec<(Arc<str>, Row)>,
}

fn open(access: &Access, source: &Source, uri: &Reference) -> Result<Place> {
    // An entry's own endpoint and Secret are for its media where the file is one of our outputs.
    if access.is_in_storage(uri) { access.open(uri) } else { access.open_for(source, uri) }
}

/// A file, or the one in a data job's output.
fn data_file(access: &Access, source: &Source) -> Result<Place> {
    let place = open(access, source, &source.uri)?;
    let inside = place.join(DATA_FILE);
    Ok(if place.stat()?.is_none() && inside.stat()?.is_some() { inside } else { place })
}

impl Files {
    /// Changes with their content, but not with where they are.
    pub fn hash(&self) -> String {
        digest(serde_json::json!(Vec::from_iter(self.stamps.iter().map(|(path, (_, hash))| (path, hash)))).to_string())
    }

    /// Any file that has been read before must be as it was.
    pub fn read(mut self, access: &Access, source: &Source) -> Result<Rows> {
        let place = open(access, source, &self.uri)?;
        let mut read = |path: &str| {
            let (file, known) = (if path.is_empty() { place.clone() } else { place.join(path) }, self.stamps.get(path));
            let stamp = known.map_or_else(|| file.stamp(), |(stamp, _)| Ok(stamp.clone()))?;
            let bytes = file.read(Some(&stamp))?;
            let hash = digest(&bytes);
            if known.is_some_and(|(_, known)| *known != hash) {
                return Err(
                    Reason::StorageDamaged.because(format!("{} doesn't match its hash; check the store", file.uri()))
                );
            }
            self.stamps.insert(path.into(), (stamp, hash));
            Ok((file.uri(), bytes))
        };
        let (folder, by_file) = match &self.located {
            None => (place.parent(), vec![read("").and_then(|(name, bytes)| Ok((read_rows(&name, &bytes)?, name)))?]),
            Some((name, located)) => {
                let rows = describe(*name).read(located, &mut read)?.into_iter();
                let rows = rows.map(|entries| entries.into_iter().map(|entry| entry.row).collect());
                (place.clone(), rows.zip(located.files.iter().map(|file| place.join(&file.path).uri())).collect())
            }
        };
        let named = |(rows, name): (Vec<Row>, String)| std::iter::repeat(Arc::from(name)).zip(rows);
        Ok(Rows { files: self, folder, rows: by_file.into_iter().flat_map(named).collect() })
    }
}

impl Rows {
    pub fn find(access: &Access, source: &Source, name: BenchmarkName) -> Result<Self> {
        let (place, located) = match name {
            BenchmarkName::Custom => (data_file(access, source)?, None),
            _ => {
                let place = open(access, source, &source.uri)?;
                let file = place.stat()?.and_then(|_| place.uri().rsplit('/').next().map(str::to_owned));
                let folder = if file.is_some() { place.parent() } else { place.clone() };
                let list = &|path: &str| {
                    if path.is_empty() { folder.list() } else { folder.join(path.trim_end_matches('/')).list() }
                };
                let located =
                    file.map_or_else(|| describe(name).locate(list), |file| describe(name).locate_file(&file, list));
                let located = located.map_err(|failure| failure.at(place.uri()))?;
                (folder, Some((name, located)))
            }
        };
        Files { uri: Reference(place.uri()), located, stamps: BTreeMap::new() }.read(access, source)
    }

    pub fn keep_subset(&mut self, subset: Option<&str>) -> Result<()> {
        subset
            .map_or(Ok(()), |subset| choose_subset(&mut self.rows, |(_, row)| row, subset))
            .map_err(|failure| failure.at(&self.files.uri))
    }

    /// A limit counts records, and a pair as one, so that rows which belong together stay together.
    pub fn keep_sample(&mut self, limit: usize, seed: u32) {
        let mut known = HashMap::new();
        let mut group = |(file, row): &(Arc<str>, Row)| {
            let next = known.len();
            *known.entry(row.notes.pair.clone().ok_or((file.clone(), row.position.row))).or_insert(next)
        };
        let mut groups = Vec::from_iter(self.rows.iter().map(&mut group)).into_iter();
        let kept = BTreeSet::from_iter(sample(&mut rng(seed, "limit", &[]), known.len(), known.len().min(limit)));
        self.rows.retain(|_| groups.next().is_some_and(|group| kept.contains(&group)));
    }
}
