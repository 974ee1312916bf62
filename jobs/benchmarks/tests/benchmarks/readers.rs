use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use reelproof_benchmarks::choose_subset;
use reelproof_spec::Rule::{Official, Parser};
use serde_json::json;

use crate::{file, read, try_read};

/// One row, compressed with Snappy, with a list as Arrow writes one.
fn parquet(texts: &[(&str, &str)], options: &[&str]) -> Vec<u8> {
    let columns: String = texts.iter().map(|(name, _)| format!("required binary {name} (STRING);")).collect();
    let list = "optional group options (LIST) { repeated group list { optional binary element (STRING); } }";
    let schema = Arc::new(parse_message_type(&format!("message rows {{ {columns} {list} }}")).unwrap());
    let settings = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, settings.into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut write = |values: &[&str], levels: Option<[&[i16]; 2]>| {
        let (mut column, values) =
            (group.next_column().unwrap().unwrap(), Vec::from_iter(values.iter().map(|&text| ByteArray::from(text))));
        column
            .typed::<ByteArrayType>()
            .write_batch(&values, levels.map(|levels| levels[0]), levels.map(|levels| levels[1]))
            .unwrap();
        column.close().unwrap();
    };
    texts.iter().for_each(|(_, text)| write(&[text], None));
    write(options, Some([&[3, 3], &[0, 1]]));
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn video_mme_is_read_from_parquet() {
    let texts = [
        ("video_id", "001"),
        ("videoID", "aB"),
        ("duration", "short"),
        ("domain", "Art"),
        ("question_id", "001-1"),
        ("task_type", "Counting"),
        ("question", "How many?"),
        ("answer", "B"),
    ];
    let bytes = parquet(&texts, &["A. One.", "B. Two."]);
    let benchmark = read("video-mme", &[("videomme/test-00000-of-00001.parquet", bytes.clone())]);
    assert_eq!(
        benchmark.fields(0, &["id", "media", "options", "answer", "categories"]),
        json!(["001-1", "aB", ["A. One.", "B. Two."], "B", ["duration: short", "domain: Art", "task: Counting"]])
    );
    let cut = try_read("video-mme", &[("test-0.parquet", bytes[..bytes.len() / 2].into())]);
    assert!(cut.err().unwrap().message.contains("whole Parquet file"));
}

#[test]
fn mvbench_has_its_folders_its_bounds_and_the_mean_of_its_tasks() {
    let row = |video| json!({"video": video, "question": "?", "candidates": ["B", "A"], "answer": "A", "start": 1.5, "end": 9, "accurate_start": 2, "accurate_end": 3});
    let benchmark = read(
        "mvbench",
        &[
            file("json/action_sequence.json", json!([row("a.mp4")])),
            file("json/moving_count.json", json!([row("b.mp4"), row("c.mp4"), row("d.mp4")])),
        ],
    );
    let shown = ["media", "start", "end", "answer"];
    assert_eq!(benchmark.fields(0, &shown), json!(["star/Charades_v1_480/a.mp4", 1.5, 9.0, "B"]));
    assert_eq!(benchmark.fields(1, &shown), json!(["clevrer/video_validation/b.mp4", null, null, "B"]));
    assert_eq!(benchmark.metrics(&["B", "B", "A", ""], Parser), json!({"accuracy": 66.7, "pooled": 50.0}));
    let other = read(
        "tvbench",
        &[
            file("json/action_localization.json", json!([row("a.mp4")])),
            file("json/object_count.json", json!([row("b.mp4")])),
        ],
    );
    assert_eq!(
        [other.fields(0, &shown), other.fields(1, &shown)],
        [json!(["action_localization/a.mp4", 1.5, 9.0, "B"]), json!(["object_count/b.mp4", null, null, "B"])]
    );
}

#[test]
fn videohallucer_needs_both_sides_and_weighs_its_subsets_equally() {
    let pair = json!({"basic": {"video": "a.mp4", "question": "?", "answer": "yes"}, "hallucination": {"video": "b.mp4", "question": "?", "answer": "no"}, "type": "t"});
    let benchmark = read(
        "videohallucer",
        &[
            file("object_relation/object_relation.json", json!([pair])),
            file("temporal/temporal.json", json!([pair, pair, pair])),
        ],
    );
    assert_eq!(benchmark.fields(1, &["media"]), json!(["object_relation/videos/b.mp4"]));
    // Of 4 pairs, 3 have the basic side right, 1 of them with the other side wrong; 3 answers are wrong in all.
    let expected = json!({"pair": 66.7, "basic": 83.3, "hallucination": 66.7, "pooled": 62.5, "yesDifference": 0.0, "falsePositiveRatio": 33.3});
    assert_eq!(benchmark.metrics(&["Yes", "No", "yes.", "no", "Yes", "Yes", "No", "Yes"], Official), expected);
    assert_eq!(benchmark.both("yes and no"), (0.0, 1.0));
}

#[test]
fn vinoground_groups_its_four_questions() {
    let rows = |folder: &str| {
        let row = |index: &str| json!({"idx": index, "video_name": format!("{folder}/{index}.mp4"), "question": "Which?\nA. one\n\nB. two\nAnswer with the letter.", "GT": "A"});
        json!(["0_pos", "0_neg", "1_pos", "1_neg"].map(row))
    };
    let files = [
        file("vinoground_videos/vinoground_textscore.json", rows("vinoground_videos")),
        file("vinoground_videos_concated/vinoground_videoscore.json", rows("vinoground_videos_concated")),
        file("vinoground.csv", json!("index,major,minor\n0,action,spatial;cyclical\n1,object,\n")),
    ];
    let benchmark = read("vinoground", &files);
    assert_eq!(
        benchmark.fields(0, &["question", "options", "categories"]),
        json!(["Which?", ["A. one", "B. two"], ["part: text", "major: action", "minor: spatial", "minor: cyclical"]])
    );
    assert_eq!(
        benchmark.metrics(&["A", "A", "A", "A", "A", "A", "A", "B"], Parser),
        json!({"group": 50.0, "text": 100.0, "video": 50.0, "pooled": 87.5})
    );
    assert_eq!(benchmark.both("Answer: B"), (0.0, 1.0));
}

#[test]
fn vsi_bench_makes_one_task_of_directions_and_rounds_as_its_script_does() {
    let row = |task: &str, options, truth| json!({"dataset": "d", "scene_name": task, "question_type": task, "question": "?", "options": options, "ground_truth": truth});
    let choice = |task| row(task, json!(["A. x", "B. y"]), "A");
    let rows = [
        row("object_counting", json!(null), "100"),
        choice("object_rel_direction_easy"),
        choice("object_rel_direction_hard"),
        choice("object_rel_direction_hard"),
    ];
    let benchmark = read("vsi-bench", &[file("test.jsonl", json!(rows.map(|row| format!("{row}\n")).concat()))]);
    // An error of 0.26 is within five of the ten thresholds; directions score (1 + 0.5) / 2.
    assert_eq!(benchmark.metrics(&["126", "A", "A", "B"], Parser), json!({"accuracy": 62.5, "videoR1": 58.3}));
    assert_eq!(
        ["150", "145", "120", "100", "about 100"].map(|reply| benchmark.both(reply)),
        [(0.1, 0.1), (0.1, 0.1), (0.6, 0.6), (1.0, 1.0), (1.0, 0.0)]
    );
    assert_eq!(benchmark.metrics(&["150", "B", "B", "B"], Parser)["videoR1"], 0.0);
}

#[test]
fn grounding_takes_the_best_true_span_and_strict_thresholds() {
    let table = "video_id,question,answer,qid,type,a0,a1,a2,a3,a4\n7,why,b,1,CW,a,b,c,d,e\n7,how,e,2,TN,a,b,c,d,e\n";
    let spans = json!({"7": {"duration": 30, "location": {"1": [[0, 2], [10, 20]], "2": [[-0.1, 4]]}}});
    let benchmark = read(
        "nextgqa",
        &[
            file("test.csv", json!(table)),
            file("gsub_test.json", spans),
            file("map_vid_vidorID.json", json!({"7": "01/7"})),
        ],
    );
    assert_eq!(benchmark.rows[0].notes.elsewhere, ["01/7"]);
    let expected = json!({"groundedAccuracy": 50.0, "accuracy": 100.0, "meanIou": 16.7, "iou30": 50.0, "iou50": 0.0, "meanIop": 25.0, "iop30": 50.0, "iop50": 50.0});
    assert_eq!(benchmark.metrics(&["<answer>B</answer><glue>[(15, 25)]</glue>", "E"], Parser), expected);
    assert!(
        try_read("nextgqa", &[file("test.csv", json!(table))])
            .err()
            .unwrap()
            .message
            .starts_with("test.csv line 2, row 1: the question has no spans")
    );

    let row = json!({"path": "./dataset/timer1/videos/tvgbench_data/a.mp4", "question": "a jump", "answer": "0-10", "start": 100, "end": 130});
    let benchmark = read("tvg-bench", &[file("tvgbench.json", json!([row]))]);
    assert_eq!(benchmark.fields(0, &["media", "start", "answer"]), json!(["tvgbench_data/a.mp4", 100.0, "0 to 10"]));
    assert_eq!(
        benchmark.metrics(&["0 to 5"], Parser),
        json!({"meanIou": 50.0, "iou30": 100.0, "iou50": 0.0, "iou70": 0.0})
    );
}

#[test]
fn vidhalluc_has_a_rule_for_each_part() {
    let scene = |changes| json!({"Scene change": changes, "Locations": ""});
    let files = [
        file("ach_binaryqa.json", json!({"1": [{"q": "Is it?", "a": {"Aa_clip_1": "Yes", "Aa_clip_2": "No"}}]})),
        file(
            "ach_mcq.json",
            json!({"1": {"Aa_clip_1": {"Question": "What?", "Choices": {"A": "run", "B": "sit", "C": "hop"}, "Correct Answer": "AC"}}}),
        ),
        file(
            "tsh.json",
            json!({"1": {"video": "v", "Question": "Action A. run Action B. sit", "Correct Answer": "BA"}}),
        ),
        file("sth.json", json!({"p": scene("Yes"), "q": scene("Yes"), "r": scene("No"), "s": scene("No")})),
    ];
    let benchmark = read("vidhalluc", &files);
    assert_eq!(benchmark.fields(0, &["media"]), json!(["ACH/Aa_clip_1.mp4"]));
    // Parts score 0, 1, 1 and 0.75. The MCC is 2 / √12.
    let replies = ["Yes", "Yes", "C, A", "BA", "Yes", "No", "No", "No"];
    for rule in [Parser, Official] {
        assert_eq!(benchmark.metrics(&replies, rule), json!({"accuracy": 68.8, "sceneChange": 62.2}));
    }
    assert_eq!(
        benchmark.metrics(&["Yes", "No", "A", "AB", "No", "No", "No", "No"], Parser),
        json!({"accuracy": 37.5, "sceneChange": 25.0})
    );
}

#[test]
fn open_answers_are_matched_measured_or_left_to_a_judge() {
    let open = |answer| json!({"id": "dev_Art_Theory_1", "question": "?", "options": [], "answer": answer, "question_type": "open"});
    let benchmark = read(
        "videommmu",
        &[file(
            "adaptation_video.json",
            json!({"Adaptation": {"0": open("12.97"), "1": open("['24/7', '3.429']"), "2": open("Oslo")}}),
        )],
    );
    assert_eq!(benchmark.fields(0, &["categories"]), json!([["track: adaptation", "subject: Art_Theory"]]));
    let scores = |benchmark: &crate::Benchmark, replies: &[&str]| {
        Vec::from_iter(benchmark.mark(replies).iter().map(|one| one.score))
    };
    assert_eq!(scores(&benchmark, &["It is 12.971", "3.43", "oslo."]), [1.0; 3]);
    assert_eq!(scores(&benchmark, &["12.9", "24", "Bergen"]), [0.0; 3]);

    let row = |answer| json!({"id": 1, "video_path": "v.mp4", "question": "?", "choices": {"A": ""}, "answer": answer});
    let benchmark =
        read("vcr-bench", &[file("input.json", json!([row("[10, 20]"), row("[[0, 0], [10, 10]]"), row("Kitchen")]))]);
    assert_eq!(
        Vec::from_iter(benchmark.rows.iter().map(|row| benchmark.description.needs_judge(row))),
        [false, false, true]
    );
    assert_eq!(scores(&benchmark, &["10 to 18", "[0, 0, 10, 6]", "Kitchen"]), [1.0, 1.0, 0.0]);
    assert_eq!(scores(&benchmark, &["10 to 17", "[0, 0, 10, 5]", ""]), [0.0; 3]);
}

#[test]
fn options_come_from_maps_and_from_the_question_s_own_lines() {
    let row = json!({"video_id": "v", "question": "Who?\nA. Ann\nB. Bo", "question_prompt": "Answer with the letter.", "answer": "B", "capability": "Plot"});
    let benchmark = read("video-tt", &[file("test_mc_new.json", json!([row]))]);
    assert_eq!(benchmark.fields(0, &["question", "options", "answer"]), json!(["Who?", ["A. Ann", "B. Bo"], "B"]));

    let row = |kind, choices, answer| json!({"id": kind, "video": "https://hub/videos/Art/0.mp4", "question_type": kind, "question": "?", "choices": choices, "answer": answer});
    let mut benchmark = read(
        "mmvu",
        &[file(
            "validation.json",
            json!([
                row("open-ended", json!({"A": ""}), "Zoom"),
                row("multiple-choice", json!({"A": "x", "B": "y"}), "B")
            ]),
        )],
    );
    let refusal = choose_subset(&mut benchmark.rows, |row| row, "mc").unwrap_err().message;
    assert!(refusal.contains("\"multiple-choice\", \"open-ended\""), "{refusal}");
    choose_subset(&mut benchmark.rows, |row| row, "not Open-Ended").unwrap();
    assert_eq!((benchmark.rows.len(), benchmark.fields(0, &["media", "answer"])), (1, json!(["Art/0.mp4", "B"])));
}

#[test]
fn a_wrong_folder_or_record_is_named() {
    assert!(
        try_read("mvbench", &[file("a.txt", json!(""))])
            .err()
            .unwrap()
            .message
            .contains("such as json/action_antonym.json")
    );
    let refusal = |content| try_read("tempcompass", &[file("yes_no.json", content)]).err().unwrap().message;
    assert!(
        refusal(json!("{\"v\": {\"action\": [\n{\"question\": \"?\"}]}}"))
            .starts_with("yes_no.json line 2, row 1: the row has no `answer`")
    );
    assert!(
        refusal(json!({"../v": {"action": [{"question": "?", "answer": "yes"}]}})).contains("leaves the media root")
    );
}
