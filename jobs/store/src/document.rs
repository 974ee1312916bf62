//! JSON documents, each of which carries the version of its format.

use std::io::{BufReader, BufWriter, Read, Write};

use reelproof_spec::{Reason, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Place;

#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

/// `open` is called twice. Nothing is held in memory but what `T` keeps.
fn parse<T: DeserializeOwned, R: Read>(uri: &str, open: impl Fn() -> std::io::Result<R>, version: u32) -> Result<T> {
    let damaged =
        |error| Reason::StorageDamaged.because(format!("{uri} is damaged ({error}); delete it to redo its work"));
    let found: Versioned = serde_json::from_reader(BufReader::new(open()?)).map_err(damaged)?;
    if found.version.is_some_and(|found| found > version) {
        return Err(Reason::InvalidSpec.because(format!("{uri} was written by a newer reelproof; upgrade this one")));
    }
    serde_json::from_reader(BufReader::new(open()?)).map_err(damaged)
}

pub fn parse_stored<T: DeserializeOwned>(uri: &str, bytes: &[u8], version: u32) -> Result<T> {
    parse(uri, || Ok(bytes), version)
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

    pub fn read_large_document<T: DeserializeOwned>(&self, version: u32) -> Result<T> {
        let file = self.fetch(None)?;
        parse(&self.uri(), || std::fs::File::open(file.path()), version)
    }

    /// It must have its own field `version`.
    pub fn write_large_document(&self, document: &impl Serialize) -> Result<()> {
        let mut draft = BufWriter::new(tempfile::NamedTempFile::new()?);
        serde_json::to_writer(&mut draft, document).map_err(std::io::Error::from).and_then(|()| draft.flush())?;
        self.upload(draft.get_ref().path())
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
