//! Whether captions' words still give their labels away after `debias`.

use std::collections::HashMap;

use rand::RngExt;
use reelproof_feed::rng;
use serde_json::{Value, json};

use crate::support::{Project, Ran, curate};

/// Naive Bayes on words, learned from half of the pairs and tested on the others.
fn text_only_accuracy(rows: &[Value]) -> f64 {
    let words = |row: &Value| Vec::from_iter(row["question"].as_str().unwrap().split(' ').map(str::to_owned));
    let ((learned, tested), mut counts) = (rows.split_at(rows.len() / 4 * 2), HashMap::<String, [f64; 2]>::new());
    for row in learned {
        words(row)
            .into_iter()
            .for_each(|word| counts.entry(word).or_default()[usize::from(row["answer"] == "No")] += 1.0);
    }
    let odds =
        |word: &String| counts.get(word).map_or(0.0, |[on_true, on_false]| ((on_true + 1.0) / (on_false + 1.0)).ln());
    let is_right = |row: &&Value| (words(row).iter().map(odds).sum::<f64>() > 0.0) == (row["answer"] == "Yes");
    tested.iter().filter(is_right).count() as f64 / tested.len() as f64
}

#[test]
fn a_text_only_classifier_falls_to_near_chance() {
    let (project, mut rng) = (Project::new(), rng(0, "pairs", &[]));
    let (clear, vague) = (["clearly", "indeed", "plainly"], ["perhaps", "suddenly", "oddly", "somehow", "mysterious"]);
    let pair = |index: usize| {
        // Common words are far more common than rare ones, as in real text.
        let mut word = || format!("w{}", 600_f64.powf(rng.random()) as u32);
        let mut positive: Vec<_> = (0..10).map(|_| word()).collect();
        let mut negative = positive.clone();
        negative[index % 9] = word();
        if index.is_multiple_of(5) {
            (positive[9], negative[9]) = (clear[index % 3].into(), vague[index / 5 % 5].into());
        }
        json!({"positive": positive.join(" "), "negative": negative.join(" "), "category": (["action", "order"][index % 2])})
    };
    project.write("pairs.json", Value::from_iter((0..5000).map(pair)));
    let before = Ran::from(project.command(&["rows", "pairs.json", "-o", "json"]).output().unwrap()).json;
    let ran = project.run(json!([curate("debias", "pairs.json", json!({"debias": {}}))])).succeeded();
    let (rows, report) = (ran.lines(0, "data.jsonl"), ran.report(0));
    let [before, after] = [before.as_array().unwrap(), &rows].map(|rows| text_only_accuracy(rows));
    println!("accuracy {before:.3} before and {after:.3} after; {} pairs kept", report["kept"]);
    assert!(before > 0.58 && (after - 0.5).abs() < 0.02);

    let kept = report["kept"].as_u64().unwrap() as usize;
    assert!(rows.len() == 2 * kept && rows.chunks(2).all(|pair| pair[0]["pair"] == pair[1]["pair"]) && kept > 2700);
    assert_eq!((&report["dropped"], ran.lines(0, "review.jsonl").len()), (&json!({"giveAwayWords": 5000 - kept}), 200));
    let [on_true, on_false] = ["true", "false"].map(|side| &report["after"][side]);
    assert!(on_true["meanWords"] == 10.0 && on_true["types"] == on_false["types"]);
    assert!(vague.contains(&report["before"]["false"]["giveAways"][0]["word"].as_str().unwrap()));
}
