//! Rows that turn out to be unusable while a job trains.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::pods::Pods;
use crate::support::{Project, Ran, distance, grpo, orpo, sft, with};

fn write_rows(project: &Project, clips: &[&str]) {
    let row =
        |clip| json!({"media": clip, "question": "How many?", "type": "regression", "answer": "6", "rejected": "12"});
    project.write("some.json", Value::from_iter(clips.iter().map(row)));
}

fn settings(percent: u32) -> Value {
    json!({"data": [{"uri": "some.json"}], "steps": 2, "maxSkippedPercent": percent})
}

#[test]
fn a_hung_decoder_a_cut_file_and_a_playlist_are_named_and_counted() {
    let project = Project::new();
    project.shell(
        "ffmpeg -v error -f lavfi -i testsrc=size=64x64:duration=4 -movflags faststart -pix_fmt yuv420p whole.mp4",
    );
    project.shell("head -c $(($(stat -c %s whole.mp4) - 900)) whole.mp4 >cut.mp4; cp first.mkv hangs.mkv");
    project.write("list.mp4", "ffconcat version 1.0\nfile first.mkv\n");
    project.shell(r#"mkdir bin; printf '#!/bin/sh\ncase "$*" in *hangs*) sleep 600;; esac\nexec %s "$@"\n' "$(command -v ffmpeg)" >bin/ffmpeg; chmod +x bin/ffmpeg"#);
    write_rows(&project, &["first.mkv", "hangs.mkv", "cut.mp4", "list.mp4"]);
    let run = |percent| {
        let mut command = project.manifest(json!([sft(with(settings(percent), json!({"steps": 1})))]));
        let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
        Ran::from(command.env("PATH", path).env("REELPROOF_DECODE_SECONDS", "4").output().unwrap())
    };
    let began = Instant::now();
    run(74).assert_refused(&["some.json line 1, row ", "3 of 4 rows unusable", "maxSkippedPercent"]);
    let ran = run(75).succeeded();
    assert!(began.elapsed() < Duration::from_secs(300));
    assert_eq!(ran.phase(0)["metrics"]["skippedRows"], 3.0);
    for words in ["hangs.mkv: ffmpeg did not finish in 4 s", "cut.mp4: it is cut short", "list.mp4: ffprobe failed"] {
        assert!(ran.log.contains(words), "{}", ran.log);
    }
}

#[test]
fn a_batch_learns_as_if_its_unusable_row_were_not_there() {
    for (phase, tuning) in
        [sft, orpo].into_iter().flat_map(|phase| [json!({}), json!({"full": {}})].map(|tuning| (phase, tuning)))
    {
        let phase = with(phase(with(settings(50), json!({"tuning": tuning}))), json!({"precision": "f32"}));
        let [whole, holed, team] = [Project::new(), Project::new(), Project::new()];
        write_rows(&whole, &["first.mkv", "second.mkv"]);
        [&holed, &team].into_iter().for_each(|project| write_rows(project, &["first.mkv", "rows.json", "second.mkv"]));
        let numbers = |ran: Ran| {
            Vec::from_iter(
                [ran.series(0, "loss"), ran.series(0, "gradNorm")].concat().into_iter().map(|value| value as f32),
            )
        };
        let expected = numbers(whole.run(json!([phase])).succeeded());
        for got in [holed.run(json!([phase])).succeeded(), Pods::new(&team, phase.clone()).prepared().finish(2)] {
            assert_eq!(got.series(0, "skippedRows"), [1.0, 2.0]);
            assert!(distance(&numbers(got), &expected) < 1e-3, "{phase}");
        }
    }
}

#[test]
fn a_step_with_no_usable_row_changes_nothing() {
    let project = Project::new();
    write_rows(&project, &["first.mkv", "rows.json"]);
    let ran = project.run(json!([grpo(with(settings(50), json!({"batchSize": 1, "updatesPerBatch": 2})))])).succeeded();
    let lines = ran.lines(0, "metrics.jsonl");
    assert_eq!(
        (lines.iter().filter(|line| line["loss"].is_null()).count(), &lines[1]["skippedRows"]),
        (1, &json!(1.0))
    );
}

#[test]
fn media_past_a_limit_is_refused() {
    let project = Project::new();
    project.shell("ffmpeg -v error -f lavfi -i color=size=16x16:rate=1/40000:duration=120000 long.mkv");
    let header =
        [&b"BM\0\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0"[..], &[0, 0x50, 0, 0].repeat(2), b"\x01\0\x18\0", &[0; 24]]
            .concat();
    std::fs::write(project.path("wide.bmp"), header).unwrap();
    project.ran(&["frames", "long.mkv", "--out", "a"]).assert_refused(&["long.mkv", "hours, which is over 24"]);
    project.ran(&["frames", "wide.bmp", "--out", "a"]).assert_refused(&["wide.bmp", "20480×20480 is more pixels"]);
}
