//! Pins a data file and its media, and checks that the job can use every row.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::seq::index::sample;
use reelproof_data::{Position, Row, read_rows};
use reelproof_feed::{Example, Media, MediaFiles, rng};
use reelproof_spec::{PromptStyle, Reason, Reference, Result, Source, Work};
use reelproof_store::{Access, Place, Stamp, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

const LOOKUPS_AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataPin {
    pub uri: Reference,
    stamp: Stamp,
    /// Of the file's content.
    pub hash: String,
    media_root: Reference,
    media: BTreeMap<String, MediaFiles>,
}

fn chosen_rows(file: &Place, bytes: &[u8], source: &Source, seed: u32) -> Result<Vec<Row>> {
    let mut rows = read_rows(&file.uri(), bytes)?;
    if let Some(limit) = source.limit.map(|limit| limit as usize).filter(|&limit| limit < rows.len()) {
        let (kept, mut indices) = (BTreeSet::from_iter(sample(&mut rng(seed, "limit", &[]), rows.len(), limit)), 0..);
        rows.retain(|_| indices.next().is_some_and(|index| kept.contains(&index)));
    }
    Ok(rows)
}

impl DataPin {
    pub fn resolve(access: &Access, source: &Source, seed: u32, entry: usize) -> Result<(Self, Vec<Example>)> {
        let file = access.open_for(source, &source.uri)?;
        let root =
            source.media_root.as_ref().map_or_else(|| Ok(file.parent()), |root| access.open_for(source, root))?;
        let stamp = file.stamp()?;
        let bytes = file.read(Some(&stamp))?;
        let rows = chosen_rows(&file, &bytes, source, seed)?;
        let media = stamp_media(&file, &root, source, &rows)?;
        let pin =
            Self { uri: Reference(file.uri()), stamp, hash: digest(&bytes), media_root: Reference(root.uri()), media };
        let examples = pin.examples(&root, rows, entry)?;
        Ok((pin, examples))
    }

    pub fn read(&self, access: &Access, source: &Source, seed: u32, entry: usize) -> Result<Vec<Example>> {
        let file = access.open_for(source, &self.uri)?;
        let bytes = file.read(Some(&self.stamp))?;
        if digest(&bytes) != self.hash {
            return Err(Reason::StorageDamaged.because(format!("{} doesn't match its hash; check the store", self.uri)));
        }
        self.examples(&access.open_for(source, &self.media_root)?, chosen_rows(&file, &bytes, source, seed)?, entry)
    }

    fn examples(&self, root: &Place, rows: Vec<Row>, entry: usize) -> Result<Vec<Example>> {
        let file: Arc<str> = self.uri.0.as_str().into();
        let media = |path: &String| {
            let files =
                self.media.get(path).ok_or_else(|| Reason::StorageDamaged.because(format!("{path} is not pinned")))?;
            Ok::<_, reelproof_spec::Failure>(Media { place: root.join(path), files: files.clone() })
        };
        let example = |row: Row| {
            Ok(Example { media: row.media.as_ref().map(media).transpose()?, entry, file: file.clone(), row })
        };
        rows.into_iter().map(example).collect()
    }

    /// Changes with the file's content or any of its media, but not with the file's name.
    pub fn id(&self) -> String {
        let root = (!self.media.is_empty()).then_some(&self.media_root);
        digest(json!([self.hash, root, self.media]).to_string())
    }
}

fn stamp_media(file: &Place, root: &Place, source: &Source, rows: &[Row]) -> Result<BTreeMap<String, MediaFiles>> {
    let mut seen = BTreeSet::new();
    let paths: Vec<_> = rows
        .iter()
        .filter_map(|row| Some((row.media.as_ref()?, row.position)))
        .filter(|(path, _)| seen.insert(*path))
        .collect();
    let look_up = |&(path, position): &(&String, Position)| {
        let missing = || {
            Reason::InputNotFound
                .because(format!("{} does not exist; correct the row's path, or set mediaRoot", root.join(path).uri()))
        };
        let stamp = MediaFiles::find(&root.join(path), source.frame_rate).and_then(|stamp| stamp.ok_or_else(missing));
        stamp.map(|stamp| (path.clone(), stamp)).map_err(|failure| failure.at(format!("{} {position}", file.uri())))
    };
    std::thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(LOOKUPS_AT_ONCE).max(1));
        let threads: Vec<_> =
            shares.map(|share| scope.spawn(|| share.iter().map(look_up).collect::<Result<Vec<_>>>())).collect();
        let mut stamps = BTreeMap::new();
        for thread in threads {
            stamps.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(stamps)
    })
}

/// Refuses a row that this job would have to skip or make something up for.
pub fn check(work: &Work, model_sees: bool, example: &Example) -> Result<()> {
    let asks_for_reasoning = matches!(work, Work::Sft(training) if reelproof_train::prompt_style(training, example) == Some(PromptStyle::Cot));
    let problem = match &example.row {
        row if row.media.is_some() && !model_sees => {
            "the row has media, but the model reads only text; use a video-language model"
        }
        row if row.evidence.is_empty() && work.judge().is_some() => {
            "the row has no `evidence`, which the visualEvidence reward needs; add a list of facts, or remove that reward"
        }
        row if row.reasoning.is_none() && asks_for_reasoning => {
            "the row has no `reasoning` or `process`, which the cot prompt teaches; add it, or use the direct prompt"
        }
        _ => return Ok(()),
    };
    Err(Reason::InvalidData.because(problem).at(example.place()))
}
