//! What the manual shows must work.

use std::path::{Path, PathBuf};

use reelproof_crds::read_manifest;
use serde_json::{Value, json};

use crate::manifest;

fn files(folder: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// A block may be a whole resource, a list of phases, or some fields of a GRPOJob.
fn completed(block: &str) -> String {
    let (kind, mut spec, fields) = match serde_saphyr::from_str::<Value>(block).unwrap() {
        whole if whole.get("apiVersion").is_some() => return block.into(),
        phases @ Value::Array(_) => ("TrainingRun", json!({"model": "m"}), json!({"phases": phases})),
        fields => ("GRPOJob", json!({"model": "m", "data": [{"uri": "d"}]}), fields),
    };
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    manifest(kind, &spec.to_string()[1..spec.to_string().len() - 1])
}

#[test]
fn every_manifest_in_the_manual_is_valid() {
    let pages =
        [files("docs"), files("")].concat().into_iter().filter(|path| path.extension().is_some_and(|it| it == "md"));
    let mut count = 0;
    for page in pages {
        for block in std::fs::read_to_string(&page).unwrap().split("```yaml\n").skip(1) {
            let block = block.split("```").next().unwrap();
            assert_eq!(read_manifest(&completed(block)).err(), None, "{page:?}:\n{block}");
            count += 1;
        }
    }
    assert!(count > 5);
}

#[test]
fn every_failure_reason_has_a_row_with_its_remedy() {
    let source = include_str!("../../spec/src/failure.rs").split("pub enum Reason {").nth(1).unwrap();
    let rows = Vec::from_iter(
        include_str!("../../../docs/failures.md").lines().filter(|line| line.matches(" | ").count() == 2),
    );
    for reason in source.split('}').next().unwrap().split_whitespace().map(|name| name.trim_end_matches(',')) {
        assert!(rows.iter().any(|row| row.starts_with(&format!("| `{reason}` |"))), "{reason}");
    }
}
