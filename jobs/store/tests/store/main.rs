//! The same checks for a local folder and, on request, a bucket.

mod archives;

use std::time::Duration;

use reelproof_spec::{Common, Reason};
use reelproof_store::{Access, Cache, Checkpoints, Commit, Part, Place, Secrets, at_once};
use serde_json::json;
use tempfile::TempDir;

fn open(uri: &str) -> Place {
    Access::new(&Common::default(), Secrets::Environment).open(&uri.into()).unwrap()
}

fn files_holding(text: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    ["a", "b ü+c"].iter().for_each(|name| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn content(folder: &TempDir) -> [String; 2] {
    ["a", "b ü+c"].map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap())
}

fn one_writer_wins_whole(place: &Place) {
    let write = |writer: u32| Commit::write(place, files_holding(&writer.to_string()).path(), json!(writer)).unwrap();
    let commits = std::thread::scope(|scope| {
        [0, 1, 2, 3].map(|writer| scope.spawn(move || write(writer))).map(|thread| thread.join().unwrap())
    });
    let (winner, folder) = (commits[0].details(), tempfile::tempdir().unwrap());
    assert!(commits.iter().all(|commit| commit.details() == winner));
    Commit::find(place).unwrap().unwrap().download(folder.path(), |_| true).unwrap();
    assert_eq!(content(&folder), [winner.to_string(), winner.to_string()]);
    assert_eq!(place.walk().unwrap().len(), 3, "the losers' files are gone");
}

fn newest(checkpoints: &Checkpoints) -> Option<[String; 2]> {
    let download = |step| checkpoints.download(step, |_, _| true).unwrap();
    checkpoints.steps_from_newest().unwrap().into_iter().find_map(download).map(|found| content(&found.folder))
}

fn alone() -> Part {
    Part { attempt: Part::new_attempt(), index: 0, count: 1 }
}

fn a_checkpoint_exists_once_every_rank_of_one_attempt_has_saved(place: &Place) {
    let checkpoints = Checkpoints { place: place.clone(), keep: 1 };
    let save = |step: u64, attempt: &str, index: usize| {
        let folder = files_holding(attempt);
        std::fs::remove_file(folder.path().join(["a", "b ü+c"][index])).unwrap();
        checkpoints.save(step, folder.path(), &Part { attempt: attempt.into(), index, count: 2 }).unwrap();
    };
    save(1, "dead", 0);
    save(2, "first", 0);
    save(2, "second", 1);
    assert_eq!(newest(&checkpoints), None);
    save(2, "second", 0);
    save(2, "first", 1);
    assert_eq!(newest(&checkpoints).unwrap(), ["second", "second"]);
    assert!(place.join("0000000001/dead").list().unwrap().is_empty());
}

fn a_file_of_several_parts_arrives_whole(place: &Place) {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let bytes: Vec<u8> = (0..(33 << 20) + 5_u32).flat_map(u32::to_le_bytes).collect();
    std::fs::write(from.path().join("large"), &bytes).unwrap();
    Commit::write(place, from.path(), json!({})).unwrap().download(to.path(), |_| true).unwrap();
    assert!(std::fs::read(to.path().join("large")).unwrap() == bytes);
}

fn the_newest_whole_checkpoint_is_found(place: &Place) {
    let checkpoints = Checkpoints { place: place.clone(), keep: 2 };
    assert_eq!(newest(&checkpoints), None);
    for step in [8, 9, 10] {
        checkpoints.save(step, files_holding(&step.to_string()).path(), &alone()).unwrap();
    }
    assert!(Commit::find(&place.join("0000000008")).unwrap().is_none());
    place.join("0000000011/unfinished/a").create(b"11").unwrap();
    assert_eq!(newest(&checkpoints).unwrap(), ["10", "10"]);

    let file = Commit::find(&place.join("0000000010")).unwrap().unwrap().folder().join("a");
    file.delete().and_then(|()| file.create(b"01")).unwrap();
    assert_eq!(newest(&checkpoints).unwrap(), ["9", "9"]);
    checkpoints.save(10, files_holding("again").path(), &alone()).unwrap();
    assert_eq!(newest(&checkpoints).unwrap(), ["again", "again"]);
}

fn a_changed_input_is_noticed(file: &Place) {
    file.create(b"old").unwrap();
    let stamp = file.stamp().unwrap();
    assert_eq!(file.read(Some(&stamp)).unwrap(), b"old");
    file.delete().unwrap();
    assert_eq!(file.read(Some(&stamp)).unwrap_err().reason, Reason::InputChanged);
    file.create(b"newer").unwrap();
    assert_eq!(file.read(Some(&stamp)).unwrap_err().reason, Reason::InputChanged);
}

fn a_listing_of_several_pages_is_whole(place: &Place) {
    let names = Vec::from_iter((0..1100).map(|index| format!("{index:04}")));
    at_once(16, &names, |name| place.join(name).create(&[])).unwrap();
    assert!(place.list().unwrap() == names && place.walk().unwrap().len() == names.len());
    assert!(place.join("0000").read(None).unwrap().is_empty());
}

fn a_held_checkpoint_outlasts_retention(place: &Place) {
    let checkpoints = Checkpoints { place: place.clone(), keep: 1 };
    let save = |step| checkpoints.save(step, files_holding("a").path(), &alone()).unwrap();
    let exists = |step| Commit::find(&checkpoints.at(step)).unwrap().is_some();
    for (step, seconds) in [(1, 60), (2, 0)] {
        save(step);
        checkpoints.hold(step, &step.to_string(), Duration::from_secs(seconds)).unwrap();
    }
    save(3);
    assert_eq!([1, 2, 3].map(exists), [true, false, true]);
    checkpoints.release("1", None).unwrap();
    save(4);
    assert_eq!([1, 3, 4].map(exists), [false, false, true]);
}

fn check(root: &Place) {
    archives::check(&root.join("archives"));
    a_listing_of_several_pages_is_whole(&root.join("pages"));
    a_held_checkpoint_outlasts_retention(&root.join("held"));
    one_writer_wins_whole(&root.join("race"));
    the_newest_whole_checkpoint_is_found(&root.join("checkpoints"));
    a_checkpoint_exists_once_every_rank_of_one_attempt_has_saved(&root.join("ranks"));
    a_file_of_several_parts_arrives_whole(&root.join("large"));
    a_changed_input_is_noticed(&root.join("input"));
    root.join("future/manifest.json").create(br#"{"version": 99}"#).unwrap();
    assert!(Commit::find(&root.join("future")).is_err_and(|failure| failure.message.contains("newer reelproof")));
}

#[test]
fn in_a_folder() {
    check(&open(tempfile::tempdir().unwrap().path().to_str().unwrap()));
}

#[test]
#[ignore = "needs an S3 server; run by `make e2e`"]
fn in_a_bucket() {
    let bucket = std::env::var("REELPROOF_E2E_BUCKET").expect("REELPROOF_E2E_BUCKET is set");
    let key = format!("store-{:x}", rand::random::<u64>());
    let root = open(&format!("s3://{bucket}/{key}"));
    check(&root);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let settings = runtime.block_on(aws_config::from_env().region("us-east-1").load());
    let client =
        aws_sdk_s3::Client::from_conf(aws_sdk_s3::config::Builder::from(&settings).force_path_style(true).build());
    runtime.block_on(client.create_multipart_upload().bucket(bucket).key(format!("{key}/left/behind")).send()).unwrap();
    let (left, now, hour) = (root.join("left"), std::time::SystemTime::now(), Duration::from_hours(1));
    assert!(left.unfinished_uploads(now - hour, true).unwrap().is_empty());
    assert_eq!(left.unfinished_uploads(now + hour, true).unwrap(), ["behind"]);
    assert!(left.unfinished_uploads(now + hour, false).unwrap().is_empty());
}

#[test]
fn the_cache_is_bounded_and_drops_what_is_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::new(folder.path().into(), 10_000);
    for key in 0..30 {
        cache.put(&key.to_string(), &[key; 1000]);
        assert!(std::fs::read_dir(folder.path()).unwrap().count() < 10);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert_eq!((cache.get("29"), cache.get("0")), (Some(vec![29; 1000]), None));
    std::fs::write(folder.path().join("29"), [0; 1032]).unwrap();
    assert_eq!(cache.get("29"), None);
}
