//! What a data job has done so far: each finished block of items, and each answer in an unfinished one.

use std::collections::BTreeMap;

use reelproof_consult::Answer;
use reelproof_spec::Result;
use reelproof_store::{Place, SMALL_FILES_AT_ONCE, at_once};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::desk::Answers;

const VERSION: u32 = 1;

/// In items, except for `rows`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub read: usize,
    pub kept: usize,
    pub dropped: BTreeMap<String, usize>,
    pub rows: usize,
    pub model_labelled_rows: usize,
    /// Why the first unusable item is so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_unusable: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Block {
    pub counts: Counts,
    /// JSON Lines.
    pub rows: String,
}

#[derive(Deserialize)]
struct Stored<T> {
    value: T,
}

pub struct Journal(pub Place);

fn write(file: &Place, value: impl Serialize) -> Result<()> {
    file.create_document(VERSION, &json!({"value": value})).map(drop)
}

fn read<T: DeserializeOwned>(file: &Place) -> Result<Option<T>> {
    Ok(file.read_document(VERSION)?.map(|Stored { value }| value))
}

impl Journal {
    fn folder(&self, block: usize) -> Place {
        self.0.join(&format!("{block:08}"))
    }

    fn file(&self, block: usize) -> Place {
        self.0.join(&format!("{block:08}.json"))
    }

    pub fn block(&self, block: usize) -> Result<Option<Block>> {
        read(&self.file(block))
    }

    /// Its answers are then no longer needed.
    pub fn finish(&self, index: usize, block: &Block) -> Result<()> {
        write(&self.file(index), block)?;
        at_once(SMALL_FILES_AT_ONCE, &self.folder(index).list_finished()?, |key| self.folder(index).join(key).delete())
            .map(drop)
    }

    pub fn answers(&self, block: usize) -> Result<Answers> {
        let keys = self.folder(block).list_finished()?;
        let answers = at_once(SMALL_FILES_AT_ONCE, &keys, |key| read(&self.folder(block).join(key)))?;
        Ok(keys.into_iter().zip(answers).filter_map(|(key, answer)| Some((key, Ok(answer?)))).collect())
    }

    pub fn record(&self, block: usize, key: &str, answer: &Answer) -> Result<()> {
        write(&self.folder(block).join(key), answer)
    }
}
