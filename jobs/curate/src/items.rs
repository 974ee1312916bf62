//! What each step works on at a time: a row, or rows that belong together.

use std::collections::HashMap;

use reelproof_data::{Problem, is_image};
use reelproof_feed::Example;
use reelproof_spec::Step;

pub type Item<'a> = Vec<&'a Example>;

/// Why a step can't use a row, with the remedy.
pub fn unfit(step: Step, Example { row, .. }: &Example) -> Option<&'static str> {
    let (has_video, problem) = (row.media.as_deref().is_some_and(|path| !is_image(path)), row.problem);
    match step {
        Step::Captions(_) | Step::Pairs(_) | Step::Reversal | Step::Reordering if problem != Problem::Description => {
            Some(
                "this step reads descriptions; use ActivityNet Captions, Reversed-in-Time, or rows with `media` and `caption`",
            )
        }
        Step::Debias(_) | Step::Preferences(_) if problem != Problem::Caption => {
            Some("this step reads captions to judge; use the output of `pairs`, or rows with `positive` and `negative`")
        }
        Step::Evidence(_) | Step::ColdStart(_) | Step::Claims(_) if problem == Problem::Caption => {
            Some("this step reads questions, not captions to judge; use another file")
        }
        Step::Reversal | Step::Reordering | Step::ColdStart(_) if !has_video => {
            Some("this step needs a video; name one as `media`, or remove the row")
        }
        Step::Captions(_) | Step::Evidence(_) | Step::Preferences(_) if row.media.is_none() => {
            Some("this step needs a video or an image; name one as `media`, or remove the row")
        }
        _ => None,
    }
}

/// In the order of their first rows.
pub fn items<'a>(step: Step, examples: &'a [Example]) -> Vec<Item<'a>> {
    let (mut items, mut places) = (Vec::<Item>::new(), HashMap::new());
    for example in examples {
        let row = &example.row;
        let shared = match step {
            Step::Debias(_) => row.notes.pair.clone(),
            Step::Reversal => Some(format!("{:?}", (&row.media, row.notes.root, row.segment.start, row.segment.end))),
            Step::Reordering | Step::ColdStart(_) if row.problem == Problem::Description => {
                Some(format!("{:?}", (&row.media, row.notes.root)))
            }
            _ => None,
        };
        let place = shared.map_or(items.len(), |shared| *places.entry((example.entry, shared)).or_insert(items.len()));
        items.resize(items.len().max(place + 1), Vec::new());
        items[place].push(example);
    }
    items
}
