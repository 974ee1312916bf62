use std::path::Path;

use serde_json::{Value, json};

use crate::pods::Pods;
use crate::support::{Project, eval, sft, with};

fn gc(project: &Project, flags: &[&str]) -> Vec<String> {
    let found = project.ran(&[&["gc", "reelproof-storage", "-o", "json"], flags].concat()).succeeded().json;
    found["garbage"].as_object().unwrap().keys().cloned().collect()
}

fn exists(output: &Value) -> bool {
    Path::new(output.as_str().unwrap()).join("../manifest.json").exists()
}

const NOW: [&str; 3] = ["--min-age", "0", "--delete"];

#[test]
fn only_what_an_edit_left_behind_is_freed_and_only_when_asked() {
    let project = Project::new();
    let run = |steps: u32| {
        project
            .run(json!([with(sft(json!({"steps": steps})), json!({"checkpoint": {"everySteps": 1}}))]))
            .succeeded()
            .phase(0)
            .clone()
    };
    let (old, new) = (run(3), run(4));
    let stray = Path::new(new["output"].as_str().unwrap()).with_file_name("0123456789abcdef");
    for folder in [&stray, &project.path("reelproof-storage/outputs/notes")] {
        std::fs::create_dir(folder).and_then(|()| std::fs::write(folder.join("file"), "a")).unwrap();
    }
    assert!(gc(&project, &["--delete"]).is_empty());
    let listed = gc(&project, &["--min-age", "0"]);
    let kinds: Vec<_> = listed.iter().map(|path| path.split('/').next().unwrap()).collect();
    assert!(
        kinds == ["checkpoints", "outputs", "outputs", "pins"] && exists(&old["output"]) && stray.exists(),
        "{listed:?}"
    );

    assert_eq!(gc(&project, &NOW), listed);
    assert!(
        !exists(&old["output"]) && !stray.exists() && project.path("reelproof-storage/outputs/notes/file").exists()
    );
    assert!(run(4)["reused"] == true && project.checkpoints().len() == 2 && gc(&project, &NOW).is_empty());
    project
        .ran(&["gc", "reelproof-storage", "--forget", "local/tes"])
        .assert_refused(&["no owner or series has that name"]);
    gc(&project, &[&NOW[..], &["--forget", "local/test"]].concat());
    assert!(!exists(&new["output"]) && project.checkpoints().is_empty() && run(4)["reused"] == false);
}

#[test]
fn what_a_kept_output_a_series_or_a_waiting_job_refers_to_stays() {
    let project = Project::new();
    project.write_quiz(2);
    let output = |phase: Value| project.run(json!([phase])).succeeded().phase(0)["output"].clone();
    let base = output(sft(json!({"tuning": {"full": {}}})));
    let adapter = output(with(sft(json!({})), json!({"model": base})));
    let [awaited, unwanted] = [4, 5].map(|steps| output(sft(json!({"steps": steps}))));
    let night = output(with(eval(json!({"series": "nights"})), json!({"model": adapter})));
    let mut waiting = Pods::new(&project, with(sft(json!({})), json!({"model": awaited})));
    waiting.order["owner"] = json!({"name": "team/waiting", "id": "1", "mentions": []});
    let mut waiting = waiting.prepared();

    gc(&project, &[&NOW[..], &["--forget", "local/test"]].concat());
    assert_eq!([&base, &adapter, &night, &awaited, &unwanted].map(exists), [true, true, true, true, false]);
    waiting.finish(1);
    gc(&project, &[&NOW[..], &["--forget", "nights"]].concat());
    assert_eq!([&base, &adapter, &night, &awaited].map(exists), [false, false, false, true]);
}
