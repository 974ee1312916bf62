//! Reads the rows of a data entry or a benchmark from its files, and chooses among them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rand::seq::index::sample;
use reelproof_benchmarks::{Located, choose_subset, describe};
use reelproof_curate::DATA_FILE;
use reelproof_data::{Reader, Row, Spool, SpoolWriter, hold_out_rank};
use reelproof_feed::rng;
use reelproof_spec::{BenchmarkName, HoldOut, Problems, Reason, Reference, Result, Source};
use reelproof_store::{Access, LocalFile, Place, Stamp, digest, digest_files};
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

/// The rows are kept on the disk. Memory holds only their places there.
#[derive(Clone)]
pub struct Rows {
    pub files: Files,
    /// What media paths are relative to by default.
    pub folder: Place,
    /// Whether any row names one of a data job's media roots.
    pub names_roots: bool,
    /// What messages call each file.
    names: Vec<Arc<str>>,
    /// Each row, with its file's index.
    stored: Arc<Spool<(usize, Row)>>,
    chosen: Vec<u32>,
}

/// With what messages call its file.
type Named = (Arc<str>, Row);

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

    /// A file that has been read before must be as it was.
    fn fetch(&mut self, folder: &Place, path: &str) -> Result<(String, LocalFile)> {
        let (place, known) = (if path.is_empty() { folder.clone() } else { folder.join(path) }, self.stamps.get(path));
        let stamp = known.map_or_else(|| place.stamp(), |(stamp, _)| Ok(stamp.clone()))?;
        let (name, file) = (place.uri(), place.fetch(Some(&stamp))?);
        let unreadable = |error| Reason::AccessDenied.because(format!("{name}: {error}; check its permissions"));
        let hash = digest_files(&[file.path().into()]).map_err(unreadable)?;
        if known.is_some_and(|(_, known)| *known != hash) {
            return Err(Reason::StorageDamaged.because(format!("{name} doesn't match its hash; check the store")));
        }
        self.stamps.insert(path.into(), (stamp, hash));
        Ok((name, file))
    }

    pub fn read(mut self, access: &Access, source: &Source, problems: &mut Problems) -> Result<Rows> {
        let (place, mut spool, mut names_roots) = (open(access, source, &self.uri)?, SpoolWriter::new()?, false);
        let mut keep = |file: usize, row: Row| {
            names_roots |= row.notes.root.is_some();
            Ok(spool.push(&(file, row))?)
        };
        let (folder, names) = match self.located.clone() {
            None => {
                let root =
                    source.media_root.as_ref().map_or(Ok(place.parent()), |root| access.open_for(source, root))?;
                let ((name, file), root) = (self.fetch(&place, "")?, root.uri());
                let reader = Reader { name: &name, source, root: Some(&root) };
                reader.read_file(std::fs::File::open(file.path())?, problems, &mut |row| keep(0, row))?;
                (place.parent(), vec![name.into()])
            }
            Some((name, located)) => {
                let mut read = |path: &str| {
                    self.fetch(&place, path).and_then(|(name, file)| Ok((name, std::fs::read(file.path())?)))
                };
                for (file, entries) in describe(name).read(&located, &mut read)?.into_iter().enumerate() {
                    entries.into_iter().try_for_each(|entry| keep(file, entry.row))?;
                }
                (place.clone(), located.files.iter().map(|file| place.join(&file.path).uri().into()).collect())
            }
        };
        let stored = Arc::new(spool.finish()?);
        Ok(Rows { files: self, folder, names_roots, names, chosen: (0..stored.count() as u32).collect(), stored })
    }
}

impl Rows {
    pub fn find(access: &Access, source: &Source, name: BenchmarkName, problems: &mut Problems) -> Result<Self> {
        let by_column = source.hold_out.as_ref().and_then(HoldOut::column).is_some();
        if name != BenchmarkName::Custom && (by_column || source.columns.is_some() || source.delimiter.is_some()) {
            let settings = "columns, delimiter and a holdOut by column";
            return Err(
                Reason::InvalidSpec.because(format!("{name} has a reader of its own; {settings} need name: custom"))
            );
        }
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
        Files { uri: Reference(place.uri()), located, stamps: BTreeMap::new() }.read(access, source, problems)
    }

    pub fn count(&self) -> usize {
        self.chosen.len()
    }

    /// By its number among all that were read.
    pub fn stored(&self, number: u32) -> Result<Named> {
        let (file, row) = self.stored.get(number as usize)?;
        Ok((self.names[file].clone(), row))
    }

    pub fn get(&self, index: usize) -> Result<Named> {
        self.stored(self.chosen[index])
    }

    pub fn numbered(&self) -> impl Iterator<Item = (u32, Result<Named>)> {
        self.chosen.iter().map(|&number| (number, self.stored(number)))
    }

    pub fn each(&self) -> impl Iterator<Item = Result<Row>> {
        self.numbered().map(|(_, stored)| stored.map(|(_, row)| row))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u32, &Row) -> Result<bool>) -> Result<()> {
        let kept = |(number, stored): (u32, Result<Named>)| Ok(keep(number, &stored?.1)?.then_some(number));
        self.chosen = self.numbered().map(kept).filter_map(Result::transpose).collect::<Result<_>>()?;
        Ok(())
    }

    /// Takes the held-out rows away.
    pub fn split_off(&mut self, split: &HoldOut) -> Result<Self> {
        let (all, mut held_out, mut lowest, mut highest) = (self.count(), Vec::new(), 1.0_f64, 0.0_f64);
        self.retain(|number, row| {
            let rank = hold_out_rank(row);
            (lowest, highest) = (lowest.min(rank), highest.max(rank));
            held_out.extend((rank < split.share).then_some(number));
            Ok(rank >= split.share)
        })?;
        if all > 0 && [0, all].contains(&held_out.len()) {
            let remedy = match lowest < highest {
                true => format!("set share between {:.3} and {:.3}", lowest + 0.0005, highest - 0.0005),
                false => "they all have the same, so hold out by a column such as id".into(),
            };
            let (count, by) = (held_out.len(), split.column().unwrap_or("video"));
            let problem = format!("holdOut by {by} takes {count} of its {all} rows; {remedy}");
            return Err(Reason::InvalidSpec.because(problem).at(&self.files.uri));
        }
        Ok(Self { chosen: held_out, ..self.clone() })
    }

    pub fn keep_subset(&mut self, subset: Option<&str>) -> Result<()> {
        let Some(subset) = subset else { return Ok(()) };
        let mut rows = self.numbered().map(|(number, stored)| Ok((number, stored?.1))).collect::<Result<Vec<_>>>()?;
        choose_subset(&mut rows, |(_, row)| row, subset).map_err(|failure| failure.at(&self.files.uri))?;
        self.chosen = rows.into_iter().map(|(number, _)| number).collect();
        Ok(())
    }

    /// A limit counts records, and a pair as one, so that rows which belong together stay together.
    pub fn keep_sample(&mut self, limit: usize, seed: u32) -> Result<()> {
        let (mut pairs, mut latest, mut count, mut groups) = (HashMap::new(), None, 0, Vec::new());
        for (_, stored) in self.numbered() {
            let (file, row) = stored?;
            let record = (file, row.position.row);
            let group = match row.notes.pair {
                Some(pair) => *pairs.entry(pair).or_insert(count),
                None => {
                    latest.take_if(|(other, _)| *other != record);
                    latest.get_or_insert((record, count)).1
                }
            };
            count = count.max(group + 1);
            groups.push(group);
        }
        let (kept, mut groups) =
            (BTreeSet::from_iter(sample(&mut rng(seed, "limit", &[]), count, count.min(limit))), groups.iter());
        self.chosen.retain(|_| groups.next().is_some_and(|group| kept.contains(group)));
        Ok(())
    }
}
