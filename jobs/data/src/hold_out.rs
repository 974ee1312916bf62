//! Which side of a split a row is on. Only the row's own value decides, so every phase and every file agree.

use crate::Row;

/// A video is known by its name without folders and ending, in which data sets differ.
fn video_of(row: &Row) -> &str {
    let name = row
        .media
        .as_deref()
        .map(|path| if crate::is_inline(path) { path } else { path.rsplit('/').next().unwrap_or(path) });
    let is_ending =
        |ending: &str| (2..=4).contains(&ending.len()) && ending.starts_with(|c: char| c.is_ascii_alphabetic());
    let stem =
        name.map(|name| name.rsplit_once('.').filter(|(_, ending)| is_ending(ending)).map_or(name, |(stem, _)| stem));
    let opening = row.earlier().iter().find(|message| message.role == "user").map(|message| message.content.as_str());
    stem.or(row.notes.pair.as_deref())
        .or(opening)
        .or(row.dialogue.as_ref().map(|it| it.prompt.as_str()))
        .unwrap_or(&row.question)
}

/// From 0 to 1. A row is held out by any share above this.
pub fn hold_out_rank(row: &Row) -> f64 {
    let hash = blake3::hash(row.notes.group.as_deref().unwrap_or_else(|| video_of(row)).as_bytes());
    hash.as_bytes()[..6].iter().rev().fold(0.0, |rest, &byte| (rest + f64::from(byte)) / 256.0)
}
