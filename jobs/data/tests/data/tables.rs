use std::io::{Seek, Write};

use reelproof_data::{Reader, Row, hold_out_rank};
use reelproof_spec::Problems;
use serde_json::{Value, json};

use crate::shown;

/// The rows, and every problem.
fn read_all(name: &str, content: impl AsRef<[u8]>, mut settings: Value) -> (Vec<Row>, Vec<String>) {
    let (mut file, mut rows, mut problems) = (tempfile::tempfile().unwrap(), Vec::new(), Problems::up_to(100));
    file.write_all(content.as_ref()).and_then(|()| file.rewind()).unwrap();
    settings["uri"] = name.into();
    let reader = Reader { name, source: &serde_json::from_value(settings).unwrap(), root: Some("/data/") };
    let result = reader.read_file(file, &mut problems, &mut |row| {
        rows.push(row);
        Ok(())
    });
    (rows, problems.found.into_iter().chain(result.err()).map(|failure| failure.message).collect())
}

fn read(name: &str, content: impl AsRef<[u8]>, settings: Value) -> Vec<Row> {
    let (rows, problems) = read_all(name, content, settings);
    assert_eq!(problems, [""; 0]);
    rows
}

#[test]
fn a_table_as_people_save_it_reads_like_a_clean_one() {
    let forms = [
        ("a.csv", "video,question,A,B,C,answer\nмои клипы/1.mp4,Which?,red,blue,,B\n", json!({})),
        (
            "a.CSV",
            "\u{feff}\r\n Video ,QUESTION,Option_A,Option_B,Answer,\r\n\r\nмои клипы\\1.mp4, Which? ,red,blue,b,\r\n,,,,,\r\n",
            json!({}),
        ),
        ("a.csv", "file,question,option 1,option 2,answer\r./мои клипы/1.mp4,Which?,red,blue,B.", json!({})),
        ("a.csv", "video,question,choices,answer\n/data/мои клипы/1.mp4,Which?,\"['red', 'blue']\",Blue", json!({})),
        ("a.csv", "video,question,options,answer\nмои клипы/1.mp4,Which?,\"A. red\r\nB. blue\",(B)", json!({})),
        ("a.tsv", "video\tquestion\ta\tb\tanswer\nмои клипы/1.mp4\tWhich?\tred\tblue\tB", json!({})),
        ("a.csv", "video;question;a;b;answer\nмои клипы/1.mp4;Which?;red;blue;B", json!({"delimiter": ";"})),
        (
            "a.csv",
            "Nr,Text,x,y,Label,type\n1,Which?,red,blue,2.0,colours",
            json!({"columns": {"media": "мои клипы/{nr}.mp4", "question": "text", "options": ["x", "y"], "answer": "Label", "firstIndex": 1, "category": "type"}}),
        ),
    ];
    for (name, content, settings) in forms {
        let expected = json!([["мои клипы/1.mp4", "multiple choice", "Which?", ["A. red", "B. blue"], "B"]]);
        assert_eq!(
            shown(&read(name, content, settings), &["media", "type", "question", "options", "answer"]),
            expected,
            "{content}"
        );
    }
}

#[test]
fn a_table_that_cannot_be_read_is_refused_with_its_cause() {
    let cases: [(&[u8], &str); 7] = [
        (b"question;answer\nq;a", "line 1: the header \"question;answer\" has one column; if semicolons"),
        (
            b"My questions,\nquestion,answer\nq,a",
            "line 1: the header \"My questions\" has one column; if it is a title",
        ),
        (b"question,answer\r\n\r\n\"q\r\nq\",a\r\nq,a,b\r\n", "line 5, row 2: the row has 3 cells"),
        (b"question,answer\nq,a\nq,\"a\nq,a\n", "line 3: a quote opens here"),
        (b"question,answer\nq,caf\xe9", "line 2, row 1: this is not UTF-8"),
        (b"\xff\xfeq\0,\0a\0", "line 1: this is not UTF-8"),
        (b"text,label\nq,a", "among \"label\", \"text\"; add one, or set the entry's columns"),
    ];
    for (content, words) in cases {
        let (_, problems) = read_all("a.csv", content, json!({}));
        assert!(problems.len() == 1 && problems[0].contains(words), "{problems:?}");
    }
    let (_, problems) = read_all("a.csv", "text,label\nq,a", json!({"columns": {"question": "txt"}}));
    assert!(problems[0].contains("no column \"txt\", which columns.question names"), "{problems:?}");
}

#[test]
fn reading_goes_on_past_a_bad_line() {
    let good = r#"{"question": "q", "answer": "a"}"#;
    let (rows, problems) = read_all("a.jsonl", format!("{good}\n{{\"question\": \"q\",\n{{}}\n{good}\n"), json!({}));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.position.line)), [1, 4]);
    assert!(
        problems.len() == 2 && problems[0].contains("line 2, row 2") && problems[1].contains("line 3, row 3"),
        "{problems:?}"
    );
}

#[test]
fn nested_lists_in_the_form_of_clevrer_s_give_a_row_for_each_item() {
    let choices = json!([{"choice": "The cube.", "answer": "correct"}, {"choice": "The ball.", "answer": "wrong"}]);
    let questions = json!([{"question": "How many?", "answer": "3"}, {"question": "What falls?", "choices": choices}]);
    let record = json!([{"video_filename": "video_7.mp4", "questions": questions, "meta": {"Kind": ["x"]}}]);
    let columns =
        json!({"each": ["questions", "choices"], "question": "{question} {choice?}", "category": "meta.kind.0"});
    let expected = json!([
        ["How many?", "3", "video_7.mp4", "x"],
        ["What falls? The cube.", "correct", "video_7.mp4", "x"],
        ["What falls? The ball.", "wrong", "video_7.mp4", "x"]
    ]);
    assert_eq!(
        shown(
            &read("a.json", record.to_string(), json!({"columns": columns})),
            &["question", "answer", "media", "category"]
        ),
        expected
    );
}

#[test]
fn parquet_has_nested_messages_and_its_own_images() {
    let rows = read("a.parquet", include_bytes!("messages.parquet"), json!({}));
    assert_eq!(
        shown(&rows, &["question", "answer", "media"]),
        json!([["Who?", "A cat.", "data:image/*;base64,iVBORw=="]])
    );
}

#[test]
fn a_split_depends_only_on_the_video_or_the_column() {
    let ranks = |content: &str, settings| Vec::from_iter(read("a.csv", content, settings).iter().map(hold_out_rank));
    let table = "video,question,answer,site\na/v1.mp4,q,a,x\nv1,r,b,y\nv2.mp4,q,a,x";
    let (by_video, by_site) = (ranks(table, json!({})), ranks(table, json!({"holdOut": {"share": 0.5, "by": "Site"}})));
    assert!(
        by_video[0] == by_video[1]
            && by_video[0] != by_video[2]
            && by_site[0] == by_site[2]
            && by_site[0] != by_site[1]
    );
    // A split that moved between releases would train on held-out videos.
    assert_eq!(by_video[0], 0.16608479363791062);

    let many =
        (0..4000).fold(String::from("video,question,answer"), |table, index| table + &format!("\n{index}.mp4,q,a"));
    assert!((720..880).contains(&ranks(&many, json!({})).iter().filter(|&&rank| rank < 0.2).count()));
}
