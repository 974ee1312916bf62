//! What each release wrote, in `tests/released`, which every later version must open. Never change those files.

use std::path::{Path, PathBuf};

use reelproof_crds::{JobStatus, RunStatus, ScheduleStatus, read_manifest};
use reelproof_spec::to_json;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::pods::Pods;
use crate::support::{Project, distance, eval, tensors_in, with};

/// Where the files say that they were made.
const THEN: &str = "/data";

fn released(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released/0.1.0").join(path)
}

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let to = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &to)
        } else {
            std::fs::copy(entry.path(), to).map(drop).unwrap()
        }
    }
}

fn read(file: &str) -> Value {
    serde_json::from_slice(&std::fs::read(released(file)).unwrap()).unwrap()
}

fn keeps_its_spec_and_status<Status: Serialize + DeserializeOwned>(file: &str) {
    let resource = read(file);
    read_manifest(&resource.to_string()).unwrap();
    // The API server writes 1.0 as 1.
    let plain = |status: &Value| status.to_string().replace(".0,", ",").replace(".0}", "}");
    assert_eq!(plain(&to_json(&Status::deserialize(&resource["status"]).unwrap())), plain(&resource["status"]));
}

#[test]
fn resources_open_whole() {
    keeps_its_spec_and_status::<RunStatus>("run.json");
    keeps_its_spec_and_status::<JobStatus>("job.json");
    keeps_its_spec_and_status::<ScheduleStatus>("schedule.json");
}

#[test]
fn a_checkpoint_resumes_to_the_output_that_it_led_to() {
    let (project, mut phase) = (Project::new(), read("run.json")["spec"]["phases"][0].take());
    phase["precision"] = "f32".into();
    let place = Pods::new(&project, phase.clone()).alone().succeeded().json["checkpoints"].take();
    copy(&released("checkpoint"), &Path::new(place.as_str().unwrap()).join("0000000002"));
    let ran = project.run(json!([phase])).succeeded();
    assert!(ran.log.contains("resuming after step 2") && ran.series(0, "loss").len() == 3, "{}", ran.log);
    assert!(distance(&ran.weights(0), &tensors_in(&released("adapter"))) < 1e-3);
}

#[test]
fn an_adapter_is_evaluated_against_its_old_report() {
    let project = Project::new();
    copy(&released("adapter"), &project.path("adapter"));
    let config = std::fs::read_to_string(released("adapter/adapter_config.json")).unwrap();
    project.write("adapter/adapter_config.json", config.replace(THEN, &project.path("").to_string_lossy()));
    let settings = with(
        read("run.json")["spec"]["phases"][1]["eval"].take(),
        json!({"baseline": {"report": released("evaluation")}}),
    );
    let ran = project.run(json!([with(eval(settings), json!({"model": "adapter", "precision": "f32"}))])).succeeded();
    assert_eq!(ran.phase(0)["metrics"]["baselineScore"], read("run.json")["status"]["phases"][1]["metrics"]["score"]);
    project.ran(&["report", &released("adapter").to_string_lossy()]).succeeded();
}
