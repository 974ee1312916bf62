//! Where each media path of a data entry was found. There may be millions, so they are kept on the disk.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use reelproof_data::{Spool, SpoolWriter};
use reelproof_feed::MediaFiles;
use serde::de::{MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::json;
use serde_json::value::RawValue;

/// The path that was found for a row's, and the files there.
pub type Found = (String, MediaFiles);

/// As JSON, it is an object in the order that its paths were added.
pub struct MediaTable {
    /// Each path, with the JSON of what was found.
    entries: Spool<(String, String)>,
    /// Sorted.
    by_hash: Vec<(u32, u32)>,
}

pub struct TableWriter(SpoolWriter<(String, String)>, Vec<(u32, u32)>);

fn hash(path: &str) -> u32 {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    hasher.finish() as u32
}

impl TableWriter {
    pub fn new() -> io::Result<Self> {
        Ok(Self(SpoolWriter::new()?, Vec::new()))
    }

    pub fn add(&mut self, path: String, found: &Found) -> io::Result<()> {
        self.1.push((hash(&path), self.1.len() as u32));
        // With sorted keys, as jobs' keys have been made from.
        self.0.push(&(path, json!(found).to_string()))
    }

    pub fn finish(mut self) -> io::Result<MediaTable> {
        self.1.sort_unstable();
        Ok(MediaTable { entries: self.0.finish()?, by_hash: self.1 })
    }
}

impl MediaTable {
    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    pub fn get(&self, path: &str) -> io::Result<Option<Found>> {
        let wanted = hash(path);
        let from = &self.by_hash[self.by_hash.partition_point(|&(hash, _)| hash < wanted)..];
        for &(_, index) in from.iter().take_while(|&&(hash, _)| hash == wanted) {
            let (own, found) = self.entries.get(index as usize)?;
            if own == path {
                return Ok(Some(serde_json::from_str(&found)?));
            }
        }
        Ok(None)
    }
}

impl Serialize for MediaTable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for index in 0..self.entries.count() {
            let (path, found) = self.entries.get(index).map_err(ser::Error::custom)?;
            map.serialize_entry(&path, &RawValue::from_string(found).map_err(ser::Error::custom)?)?;
        }
        map.end()
    }
}

impl<'de> Visitor<'de> for TableWriter {
    type Value = MediaTable;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("media by path")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<MediaTable, M::Error> {
        while let Some((path, found)) = map.next_entry()? {
            self.add(path, &found).map_err(de::Error::custom)?;
        }
        self.finish().map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for MediaTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(TableWriter::new().map_err(de::Error::custom)?)
    }
}
