//! Night after night: moving models, regressions and promotion.

use std::path::Path;

use serde_json::{Value, json};

use crate::pods::Pods;
use crate::server::serve;
use crate::support::{Project, Ran, eval, sft, tensors_in, with};

/// Runs an EvalSchedule once.
fn night(project: &Project, model: &Value, more: Value) -> Ran {
    let template =
        with(eval(json!({}))["eval"].take(), json!({"model": model, "video": {"maxFrames": 4}, "retries": 0}));
    let spec = with(json!({"schedule": "@daily", "template": template}), more);
    project.write("nightly.yaml", json!({"apiVersion": "reelproof.io/v1alpha1", "kind": "EvalSchedule", "metadata": {"name": "nightly"}, "spec": spec}));
    let mut ran = project.ran(&["run", "nightly.yaml", "-o", "json"]);
    ran.json["status"]["phases"] = json!([ran.json["status"]]);
    ran
}

fn read(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_worse_model_regresses_once_and_the_best_one_is_promoted() {
    let project = Project::new();
    project.write_quiz(8);
    let trained = project.run(json!([project.teach("A"), project.teach("B")])).succeeded();
    let ([good, bad], (hook, calls)) =
        ([0, 1].map(|phase| trained.phase(phase)["output"].clone()), serve(|_, _| (200, json!("ok"))));
    let settings = json!({"promote": {"to": "best"}, "webhook": {"url": format!("{hook}/reward")}});
    let run = |model: &Value| night(&project, model, settings.clone()).succeeded();
    let promoted = || read(project.path("best/promotion.json"))["model"].take();

    assert!(run(&bad).condition("Regressed").is_null() && promoted() == bad);
    let best = run(&good);
    assert!(best.condition("Regressed").is_null() && promoted() == good && calls.bodies().is_empty());
    assert_eq!(read(project.path("best/report.json")), best.report(0));
    assert_eq!(
        project.run(json!([with(eval(json!({})), json!({"model": "best"}))])).succeeded().phase(0)["metrics"]["score"],
        100.0
    );

    // The replies are known, so only the comparison is made.
    let worse = run(&bad);
    assert!(
        worse.condition("Regressed")["message"].as_str().unwrap().starts_with("custom.plain fell to 0.0 from 100.0")
    );
    assert!(worse.phase(0)["reused"] == true && worse.phase(0)["metrics"]["promoted"] == 0.0 && promoted() == good);
    assert_eq!(
        [&worse.report(0)["checks"][0]["bestOutput"], &calls.bodies()[0]["output"]],
        [&best.phase(0)["output"], &worse.phase(0)["output"]]
    );
    assert!(
        worse.report(0)["trend"].as_array().unwrap().len() == 3
            && worse.text(0, "report.html").contains("8 turned wrong")
    );
    let unchanged = run(&bad);
    assert!(
        unchanged.phase(0)["output"] == worse.phase(0)["output"]
            && unchanged.condition("Regressed")["status"] == "True"
            && calls.bodies().len() == 1
    );

    // Other questions start a trend of their own, and never replace the model that these chose.
    project.write_quiz(9);
    night(&project, &bad, settings.clone()).assert_refused(&["promote.to", "another metric, benchmark or protocol"]);
    assert!(night(&project, &bad, json!({})).succeeded().condition("Regressed").is_null());
    night(&project, &bad, json!({"promote": {"to": "model"}})).assert_refused(&["holds other files"]);
}

#[test]
fn a_checkpoint_is_the_model_that_its_job_would_have_ended_with() {
    let stacked = || vec![with(sft(json!({"tuning": {"lora": {"rank": 3}}})), json!({"name": "first"}))];
    for (tuning, earlier) in [(json!({}), Vec::new()), (json!({}), stacked()), (json!({"full": {}}), stacked())] {
        let project = Project::new();
        let training = |steps: u32| {
            let settings = json!({"checkpoint": {"everySteps": 1, "keep": 9}, "model": if earlier.is_empty() { "model" } else { "phase://first" }});
            json!(
                [
                    &earlier[..],
                    &[with(sft(json!({"steps": steps, "schedule": "constant", "tuning": tuning})), settings)]
                ]
                .concat()
            )
        };
        let exported = |model: &str, folder: &str| {
            project.ran(&["export", model, "--out", folder, "--precision", "f32"]).succeeded();
            tensors_in(&project.path(folder))
        };
        let [short, long] = [2, 4].map(|steps| project.run(training(steps)).succeeded().phase(earlier.len()).clone());
        let checkpoint = |which: &str| format!("{}?checkpoint={which}", long["checkpoints"].as_str().unwrap());
        assert_eq!(exported(&checkpoint("2"), "a"), exported(short["output"].as_str().unwrap(), "b"));
        assert_eq!(exported(&checkpoint("latest"), "c"), exported(long["output"].as_str().unwrap(), "d"));
        assert_eq!(read(project.path("a/lineage.json"))["jobs"][earlier.len()]["step"], 2);
        project.ran(&["export", &checkpoint("7"), "--out", "e"]).assert_refused(&["no checkpoint of step 7"]);
    }
}

#[test]
fn the_best_checkpoint_and_one_under_evaluation_survive_retention() {
    let project = Project::new();
    project.write_quiz(2);
    let training = json!([with(
        sft(json!({"steps": 1_000_000, "batchSize": 1})),
        json!({"checkpoint": {"everySteps": 5, "keep": 1}})
    )]);
    let steps = || {
        Vec::from_iter(
            project
                .checkpoints()
                .iter()
                .map(|file| file.parent().unwrap().file_name().unwrap().to_string_lossy().parse::<u64>().unwrap()),
        )
    };
    let train_on = || {
        let (before, process) =
            (steps().pop(), project.manifest(training.clone()).stdout(std::process::Stdio::piped()).spawn().unwrap());
        while steps().pop() <= before.map(|step| step + 10) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        crate::support::signal(&process, "TERM");
        (
            Ran::from(process.wait_with_output().unwrap()).phase(0)["checkpoints"].as_str().unwrap().to_owned(),
            steps().pop().unwrap(),
        )
    };
    night(&project, &json!("run://test/sft?checkpoint=latest"), json!({}))
        .assert_refused(&["there is no TrainingRun test"]);
    let (place, best) = train_on();
    let first =
        night(&project, &json!("run://test/sft?checkpoint=latest"), json!({"promote": {"to": "best"}})).succeeded();
    assert_eq!(first.phase(0)["model"], format!("{place}?checkpoint={best}"));

    let (_, chosen) = train_on();
    let mut waiting =
        Pods::new(&project, with(eval(json!({})), json!({"model": format!("{place}?checkpoint=latest")}))).prepared();
    let (_, newest) = train_on();
    assert_eq!(steps(), [best, chosen, newest]);
    assert_eq!(waiting.finish(1).report(0)["protocol"]["model"], format!("{place}?checkpoint={chosen}"));
    let (_, newest) = train_on();
    assert_eq!(steps(), [best, newest]);
    assert_eq!(
        night(&project, &json!("run://test/sft?checkpoint=best"), json!({})).succeeded().phase(0)["output"],
        first.phase(0)["output"]
    );
}

#[test]
fn a_later_night_on_an_empty_disk_takes_its_features_from_storage() {
    let project = Project::new();
    project.write_quiz(3);
    let adapter = project.run(json!([sft(json!({}))])).succeeded().phase(0)["output"].clone();
    let expected = project
        .run(json!([with(eval(json!({})), json!({"model": adapter, "storage": {"uri": "elsewhere"}}))]))
        .succeeded();
    night(&project, &json!("model"), json!({})).succeeded();
    std::fs::remove_dir_all(project.path("cache")).unwrap();

    // With the same stamps, but nothing that could be decoded.
    for clip in (0..3).map(|index| project.path(&format!("{index}.mkv"))) {
        let stamp = clip.metadata().unwrap();
        std::fs::write(&clip, vec![0; stamp.len() as usize]).unwrap();
        std::fs::File::open(&clip).unwrap().set_modified(stamp.modified().unwrap()).unwrap();
    }
    assert_eq!(
        night(&project, &adapter, json!({})).succeeded().text(0, "predictions.jsonl"),
        expected.text(0, "predictions.jsonl")
    );

    project.write_quiz(2);
    night(&project, &adapter, json!({})).succeeded();
    let series = project.path("reelproof-storage/series").read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(series.join("features").read_dir().unwrap().count(), 2);
}
