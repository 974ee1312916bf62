//! Pins a data entry or a benchmark: its files, and its rows' media.

use std::collections::BTreeMap;
use std::sync::Arc;

use reelproof_benchmarks::describe;
use reelproof_curate::{REPORT_FILE, REPORT_VERSION};
use reelproof_data::{Row, is_inline};
use reelproof_feed::{Example, ExampleList, Examples, Media, MediaFiles, MediaRoot};
use reelproof_spec::{Benchmark, BenchmarkName, JobSpec, Problems, Reason, Reference, Result, Source};
use reelproof_store::{Access, Cache, Place, SMALL_FILES_AT_ONCE, at_once, digest_json, parse_stored};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::media_search::MediaSearch;
use crate::media_table::{MediaTable, TableWriter};
use crate::rows::{Files, Rows};

const LOOKUPS_IN_A_BATCH: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataPin {
    pub files: Files,
    pub roots: Vec<MediaRoot>,
    /// For each root.
    media: Arc<Vec<MediaTable>>,
    /// Questions that were left out for want of a judge.
    pub not_scored: usize,
    /// Changes with the files' content or any of their media, but not with a data file's name.
    #[serde(skip)]
    pub id: String,
}

/// The rows of a job's entries.
#[derive(Default)]
pub struct Data {
    pub examples: Examples,
    /// Those that training is measured on.
    pub held_out: Examples,
    pub roots: Vec<MediaRoot>,
}

impl Data {
    pub fn read(access: &Access, spec: &JobSpec, pins: &[DataPin]) -> Result<Self> {
        let mut data = Self::default();
        for (index, pin) in pins.iter().enumerate() {
            let entry = Entry::new(spec, index);
            let mut rows = pin.files.clone().read(access, &entry.source, &mut Problems::none())?;
            let (_, held_out) = entry.choose(&mut rows)?;
            pin.add(access, (&entry.source, index), (rows, held_out), &mut data)?;
        }
        Ok(data)
    }

    pub fn each(&self) -> impl Iterator<Item = Result<Example>> {
        self.examples.each().chain(self.held_out.each())
    }
}

/// One of a job's sources.
struct Entry<'a> {
    spec: &'a JobSpec,
    source: Source,
    benchmark: Option<&'a Benchmark>,
}

impl<'a> Entry<'a> {
    fn new(spec: &'a JobSpec, index: usize) -> Self {
        Self {
            spec,
            source: spec.work.sources().swap_remove(index),
            benchmark: spec.work.eval().map(|eval| &eval.benchmarks[index]),
        }
    }

    fn name(&self) -> BenchmarkName {
        self.benchmark.map_or(BenchmarkName::Custom, |benchmark| benchmark.name)
    }

    /// Returns how many rows were left out for want of a judge, and the rows to validate on.
    fn choose(&self, rows: &mut Rows) -> Result<(usize, Option<Rows>)> {
        let (seed, work) = (self.spec.common.seed(), &self.spec.work);
        let mut held_out = self.source.hold_out.as_ref().map(|split| rows.split_off(split)).transpose()?;
        if let Some(held_out) = held_out.take_if(|_| self.benchmark.is_some()) {
            *rows = held_out;
        }
        let validation = work.training().and_then(|training| training.validation.as_ref());
        for (held_out, validation) in held_out.iter_mut().zip(validation) {
            held_out.keep_sample(validation.limit as usize, seed)?;
        }
        rows.keep_subset(self.benchmark.and_then(|benchmark| benchmark.subset.as_deref()))?;
        let all = rows.count();
        if work.eval().is_some_and(|eval| eval.judge.is_none()) {
            rows.retain(|_, row| Ok(!describe(self.name()).needs_judge(row)))?;
        }
        if rows.count() == 0 && all > 0 {
            return Err(Reason::InvalidSpec
                .because("only a judge can mark its questions; set judge")
                .at(&self.source.uri));
        }
        let not_scored = all - rows.count();
        self.source.limit.map_or(Ok(()), |limit| rows.keep_sample(limit as usize, seed))?;
        Ok((not_scored, held_out.filter(|_| validation.is_some())))
    }

    fn roots(&self, access: &Access, rows @ Rows { files, folder, .. }: &Rows) -> Result<Vec<MediaRoot>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Report {
            media_roots: Vec<MediaRoot>,
        }
        let (source, report) = (&self.source, folder.join(REPORT_FILE));
        let frame_rate = source.frame_rate.or(describe(self.name()).frame_rate);
        let only = |place: &Place| vec![MediaRoot { uri: Reference(place.uri()), frame_rate }];
        match &source.media_root {
            Some(root) => Ok(only(&access.open_for(source, root)?)),
            None if !rows.names_roots || report.stat()?.is_none() => Ok(only(folder)),
            // Others' files must not name this machine's folders, or buckets that our keys open.
            None if !(source.uri.is_path() || access.is_in_storage(&source.uri)) => Err(Reason::InvalidSpec
                .because(format!("{} is a data job's output from other storage; set mediaRoot", files.uri))),
            None => {
                let Report { mut media_roots } = parse_stored(&report.uri(), &report.read(None)?, REPORT_VERSION)?;
                media_roots.iter_mut().for_each(|root| root.frame_rate = frame_rate.or(root.frame_rate));
                Ok(media_roots)
            }
        }
    }
}

fn root_of(row: &Row, roots: &[MediaRoot]) -> usize {
    row.notes.root.filter(|_| roots.len() > 1).unwrap_or(0)
}

/// Those that a row needs below its root.
fn paths_of(row: &Row) -> &[String] {
    match &row.media {
        Some(media) if is_inline(media) => &[],
        _ if row.frame_paths.is_empty() => row.media.as_slice(),
        _ => &row.frame_paths,
    }
}

/// Looks each path up once. `rows` gives the first row that has it.
fn table(
    search: &MediaSearch,
    paths: BTreeMap<Box<str>, u32>,
    rows: &Rows,
    problems: &mut Problems,
) -> Result<MediaTable> {
    let (mut table, mut paths) = (TableWriter::new()?, paths.into_iter());
    while let batch @ [_, ..] = &Vec::from_iter(paths.by_ref().take(LOOKUPS_IN_A_BATCH))[..] {
        let is_strict = problems.stops_at_the_next();
        let results = at_once(SMALL_FILES_AT_ONCE, batch, |(path, first)| {
            let (file, row) = rows.stored(*first)?;
            let paths = Vec::from_iter([&**path].into_iter().chain(row.notes.elsewhere.iter().map(String::as_str)));
            match search.find(&paths).map_err(|failure| failure.at(format!("{file} {}", row.position))) {
                Err(failure) if is_strict || !failure.reason.is_final() => Err(failure),
                found => Ok(found),
            }
        })?;
        for ((path, _), found) in batch.iter().zip(results) {
            problems.note(found)?.map_or(Ok(()), |found| table.add(path.to_string(), &found))?;
        }
    }
    Ok(table.finish()?)
}

impl DataPin {
    /// Adds the entry's rows to `data`, without any that `problems` has taken.
    pub fn resolve(
        access: &Access,
        (spec, index): (&JobSpec, usize),
        data: &mut Data,
        problems: &mut Problems,
    ) -> Result<Self> {
        let entry = Entry::new(spec, index);
        let mut rows = Rows::find(access, &entry.source, entry.name(), problems)?;
        let ((not_scored, mut held_out), roots) = (entry.choose(&mut rows)?, entry.roots(access, &rows)?);
        let mut paths = vec![BTreeMap::new(); roots.len()];
        for (number, stored) in [&rows].into_iter().chain(&held_out).flat_map(Rows::numbered) {
            let (file, row) = stored?;
            let root = root_of(&row, &roots);
            let unlisted =
                || Reason::InvalidData.because(format!("{REPORT_FILE} has no media root {root}; set mediaRoot"));
            for path in paths_of(&row) {
                let paths = paths.get_mut(root).ok_or_else(|| unlisted().at(format!("{file} {}", row.position)))?;
                paths.entry(path.as_str().into()).or_insert(number);
            }
        }
        let (mut media, known) = (Vec::new(), problems.found.len());
        for (root, paths) in roots.iter().zip(paths) {
            let place = access.open_for(&entry.source, &root.uri)?;
            let search = MediaSearch::new(&place, describe(entry.name()).media_folders, root.frame_rate)?;
            media.push(table(&search, paths, &rows, problems)?);
        }
        for rows in [&mut rows].into_iter().chain(&mut held_out).filter(|_| problems.found.len() > known) {
            let is_there = |row: &Row, path: &str| Result::<_>::Ok(media[root_of(row, &roots)].get(path)?.is_some());
            rows.retain(|_, row| paths_of(row).iter().try_fold(true, |all, path| Ok(all && is_there(row, path)?)))?;
        }
        let pin = Self { files: rows.files.clone(), roots, media: media.into(), not_scored, id: String::new() };
        pin.add(access, (&entry.source, index), (rows, held_out), data)?;
        pin.identified()
    }

    pub fn identified(self) -> Result<Self> {
        let used = self.roots.iter().zip(self.media.iter()).filter(|(_, media)| !media.is_empty());
        let used: Vec<_> = used.map(|(root, media)| (json!(root), media)).collect();
        Ok(Self { id: digest_json(&(self.files.hash(), used))?, ..self })
    }

    fn add(
        &self,
        access: &Access,
        (source, entry): (&Source, usize),
        (rows, held_out): (Rows, Option<Rows>),
        data: &mut Data,
    ) -> Result<()> {
        let cache = Cache::of_media()?;
        let open = |root: &MediaRoot| Ok(access.open_for(source, &root.uri)?.cached_in(cache.clone()));
        let (places, first_root) = (self.roots.iter().map(open).collect::<Result<Vec<_>>>()?, data.roots.len());
        let list = |rows| Pinned { rows, pin: self.clone(), places: places.clone(), entry, first_root };
        data.examples.add(list(rows));
        held_out.into_iter().for_each(|rows| data.held_out.add(list(rows)));
        data.roots.extend(self.roots.iter().cloned());
        Ok(())
    }
}

struct Pinned {
    rows: Rows,
    pin: DataPin,
    places: Vec<Place>,
    entry: usize,
    /// Among those of all entries.
    first_root: usize,
}

impl Pinned {
    fn media(&self, row: &Row, name: &str, root: usize) -> Result<Media> {
        let unpinned = |path: &str| Reason::StorageDamaged.because(format!("{path} is not pinned"));
        let find = |path: &str| {
            self.pin.media.get(root).map_or(Ok(None), |media| media.get(path))?.ok_or_else(|| unpinned(path))
        };
        if is_inline(name) {
            let (place, stamp) = Place::inline(name);
            let name = place.uri();
            return Ok(Media::new(place, MediaFiles::One(stamp), &name, row.segment));
        }
        if row.frame_paths.is_empty() {
            return find(name)
                .map(|(found, files)| Media::new(self.places[root].join(&found), files, name, row.segment));
        }
        let frame =
            |path: &String| match find(path)? {
                (found, MediaFiles::One(stamp)) => Ok((found, stamp)),
                _ => Err(Reason::InvalidData
                    .because(format!("{}: the frame {path} is a folder; name an image", row.position))),
            };
        let frames = row.frame_paths.iter().map(frame).collect::<Result<_>>()?;
        Ok(Media::of_frames(self.places[root].clone(), (frames, self.pin.roots[root].frame_rate), name, row.segment))
    }
}

impl ExampleList for Pinned {
    fn count(&self) -> usize {
        self.rows.count()
    }

    /// A row with media gets the index of its root.
    fn get(&self, index: usize) -> Result<Example> {
        let (file, mut row) = self.rows.get(index)?;
        let root = root_of(&row, &self.pin.roots);
        let media = row.media.as_ref().map(|name| self.media(&row, name, root)).transpose()?;
        row.notes.root = media.as_ref().map(|_| self.first_root + root);
        Ok(Example { media, entry: self.entry, file, row })
    }
}
