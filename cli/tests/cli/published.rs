//! The benchmarks' own files, and the outputs and scores that their authors published.

use serde_json::{Value, json};

use crate::support::{Project, columns};

fn data(path: &str) -> String {
    format!("{}/{path}", std::env::var("REELPROOF_DATA").expect("set REELPROOF_DATA to the folder of published files"))
}

fn score(benchmark: &str, annotations: &str, predictions: &str) -> Value {
    let arguments = [
        "score",
        "--benchmark",
        benchmark,
        "--annotations",
        &data(annotations),
        "--predictions",
        &data(predictions),
        "--questions",
        "-o",
        "json",
    ];
    Project::new().ran(&arguments).succeeded().json
}

fn rounded(value: &Value, digits: i32) -> f64 {
    (value.as_f64().unwrap() * 10_f64.powi(digits)).round() / 10_f64.powi(digits)
}

fn categories<const N: usize>(scored: &Value, names: [&str; N], digits: i32) -> [f64; N] {
    names.map(|name| {
        rounded(
            &scored["categories"].as_array().unwrap().iter().find(|one| one["name"] == name).unwrap()["score"],
            digits,
        )
    })
}

#[test]
#[ignore = "needs REELPROOF_DATA"]
fn published_outputs_get_their_published_scores() {
    let nextqa = score("nextqa", "nextqa/outputs/val.full.csv", "nextqa/outputs/HGA-bert-ft-h256-val-example.json");
    assert_eq!((rounded(&nextqa["score"], 2), &nextqa["total"]), (49.74, &json!(4996)));
    assert_eq!(categories(&nextqa, ["group: C", "group: T", "group: D"], 2), [46.26, 50.74, 59.33]);

    let outputs = "tempcompass/outputs/video-llava.multi-choice.json";
    for annotations in [outputs, "tempcompass"] {
        let choices = score("tempcompass", annotations, outputs);
        assert_eq!(
            columns(std::slice::from_ref(&choices), &["correct", "total", "unparsed"]),
            json!([[720.0, 1580, 0]])
        );
        assert_eq!([&choices["score"], &choices["parserScore"]].map(|score| rounded(score, 1)), [45.6; 2]);
        let aspects =
            ["aspect: action", "aspect: direction", "aspect: speed", "aspect: order", "aspect: attribute_change"];
        assert_eq!(categories(&choices, aspects, 1), [76.0, 35.2, 35.6, 37.7, 41.0]);
    }
    let officially_right = |file: &str| {
        score("tempcompass", "tempcompass", &format!("tempcompass/outputs/video-llava.{file}.json"))["correct"]
            .as_f64()
            .unwrap()
    };
    assert_eq!(["yes_no", "caption_matching", "rated.caption_matching"].map(officially_right), [1383.0, 951.0, 952.0]);
    let rated = ["multi-choice", "yes_no", "caption_matching", "captioning"]
        .map(|part| officially_right(&format!("rated.{part}")));
    assert_eq!(rated.iter().sum::<f64>(), 3753.0);

    let outputs = "eventhallusion/outputs/gpt4o_predictions.json";
    for annotations in [outputs, "eventhallusion"] {
        let events = score("eventhallusion", annotations, outputs);
        assert_eq!(columns(std::slice::from_ref(&events), &["correct", "total"]), json!([[344.0, 409]]));
        // One reply ends on its answer, which only the parser finds.
        assert_eq!(rounded(&events["parserScore"], 2), 84.35);
        assert_eq!(
            categories(&events, ["split: entire", "split: interleave", "split: misleading"], 2),
            [65.79, 90.67, 92.16]
        );
        assert_eq!(rounded(&events["metrics"]["description"], 2), 56.17);
    }
}

#[test]
#[ignore = "needs REELPROOF_DATA"]
fn every_published_temporal_iou_is_reproduced() {
    let file = "tvgbench/outputs/train_2k5.json";
    let published: Vec<Value> = serde_json::from_slice(&std::fs::read(data(file)).unwrap()).unwrap();
    let scored = score("tvg-bench", file, file);
    let ours = scored["questions"].as_array().unwrap();
    assert_eq!((published.len(), ours.len()), (2500, 2500));
    for (theirs, ours) in published.iter().zip(ours) {
        assert!(
            (theirs["difficulty"].as_f64().unwrap() - 100.0 * ours["score"].as_f64().unwrap()).abs() < 0.001,
            "{theirs} {ours}"
        );
    }
}

#[test]
#[ignore = "needs REELPROOF_DATA"]
fn every_excerpt_loads() {
    let excerpts = [
        ("eventhallusion", "eventhallusion", 123),
        ("haven", "haven", 39),
        ("mmvu", "mmvu", 30),
        ("mvbench", "mvbench", 120),
        ("nextgqa", "nextgqa", 40),
        ("nextgqa", "nextgqa/videochat_r1_nextgqa_val.json", 30),
        ("nextqa", "nextqa", 40),
        ("tempcompass", "tempcompass", 92),
        ("tvg-bench", "tvgbench", 35),
        ("vcr-bench", "vcr_bench", 4),
        ("vcr-bench", "vcr_bench/output.json", 4),
        ("video-holmes", "video_holmes", 16),
        ("videohallucer", "videohallucer", 200),
        ("videommmu", "videommmu", 61),
        ("vsi-bench", "vsibench", 8),
        ("custom", "activitynet_captions/val_2.json", 138),
        ("custom", "haven/test_data.json", 39),
        ("custom", "ms_swift/chatml.jsonl", 5),
        ("custom", "ms_swift/sharegpt.jsonl", 5),
        ("custom", "mvbench/action_sequence.json", 20),
        ("custom", "nextgqa/videochat_r1_nextgqa_val.json", 30),
        ("custom", "nextqa/outputs/val.full.csv", 4996),
        ("custom", "rtime/test.json", 40),
        ("custom", "sharegpt/ft_data_example.jsonl", 20),
        ("custom", "sharegpt/qwen_finetune_video.json", 3),
        ("custom", "tvgbench/outputs/train_2k5.json", 2500),
        ("custom", "tvgbench/tvgbench.json", 35),
        ("custom", "video_r1/cot165k_card_record.json", 1),
        ("custom", "video_r1/videohallu_synthetic_data_split.json", 20),
        ("custom", "nextqa/val.csv", 40),
    ];
    for (benchmark, path, count) in excerpts {
        let rows = Project::new().ran(&["rows", &data(path), "--benchmark", benchmark, "-o", "json"]).succeeded().json;
        assert_eq!(rows.as_array().unwrap().len(), count, "{path}");
    }
}
