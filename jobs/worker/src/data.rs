//! Pins a data entry or a benchmark: its files, and its rows' media.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use reelproof_benchmarks::describe;
use reelproof_curate::{REPORT_FILE, REPORT_VERSION};
use reelproof_data::Row;
use reelproof_feed::{Example, Media, MediaFiles, MediaRoot};
use reelproof_spec::{Benchmark, BenchmarkName, Failure, JobSpec, Reason, Reference, Result, Source};
use reelproof_store::{Access, Place, at_once, digest, parse_stored};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::rows::{Files, Rows};

const LOOKUPS_AT_ONCE: usize = 16;
/// Tried for a path that has no ending, as published data sets name their videos.
const VIDEO_ENDINGS: [&str; 6] = ["", ".mp4", ".mkv", ".webm", ".avi", ".MP4"];

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataPin {
    pub files: Files,
    pub roots: Vec<MediaRoot>,
    /// For each root, where each row's path was found, and the files there.
    media: Vec<BTreeMap<String, (String, MediaFiles)>>,
    /// Questions that were left out for want of a judge.
    pub not_scored: usize,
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

    /// Returns how many rows were left out for want of a judge.
    fn choose(&self, rows: &mut Rows) -> Result<usize> {
        rows.keep_subset(self.benchmark.and_then(|benchmark| benchmark.subset.as_deref()))?;
        let (all, has_judge) = (rows.rows.len(), self.spec.work.eval().is_some_and(|eval| eval.judge.is_some()));
        rows.rows.retain(|(_, row)| has_judge || !describe(self.name()).needs_judge(row));
        if rows.rows.is_empty() {
            return Err(Reason::InvalidSpec
                .because("only a judge can mark its questions; set judge")
                .at(&self.source.uri));
        }
        let not_scored = all - rows.rows.len();
        self.source.limit.into_iter().for_each(|limit| rows.keep_sample(limit as usize, self.spec.common.seed()));
        Ok(not_scored)
    }

    fn roots(&self, access: &Access, Rows { files, folder, rows }: &Rows) -> Result<Vec<MediaRoot>> {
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
            None if rows.iter().all(|(_, row)| row.notes.root.is_none()) || report.stat()?.is_none() => {
                Ok(only(folder))
            }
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

    /// What may stand before a row's path: those of a benchmark's usual folders that are there, and nothing.
    fn prefixes(&self, root: &Place) -> Result<Vec<String>> {
        let folders = describe(self.name()).media_folders;
        let found = at_once(LOOKUPS_AT_ONCE, folders, |folder| {
            Ok((!root.join(folder).list()?.is_empty()).then(|| format!("{folder}/")))
        })?;
        Ok(found.into_iter().flatten().chain([String::new()]).collect())
    }
}

fn root_of(row: &Row, roots: &[MediaRoot]) -> usize {
    row.notes.root.filter(|_| roots.len() > 1).unwrap_or(0)
}

fn find_media(root: &Place, prefixes: &[String], row: &Row, frame_rate: Option<f64>) -> Result<(String, MediaFiles)> {
    let paths = || {
        prefixes
            .iter()
            .flat_map(|prefix| row.media.iter().chain(&row.notes.elsewhere).map(move |path| format!("{prefix}{path}")))
    };
    for ending in VIDEO_ENDINGS {
        for path in paths().filter(|path| ending.is_empty() || std::path::Path::new(path).extension().is_none()) {
            let path = format!("{path}{ending}");
            if let Some(files) = MediaFiles::find(&root.join(&path), frame_rate)? {
                return Ok((path, files));
            }
        }
    }
    let missing = root.join(&paths().next().unwrap_or_default()).uri();
    let remedy = if row.notes.categories.is_empty() {
        "correct the row's path, or set mediaRoot"
    } else {
        "unpack the videos, set mediaRoot, or leave their part out with subset"
    };
    Err(Reason::InputNotFound.because(format!("{missing} does not exist; {remedy}")))
}

impl DataPin {
    pub fn resolve(access: &Access, spec: &JobSpec, index: usize) -> Result<(Self, Vec<Example>)> {
        let entry = Entry::new(spec, index);
        let mut rows = Rows::find(access, &entry.source, entry.name())?;
        let (not_scored, roots) = (entry.choose(&mut rows)?, entry.roots(access, &rows)?);
        let mut pin = Self { files: rows.files, media: vec![BTreeMap::new(); roots.len()], roots, not_scored };

        let (places, mut seen) = (pin.places(access, &entry.source)?, BTreeSet::new());
        let prefixes = places.first().map(|root| entry.prefixes(root)).transpose()?.unwrap_or_default();
        let paths =
            rows.rows.iter().filter_map(|(file, row)| Some((root_of(row, &pin.roots), row.media.as_ref()?, file, row)));
        let paths: Vec<_> = paths.filter(|&(root, path, ..)| seen.insert((root, path))).collect();
        let found = at_once(LOOKUPS_AT_ONCE, &paths, |&(root, _, file, row)| {
            let unlisted =
                || Reason::InvalidData.because(format!("{REPORT_FILE} has no media root {root}; set mediaRoot"));
            let found = places
                .get(root)
                .ok_or_else(unlisted)
                .and_then(|place| find_media(place, &prefixes, row, pin.roots[root].frame_rate));
            found.map_err(|failure| failure.at(format!("{file} {}", row.position)))
        })?;
        for ((root, path, ..), found) in paths.into_iter().zip(found) {
            pin.media[root].insert(path.clone(), found);
        }
        let examples = pin.examples(&places, rows.rows, index)?;
        Ok((pin, examples))
    }

    /// Each row with media gets the index of its root.
    pub fn read(&self, access: &Access, spec: &JobSpec, index: usize) -> Result<Vec<Example>> {
        let entry = Entry::new(spec, index);
        let mut rows = self.files.clone().read(access, &entry.source)?;
        entry.choose(&mut rows)?;
        self.examples(&self.places(access, &entry.source)?, rows.rows, index)
    }

    fn places(&self, access: &Access, source: &Source) -> Result<Vec<Place>> {
        self.roots.iter().map(|root| access.open_for(source, &root.uri)).collect()
    }

    fn examples(&self, places: &[Place], rows: Vec<(Arc<str>, Row)>, entry: usize) -> Result<Vec<Example>> {
        let example = |(file, mut row): (Arc<str>, Row)| {
            let root = root_of(&row, &self.roots);
            let media = |path: &String| {
                let unpinned = || Reason::StorageDamaged.because(format!("{path} is not pinned"));
                let (found, files) = self.media.get(root).and_then(|media| media.get(path)).ok_or_else(unpinned)?;
                Ok::<_, Failure>(Media::new(places[root].join(found), files.clone(), path, row.segment))
            };
            let media = row.media.as_ref().map(media).transpose()?;
            row.notes.root = media.as_ref().map(|_| root);
            Ok(Example { media, entry, file, row })
        };
        rows.into_iter().map(example).collect()
    }

    /// Changes with the files' content or any of their media, but not with a data file's name.
    pub fn id(&self) -> String {
        let used: Vec<_> = self.roots.iter().zip(&self.media).filter(|(_, media)| !media.is_empty()).collect();
        digest(json!([self.files.hash(), used]).to_string())
    }
}
