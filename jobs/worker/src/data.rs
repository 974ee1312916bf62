//! Pins a data file and its media.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rand::seq::index::sample;
use reelproof_curate::{DATA_FILE, REPORT_FILE, REPORT_VERSION};
use reelproof_data::{Row, read_rows};
use reelproof_feed::{Example, Media, MediaFiles, MediaRoot, rng};
use reelproof_spec::{Failure, Reason, Reference, Result, Source};
use reelproof_store::{Access, Place, Stamp, at_once, digest, parse_stored};
use serde::{Deserialize, Serialize};
use serde_json::json;

const LOOKUPS_AT_ONCE: usize = 16;
/// Tried for a path that has no ending, as published data sets name their videos.
const VIDEO_ENDINGS: [&str; 4] = ["", ".mp4", ".mkv", ".webm"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataPin {
    pub uri: Reference,
    stamp: Stamp,
    /// Of the file's content.
    pub hash: String,
    pub roots: Vec<MediaRoot>,
    /// For each root, the ending and the files that each path stands for.
    media: Vec<BTreeMap<String, (String, MediaFiles)>>,
}

/// A limit counts records, and a pair as one, so that rows which belong together stay together.
fn chosen_rows(file: &Place, bytes: &[u8], source: &Source, seed: u32) -> Result<Vec<Row>> {
    let mut rows = read_rows(&file.uri(), bytes)?;
    if let Some(limit) = source.limit {
        let mut known = HashMap::new();
        let mut group = |row: &Row| {
            let next = known.len();
            *known.entry(row.notes.pair.clone().ok_or(row.position.row)).or_insert(next)
        };
        let mut groups = Vec::from_iter(rows.iter().map(&mut group)).into_iter();
        let kept =
            BTreeSet::from_iter(sample(&mut rng(seed, "limit", &[]), known.len(), known.len().min(limit as usize)));
        rows.retain(|_| groups.next().is_some_and(|group| kept.contains(&group)));
    }
    Ok(rows)
}

/// A file, or the one in a data job's output.
pub fn data_file(access: &Access, source: &Source) -> Result<Place> {
    // An entry's own endpoint and Secret are for its media where the file is one of our outputs.
    let place = if access.is_in_storage(&source.uri) {
        access.open(&source.uri)
    } else {
        access.open_for(source, &source.uri)
    }?;
    let inside = place.join(DATA_FILE);
    Ok(if place.stat()?.is_none() && inside.stat()?.is_some() { inside } else { place })
}

fn roots(access: &Access, source: &Source, file: &Place, rows: &[Row]) -> Result<Vec<MediaRoot>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Report {
        media_roots: Vec<MediaRoot>,
    }
    let only = |place: Place| vec![MediaRoot { uri: Reference(place.uri()), frame_rate: source.frame_rate }];
    let report = file.parent().join(REPORT_FILE);
    match &source.media_root {
        Some(root) => Ok(only(access.open_for(source, root)?)),
        None if rows.iter().all(|row| row.notes.root.is_none()) || report.stat()?.is_none() => Ok(only(file.parent())),
        // Others' files must not name this machine's folders, or buckets that our keys open.
        None if !(source.uri.is_path() || access.is_in_storage(&source.uri)) => Err(Reason::InvalidSpec
            .because(format!("{} is a data job's output from other storage; set mediaRoot", file.uri()))),
        None => {
            let Report { mut media_roots } = parse_stored(&report.uri(), &report.read(None)?, REPORT_VERSION)?;
            media_roots.iter_mut().for_each(|root| root.frame_rate = source.frame_rate.or(root.frame_rate));
            Ok(media_roots)
        }
    }
}

fn root_of(row: &Row, roots: &[MediaRoot]) -> usize {
    row.notes.root.filter(|_| roots.len() > 1).unwrap_or(0)
}

fn find_media(root: &Place, path: &str, frame_rate: Option<f64>) -> Result<(String, MediaFiles)> {
    for ending in
        &VIDEO_ENDINGS[..if std::path::Path::new(path).extension().is_some() { 1 } else { VIDEO_ENDINGS.len() }]
    {
        if let Some(files) = MediaFiles::find(&root.join(&format!("{path}{ending}")), frame_rate)? {
            return Ok(((*ending).into(), files));
        }
    }
    Err(Reason::InputNotFound
        .because(format!("{} does not exist; correct the row's path, or set mediaRoot", root.join(path).uri())))
}

impl DataPin {
    pub fn resolve(access: &Access, source: &Source, seed: u32, entry: usize) -> Result<(Self, Vec<Example>)> {
        let file = data_file(access, source)?;
        let stamp = file.stamp()?;
        let bytes = file.read(Some(&stamp))?;
        let rows = chosen_rows(&file, &bytes, source, seed)?;
        let roots = roots(access, source, &file, &rows)?;
        let mut pin = Self {
            uri: Reference(file.uri()),
            stamp,
            hash: digest(&bytes),
            media: vec![BTreeMap::new(); roots.len()],
            roots,
        };

        let (places, mut seen) = (pin.places(access, source)?, BTreeSet::new());
        let paths = rows.iter().filter_map(|row| Some((root_of(row, &pin.roots), row.media.as_ref()?, row.position)));
        let paths: Vec<_> = paths.filter(|&(root, path, _)| seen.insert((root, path))).collect();
        let found = at_once(LOOKUPS_AT_ONCE, &paths, |&(root, path, position)| {
            let unlisted =
                || Reason::InvalidData.because(format!("{REPORT_FILE} has no media root {root}; set mediaRoot"));
            let found = places
                .get(root)
                .ok_or_else(unlisted)
                .and_then(|place| find_media(place, path, pin.roots[root].frame_rate));
            found.map_err(|failure| failure.at(format!("{} {position}", file.uri())))
        })?;
        for ((root, path, _), found) in paths.into_iter().zip(found) {
            pin.media[root].insert(path.clone(), found);
        }
        let examples = pin.examples(&places, rows, entry)?;
        Ok((pin, examples))
    }

    /// Each row with media gets the index of its root.
    pub fn read(&self, access: &Access, source: &Source, seed: u32, entry: usize) -> Result<Vec<Example>> {
        let file = data_file(access, &Source { uri: self.uri.clone(), ..source.clone() })?;
        let bytes = file.read(Some(&self.stamp))?;
        if digest(&bytes) != self.hash {
            return Err(Reason::StorageDamaged.because(format!("{} doesn't match its hash; check the store", self.uri)));
        }
        self.examples(&self.places(access, source)?, chosen_rows(&file, &bytes, source, seed)?, entry)
    }

    fn places(&self, access: &Access, source: &Source) -> Result<Vec<Place>> {
        self.roots.iter().map(|root| access.open_for(source, &root.uri)).collect()
    }

    fn examples(&self, places: &[Place], rows: Vec<Row>, entry: usize) -> Result<Vec<Example>> {
        let file: Arc<str> = self.uri.0.as_str().into();
        let example = |mut row: Row| {
            let root = root_of(&row, &self.roots);
            let media = |path: &String| {
                let unpinned = || Reason::StorageDamaged.because(format!("{path} is not pinned"));
                let (ending, files) = self.media.get(root).and_then(|media| media.get(path)).ok_or_else(unpinned)?;
                Ok::<_, Failure>(Media::new(
                    places[root].join(&format!("{path}{ending}")),
                    files.clone(),
                    path,
                    row.segment,
                ))
            };
            let media = row.media.as_ref().map(media).transpose()?;
            row.notes.root = media.as_ref().map(|_| root);
            Ok(Example { media, entry, file: file.clone(), row })
        };
        rows.into_iter().map(example).collect()
    }

    /// Changes with the file's content or any of its media, but not with the file's name.
    pub fn id(&self) -> String {
        let used: Vec<_> = self.roots.iter().zip(&self.media).filter(|(_, media)| !media.is_empty()).collect();
        digest(json!([self.hash, used]).to_string())
    }
}
