//! JSON documents, each of which carries the version of its format.

use reelproof_spec::{Reason, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Place;

pub fn parse_stored<T: DeserializeOwned>(uri: &str, bytes: &[u8], version: u32) -> Result<T> {
    let damaged =
        |error| Reason::StorageDamaged.because(format!("{uri} is damaged ({error}); delete it to redo its work"));
    let document: Value = serde_json::from_slice(bytes).map_err(damaged)?;
    if document["version"].as_u64().is_some_and(|found| found > version.into()) {
        return Err(Reason::InvalidSpec.because(format!("{uri} was written by a newer reelproof; upgrade this one")));
    }
    serde_json::from_value(document).map_err(damaged)
}

/// `fields` must be a struct or a map.
fn with_version(version: u32, fields: &impl Serialize) -> String {
    let mut document = json!(fields);
    document["version"] = version.into();
    document.to_string()
}

impl Place {
    /// None if there is no such file.
    pub fn read_document<T: DeserializeOwned>(&self, version: u32) -> Result<Option<T>> {
        match self.read(None) {
            Err(failure) if failure.reason == Reason::InputNotFound => Ok(None),
            bytes => parse_stored(&self.uri(), &bytes?, version).map(Some),
        }
    }

    /// Unless a file is there. Returns whether it wrote.
    pub fn create_document(&self, version: u32, fields: &impl Serialize) -> Result<bool> {
        self.create(with_version(version, fields).as_bytes())
    }

    pub fn replace_document(&self, version: u32, fields: &impl Serialize) -> Result<()> {
        let draft = tempfile::NamedTempFile::new()?;
        std::fs::write(&draft, with_version(version, fields))?;
        self.upload(draft.path())
    }

    /// Without the drafts that a killed writer may have left.
    pub fn list_finished(&self) -> Result<Vec<String>> {
        Ok(self.list()?.into_iter().filter(|name| !name.starts_with('.')).collect())
    }
}
