//! A job's rows with their media. They stay on the disk, and are read by their index.

use std::sync::{Arc, OnceLock};

use reelproof_data::{Message, Row};
use reelproof_model::{ModelError, Said};
use reelproof_spec::{Failure, Result};

use crate::{Media, model_failure};

pub struct Example {
    pub row: Row,
    /// Which data entry or benchmark the row is from.
    pub entry: usize,
    pub file: Arc<str>,
    pub media: Option<Media>,
}

impl Example {
    pub fn place(&self) -> String {
        format!("{} {}", self.file, self.row.position)
    }

    /// With this row's place, unless the trouble is another rank's.
    pub fn failure(&self, error: ModelError) -> Failure {
        if matches!(error, ModelError::Caller(_)) {
            model_failure(error)
        } else {
            model_failure(error).at(self.place())
        }
    }

    pub fn earlier(&self) -> Vec<Said<'_>> {
        self.row
            .earlier()
            .iter()
            .map(|Message { role, content, media }| Said { role, text: content, shows_media: *media })
            .collect()
    }

    /// Equal for rows about one clip.
    pub fn clip(&self) -> Option<String> {
        self.media.as_ref().map(Media::id)
    }
}

/// One data entry's or benchmark's.
pub trait ExampleList: Send + Sync {
    fn count(&self) -> usize;
    fn get(&self, index: usize) -> Result<Example>;
}

#[derive(Default)]
pub struct Examples {
    entries: Vec<Box<dyn ExampleList>>,
    loaded: OnceLock<Result<Vec<Example>>>,
}

impl Examples {
    pub fn add(&mut self, entry: impl ExampleList + 'static) {
        self.entries.push(Box::new(entry));
    }

    /// Of each entry.
    pub fn counts(&self) -> Vec<usize> {
        self.entries.iter().map(|entry| entry.count()).collect()
    }

    pub fn count(&self) -> usize {
        self.entries.iter().map(|entry| entry.count()).sum()
    }

    /// `index` counts through all entries.
    pub fn get(&self, mut index: usize) -> Result<Example> {
        let mut entries = self.entries.iter();
        let entry = entries.find(|entry| index.checked_sub(entry.count()).map(|rest| index = rest).is_none());
        entry.expect("the index is below the count").get(index)
    }

    pub fn each(&self) -> impl Iterator<Item = Result<Example>> + Send {
        (0..self.count()).map(|index| self.get(index))
    }

    /// For evaluations and data jobs, which look across rows.
    pub fn in_memory(&self) -> Result<&[Example]> {
        self.loaded.get_or_init(|| self.each().collect()).as_deref().map_err(Clone::clone)
    }
}
