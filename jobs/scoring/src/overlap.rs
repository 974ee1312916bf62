//! How much two texts have in common.

use std::collections::HashMap;

use nltk_porter::{Mode, PorterStemmer};

/// Word edits for each word of the reference.
pub fn word_error_rate(reference: &str, answer: &str) -> f64 {
    let (reference, answer): (Vec<_>, Vec<_>) =
        (reference.split_whitespace().collect(), answer.split_whitespace().collect());
    let mut edits: Vec<usize> = (0..=answer.len()).collect();
    for (row, expected) in reference.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut edits[0], row + 1);
        for (column, word) in answer.iter().enumerate() {
            let best = (diagonal + usize::from(word != expected)).min(edits[column] + 1).min(edits[column + 1] + 1);
            diagonal = std::mem::replace(&mut edits[column + 1], best);
        }
    }
    edits[answer.len()] as f64 / reference.len().max(1) as f64
}

/// The mean F1 of ROUGE-1, ROUGE-2 and ROUGE-L.
pub fn rouge(reference: &str, answer: &str) -> f64 {
    let (reference, answer) = (stems(reference), stems(answer));
    let f1 = |common: usize, size: usize| {
        let total = reference.windows(size).count() + answer.windows(size).count();
        2.0 * common as f64 / total.max(1) as f64
    };
    let grams = |size| f1(common_grams(&reference, &answer, size), size);
    (grams(1) + grams(2) + f1(longest_common_subsequence(&reference, &answer), 1)) / 3.0
}

/// Letters of any script count, or an answer in one would have no words at all.
fn stems(text: &str) -> Vec<String> {
    let (stemmer, text) = (PorterStemmer::new(Mode::Nltk), text.to_lowercase());
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| if word.len() > 3 && word.is_ascii() { stemmer.stem(word) } else { word.to_owned() }).collect()
}

fn common_grams(a: &[String], b: &[String], size: usize) -> usize {
    let mut unmatched = HashMap::<_, usize>::new();
    for gram in a.windows(size) {
        *unmatched.entry(gram).or_default() += 1;
    }
    let matches =
        |gram: &&[String]| unmatched.get_mut(*gram).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    b.windows(size).filter(matches).count()
}

fn longest_common_subsequence(a: &[String], b: &[String]) -> usize {
    let mut lengths = vec![0; b.len() + 1];
    for word in a {
        let mut diagonal = 0;
        for (column, other) in b.iter().enumerate() {
            let best = if word == other { diagonal + 1 } else { lengths[column].max(lengths[column + 1]) };
            diagonal = std::mem::replace(&mut lengths[column + 1], best);
        }
    }
    lengths[b.len()]
}
