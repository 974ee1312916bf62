//! Video-DPL's text-bias elimination. Its counts are over all captions, and take seconds, so one rank does it all.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use rand::seq::IndexedRandom;
use reelproof_data::Row;
use reelproof_feed::rng;
use reelproof_spec::{Debias, Result};
use serde_json::{Value, json};

use crate::items::Item;
use crate::journal::Block;

const REVIEW_FILE: &str = "review.jsonl";

struct Caption<'a> {
    row: &'a Row,
    item: usize,
    /// 0 for a true one, 1 for a false one.
    side: usize,
    /// Sorted places in the vocabulary.
    words: Vec<usize>,
}

fn captions<'a>(items: &[Item<'a>]) -> (Vec<Caption<'a>>, Vec<String>) {
    let (mut captions, mut vocabulary, mut places) = (Vec::new(), Vec::new(), HashMap::new());
    for (item, examples) in items.iter().enumerate() {
        for row in examples.iter().map(|example| &example.row) {
            let mut place = |word: &str| {
                places.get(word).copied().unwrap_or_else(|| {
                    vocabulary.push(word.to_owned());
                    *places.entry(word.to_owned()).or_insert(vocabulary.len() - 1)
                })
            };
            let text = row.question.to_lowercase();
            let mut words: Vec<_> =
                text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(&mut place).collect();
            words.sort_unstable();
            captions.push(Caption { row, item, side: usize::from(!row.is_true_caption()), words });
        }
    }
    (captions, vocabulary)
}

/// The words that are most overused on a side, each with its frequency there over that on the other. The worst is first.
fn give_aways(captions: &[&Caption], side: usize, vocabulary: usize, settings: &Debias) -> Vec<(usize, f64)> {
    let mut counts = vec![[0_u32; 2]; vocabulary];
    for caption in captions {
        caption.words.iter().for_each(|&word| counts[word][caption.side] += 1);
    }
    let in_use = counts.iter().filter(|&&count| count != [0, 0]).count() as f64;
    let sizes = [0, 1].map(|side| in_use + counts.iter().map(|count| f64::from(count[side])).sum::<f64>());
    let frequency = |word: usize, side: usize| f64::from(counts[word][side] + 1) / sizes[side];
    let common = (0..vocabulary).filter(|&word| counts[word][side] >= settings.min_count);
    let mut ratios: Vec<_> = common.map(|word| (word, frequency(word, side) / frequency(word, 1 - side))).collect();
    ratios.sort_by(|a, b| b.1.total_cmp(&a.1));
    ratios.truncate(settings.words as usize);
    ratios
}

/// The items of a side's most telling captions. Ties go to the earlier.
fn most_telling(captions: &[&Caption], side: usize, words: &[(usize, f64)], share: f64) -> Vec<usize> {
    let score = |caption: &Caption| -> f64 {
        words
            .iter()
            .filter(|(word, _)| caption.words.binary_search(word).is_ok())
            .map(|(_, ratio)| ratio / words[0].1)
            .sum()
    };
    let mut scored: Vec<_> = captions.iter().filter(|one| one.side == side).map(|one| (one.item, score(one))).collect();
    let count = (share * scored.len() as f64).round() as usize;
    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    scored.into_iter().take(count).filter(|&(_, score)| score > 0.0).map(|(item, _)| item).collect()
}

fn balance(captions: &[&Caption], vocabulary: &[String], settings: &Debias) -> Value {
    let describe = |side: usize| {
        let (own, mut types) =
            (Vec::from_iter(captions.iter().filter(|one| one.side == side)), BTreeMap::<_, usize>::new());
        own.iter().flat_map(|one| &one.row.notes.category).for_each(|name| *types.entry(name).or_default() += 1);
        let words = give_aways(captions, side, vocabulary.len(), settings).into_iter().take(10);
        json!({
            "captions": own.len(),
            "meanWords": own.iter().map(|one| one.words.len()).sum::<usize>() as f64 / own.len() as f64,
            "types": types,
            "giveAways": Value::from_iter(words.map(|(word, ratio)| json!({"word": vocabulary[word], "ratio": ratio}))),
        })
    };
    json!({"true": describe(0), "false": describe(1)})
}

/// Writes the sample for people to check into `folder`. Returns the kept pairs, and the report on balance.
pub fn run(settings: &Debias, items: &[Item], seed: u32, folder: &Path) -> Result<(Block, Value)> {
    let ((all, vocabulary), mut kept) = (captions(items), vec![true; items.len()]);
    let mut left: Vec<_> = all.iter().collect();
    let before = balance(&left, &vocabulary, settings);
    for _ in 0..settings.rounds {
        for side in [0, 1] {
            let words = give_aways(&left, side, vocabulary.len(), settings);
            most_telling(&left, side, &words, settings.share).into_iter().for_each(|item| kept[item] = false);
        }
        left.retain(|caption| kept[caption.item]);
    }

    // Pairs from two files may have one name.
    let rows = |item: usize| {
        let mut rows: Vec<_> = items[item].iter().map(|example| example.row.clone()).collect();
        rows.iter_mut().flat_map(|row| &mut row.notes.pair).for_each(|pair| *pair = item.to_string());
        rows
    };
    let (mut block, mut review) = (Block::default(), Block::default());
    for (item, &is_kept) in kept.iter().enumerate() {
        if is_kept { block.keep(&rows(item)) } else { block.leave_out("giveAwayWords") }
    }
    let kept: Vec<_> = (0..items.len()).filter(|&item| kept[item]).collect();
    kept.sample(&mut rng(seed, "review", &[]), settings.review as usize).for_each(|&item| review.keep(&rows(item)));
    std::fs::write(folder.join(REVIEW_FILE), review.rows)?;
    Ok((block, json!({"before": before, "after": balance(&left, &vocabulary, settings)})))
}
