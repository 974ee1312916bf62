use reelproof_benchmarks::{Reply, rescore};
use serde_json::json;

use crate::{Benchmark, file, read};

fn holmes() -> Benchmark {
    let row = |id| json!({"video ID": "v", "Question ID": id, "Question": "?", "Options": {"A": "one", "B": "two", "C": "three"}, "Answer": "C"});
    read("video-holmes", &[file("test_Video-Holmes.json", json!([row(1), row(2)]))])
}

#[test]
fn the_parser_never_guesses_and_the_official_rule_stands_beside_it() {
    let benchmark = holmes();
    assert_eq!(benchmark.both("Based on the video, C"), (1.0, 0.0));
    assert_eq!(benchmark.both("<think>A or B?</think><answer>C</answer>"), (1.0, 1.0));
    let marked = benchmark.mark(&["Based on the video, C", "C, or perhaps B"]);
    assert_eq!([&marked[0].prediction, &marked[1].prediction], [&Some("C".into()), &None]);

    let video = json!({"id": "entire_1", "questions": [{"question": "?", "answer": "No."}]});
    let benchmark = read("eventhallusion", &[file("questions/entire_questions.json", json!([video]))]);
    assert_eq!(
        ["Not sure", "Based on the video, no.", "No, it isn't", "There is no dog, so yes"]
            .map(|reply| benchmark.both(reply)),
        [(0.0, 1.0), (1.0, 0.0), (1.0, 1.0), (0.0, 0.0)]
    );
}

#[test]
fn tempcompass_takes_the_published_labels_and_sends_the_unmatched_to_a_judge() {
    let row = json!({"question": "Which?\nOption 1: It falls.\nOption 2: It rises.", "answer": "Option 2: It rises."});
    let benchmark = read("tempcompass", &[file("caption_matching.json", json!({"v": {"direction": [row]}}))]);
    for reply in ["Option 2", "Option 2: It rises.", "It rises.", "B"] {
        assert_eq!(benchmark.both(reply), (1.0, 1.0), "{reply}");
        assert_eq!(benchmark.description.for_judge(&benchmark.rows[0], reply), None);
    }
    assert_eq!(benchmark.both("Option 1"), (0.0, 0.0));
    assert_eq!(benchmark.description.for_judge(&benchmark.rows[0], "<answer>upward</answer>"), Some("upward"));
}

#[test]
fn the_commonest_answer_wins_a_vote_and_the_earliest_a_tie() {
    let benchmark = holmes();
    let vote = |replies: &[&str]| {
        benchmark
            .description
            .vote(&benchmark.rows[0], replies.iter().map(|reply| Reply::from(reply.to_string())).collect())
    };
    assert_eq!(vote(&["?", "?", "?", "A", "two", "(B)"]).output, "two");
    assert_eq!(vote(&["?", "C", "A", "A", "C"]).output, "C");
    assert_eq!(vote(&["?", "C"]).votes, [None, Some("C".into())]);
}

#[test]
fn a_question_without_a_saved_reply_is_wrong_unless_left_out() {
    let (benchmark, saved) =
        (holmes(), json!([{"id": "v-1", "output": "C"}, {"id": "w-1", "output": "C"}]).to_string());
    let marks = |answered_only| {
        let set =
            rescore(benchmark.description, &benchmark.rows, ("saved.json", saved.as_bytes()), None, answered_only)
                .unwrap()
                .remove(0);
        (Vec::from_iter(set.predictions.iter().map(|one| one.score)), set.missing, set.ignored)
    };
    assert_eq!([marks(false), marks(true)], [(vec![1.0, 0.0], 1, 1), (vec![1.0], 0, 1)]);
    let other = rescore(
        benchmark.description,
        &benchmark.rows,
        ("saved.json", br#"[{"id": "x", "output": "C"}]"#),
        None,
        false,
    );
    assert!(other.err().unwrap().message.contains("no reply to any of these questions"));
}
