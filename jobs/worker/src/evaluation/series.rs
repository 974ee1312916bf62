//! The results of a series, in storage: a small document for each, numbered in order.

use reelproof_report::Night;
use reelproof_spec::Result;
use reelproof_store::{Place, SMALL_FILES_AT_ONCE, at_once, digest};
use serde::{Deserialize, Serialize};

use crate::stages::Stage;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub night: Night,
    /// The key of `night.output`, and of what it was made from without the series.
    pub output_key: String,
    pub inputs_key: String,
}

pub fn folder(name: &str) -> String {
    let readable: String = name.chars().take(60).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    format!("series/{readable}-{}", &digest(name)[..8])
}

pub fn place(stage: &Stage, name: &str) -> Place {
    stage.storage.join(&folder(name))
}

pub fn read(series: &Place) -> Result<Vec<Entry>> {
    let folder = series.join("results");
    let entries =
        at_once(SMALL_FILES_AT_ONCE, &folder.list_finished()?, |name| folder.join(name).read_document(VERSION))?;
    Ok(entries.into_iter().flatten().collect())
}

pub fn append(series: &Place, entry: &Entry) -> Result<()> {
    let folder = series.join("results");
    let last = folder.list()?.iter().filter_map(|name| name.strip_suffix(".json")?.parse::<u64>().ok()).max();
    // An evaluation that overlaps this one may take a number first.
    let mut number = last.unwrap_or(0) + 1;
    while !folder.join(&format!("{number:08}.json")).create_document(VERSION, entry)? {
        number += 1;
    }
    Ok(())
}
