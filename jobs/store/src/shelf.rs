//! A cache's entries in storage, where they outlast a pod. Each is named KEY.BYTES, so one listing tells all.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use reelproof_spec::Result;

use crate::{Place, at_once};

const DELETIONS_AT_ONCE: usize = 16;

pub struct Shelf {
    place: Place,
    sizes: Mutex<HashMap<String, u64>>,
    /// How much more this process may add.
    room: Mutex<u64>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shelf {
    /// Removes what isn't `wanted`. The room that is left of `most_bytes` is shared among `writers`.
    pub fn open(place: Place, wanted: &HashSet<String>, most_bytes: u64, writers: usize) -> Result<Self> {
        let (mut sizes, mut room, mut stale) = (HashMap::new(), most_bytes, Vec::new());
        for name in place.list_finished()? {
            match name.split_once('.').and_then(|(key, size)| Some((key, size.parse::<u64>().ok()?))) {
                Some((key, size)) if wanted.contains(key) && size <= room => {
                    room -= size;
                    sizes.insert(key.to_owned(), size);
                }
                _ => stale.push(name),
            }
        }
        at_once(DELETIONS_AT_ONCE, &stale, |name| place.join(name).delete())?;
        Ok(Self { place, sizes: sizes.into(), room: (room / writers as u64).into() })
    }

    pub(crate) fn get(&self, key: &str) -> Option<Vec<u8>> {
        let size = *locked(&self.sizes).get(key)?;
        self.place.join(&format!("{key}.{size}")).read(None).ok()
    }

    /// Does nothing if the entry is there, or there is no room.
    pub(crate) fn put(&self, key: &str, file: &Path) -> Result<()> {
        let (size, mut room) = (file.metadata()?.len(), locked(&self.room));
        if size > *room || locked(&self.sizes).insert(key.into(), size).is_some() {
            return Ok(());
        }
        *room -= size;
        drop(room);
        self.place.join(&format!("{key}.{size}")).upload(file)
    }
}
