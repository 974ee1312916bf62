//! The replies so far, so that an evaluation goes on where it stopped, on any number of ranks.

use reelproof_benchmarks::Reply;
use reelproof_spec::Result;
use reelproof_store::{Part, Place, SMALL_FILES_AT_ONCE, at_once};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// Each with its question's index.
pub type Replies = Vec<(usize, Reply)>;

#[derive(Serialize, Deserialize)]
struct Page {
    replies: Replies,
}

pub fn record(journal: &Place, replies: &[(usize, Reply)]) -> Result<()> {
    // What was skipped may work at the next attempt.
    let replies: Replies = replies.iter().filter(|(_, reply)| reply.skipped.is_none()).cloned().collect();
    if replies.is_empty() {
        return Ok(());
    }
    journal.join(&Part::new_attempt()).create_document(VERSION, &Page { replies }).map(drop)
}

/// Those with a verdict come last.
pub fn read(journal: &Place) -> Result<Replies> {
    let pages =
        at_once(SMALL_FILES_AT_ONCE, &journal.list_finished()?, |name| journal.join(name).read_document(VERSION))?;
    let mut replies: Replies = pages.into_iter().flatten().flat_map(|Page { replies }| replies).collect();
    replies.sort_by_key(|(_, reply)| reply.verdict.is_some());
    Ok(replies)
}

pub fn remove(journal: &Place) -> Result<()> {
    at_once(SMALL_FILES_AT_ONCE, &journal.list()?, |name| journal.join(name).delete()).map(drop)
}
