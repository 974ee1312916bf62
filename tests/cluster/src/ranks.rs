//! Qwen2.5-VL, several pods, and GPUs.

use std::collections::BTreeMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use serde_json::{Value, json};

use crate::support::{Space, explanation, rclone, repository};

fn qwen(space: &Space, kind: &str, name: &str, spec: Value) -> Value {
    let mut resource = space.resource(kind, name, spec);
    resource["spec"]["model"] = space.uri("inputs/tiny-qwen2.5-vl").into();
    (resource["spec"]["storage"], resource["spec"]["video"]["maxPixelsPerFrame"]) = (space.storage(name), 8000.into());
    resource
}

fn full_tuning(space: &Space, name: &str, nodes: u32, steps: u32, checkpoint: Value) -> Value {
    let data = [json!({"uri": space.uri("inputs/rows.json")})];
    let spec = json!({
        "data": data, "tuning": {"full": {"trainVision": true}}, "precision": "f32", "steps": steps, "learningRate": 1e-4,
        "resources": {"nodes": nodes}, "checkpoint": checkpoint, "retries": 0,
    });
    qwen(space, "SFTJob", name, spec)
}

fn tensors(folder: &Path) -> BTreeMap<String, Vec<f32>> {
    tensors_of(folder, ".safetensors")
}

/// By name, from the files with that ending. Where several files have a name, they hold its shares, in order.
fn tensors_of(folder: &Path, ending: &str) -> BTreeMap<String, Vec<f32>> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.to_str().unwrap().ends_with(ending));
    files.sort();
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (name, tensor) in files.iter().flat_map(|file| candle_core::safetensors::load(file, &Device::Cpu).unwrap()) {
        let values = |tensor: Tensor| tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>();
        all.entry(name).or_default().extend(values(tensor).unwrap());
    }
    all
}

fn download(uri: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    rclone(&["copy", uri, folder.path().to_str().unwrap()]);
    folder
}

fn only_folder_in(folder: &Path) -> std::path::PathBuf {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).find(|path| path.is_dir()).unwrap()
}

/// Relative, in L2.
fn distance(pairs: impl Iterator<Item = (f32, f32)>) -> f64 {
    let squares = |(got, expected): (f32, f32)| (f64::from(got - expected).powi(2), f64::from(expected).powi(2));
    let (gap, length) = pairs.map(squares).fold((0.0, 0.0), |sum, term| (sum.0 + term.0, sum.1 + term.1));
    (gap / length).sqrt()
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn a_run_with_qwen_succeeds() {
    let space = Space::new("qwen");
    let (uri, sampling) = (space.uri("inputs/rows.json"), json!({"maxNewTokens": 16}));
    let sft =
        json!({"data": [{"uri": uri}], "prompt": "plain", "tuning": {"full": {}}, "steps": 150, "learningRate": 3e-3});
    let eval =
        json!({"benchmarks": [{"name": "custom", "uri": uri}], "prompts": ["plain"], "sampling": {"maxNewTokens": 60}});
    let phases = json!([
        {"name": "sft", "sft": sft},
        {"name": "grpo", "model": "phase://sft", "resources": {"nodes": 2}, "grpo": {"data": [{"uri": uri}], "steps": 2, "sampling": sampling}},
        {"name": "eval", "model": "phase://grpo", "resources": {"nodes": 2}, "eval": eval},
    ]);
    space.apply(qwen(&space, "TrainingRun", "7b.like", json!({"phases": phases}))).unwrap();
    assert_eq!(space.reaches("trainingrun/7b.like", "Succeeded")["phases"][2]["metrics"]["score"], 100);
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn two_pods_train_as_one_and_each_holds_half_of_the_optimiser() {
    let space = Space::new("two");
    let [(first_of_one, one), (first_of_two, two)] = [("one", 1), ("two", 2)].map(|(name, nodes)| {
        space.apply(full_tuning(&space, name, nodes, 10, json!({"everySteps": 1, "keep": 10}))).unwrap();
        let status = space.reaches(&format!("sftjob/{name}"), "Succeeded");
        assert_eq!(status["reused"], false);
        (
            download(&space.uri(&format!("{name}/checkpoints"))),
            tensors(download(status["output"].as_str().unwrap()).path()),
        )
    });
    let first_step = |checkpoints: &Path| only_folder_in(&only_folder_in(checkpoints).join("0000000001"));
    let (first_of_one, first_of_two) = (first_step(first_of_one.path()), first_step(first_of_two.path()));

    // After one step, Adam's first moment is a tenth of the gradient.
    let [expected, got] = [&first_of_one, &first_of_two].map(|folder| tensors_of(folder, "first_moment.safetensors"));
    let gradient =
        distance(expected.iter().flat_map(|(name, expected)| got[name].iter().copied().zip(expected.iter().copied())));
    let start = tensors(&repository("tests/parity/fixtures/tiny-qwen2.5-vl"));
    let changes = start.iter().flat_map(|(name, start)| two[name].iter().zip(&one[name]).zip(start));
    let change = distance(changes.map(|((two, one), start)| (two - start, one - start)));
    let size = |folder: &Path, rank: u32| {
        folder.join(format!("rank-000{rank}-first_moment.safetensors")).metadata().unwrap().len() as f64
    };
    let shares = [0, 1].map(|rank| size(&first_of_two, rank) / size(&first_of_one, 0));
    println!("gradient {gradient:.1e}, change in weights {change:.1e}, shares {shares:.3?}");
    assert!(gradient < 1e-5 && change < 1e-3 && shares.iter().all(|share| (0.48..0.52).contains(share)));

    let job = &space.get("jobs -l reelproof.io/job=two,reelproof.io/stage=work")["items"][0]["spec"];
    let service = space.get(&format!("service/{}", job["template"]["spec"]["subdomain"].as_str().unwrap()));
    assert_eq!((&job["completionMode"], &service["spec"]["clusterIP"]), (&json!("Indexed"), &json!("None")));
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn killing_one_pod_restarts_both_from_the_checkpoint() {
    let space = Space::new("killed");
    let job = |name: &str| full_tuning(&space, name, 2, 500, json!({"everySteps": 20}));
    space.apply(job("killed")).unwrap();
    space.status_when("sftjob/killed", |status| status["progress"]["step"].as_u64() > Some(45));
    space.kubectl("delete pod --force --grace-period=0 -l batch.kubernetes.io/job-completion-index=1");
    let killed = space.reaches("sftjob/killed", "Succeeded");
    let log = space.kubectl("logs -l reelproof.io/attempt=2 --tail=-1");
    assert!(log.matches("resuming after step ").count() == 2 && killed["attempt"]["failures"] == 0, "{log}");

    space.apply(job("calm")).unwrap();
    let weights = |status: &Value| tensors(download(status["output"].as_str().unwrap()).path());
    assert!(weights(&killed) == weights(&space.reaches("sftjob/calm", "Succeeded")));
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn pods_with_several_gpus_get_shared_memory_and_too_little_memory_takes_no_pod() {
    let space = Space::new("gpus");
    let job = |name: &str, resources: Value| {
        qwen(&space, "SFTJob", name, json!({"data": [{"uri": space.uri("inputs/rows.json")}], "resources": resources}))
    };
    space.apply(job("large", json!({"gpus": 16, "nodes": 2}))).unwrap();
    space.status_when("sftjob/large", |status| explanation(status).contains("Insufficient nvidia.com/gpu"));
    let pods = space.get("pods -l reelproof.io/stage=work")["items"].take();
    let (mounts, volumes) = (&pods[1]["spec"]["containers"][0]["volumeMounts"], &pods[1]["spec"]["volumes"]);
    assert_eq!((&mounts[1]["mountPath"], &mounts[1]["name"]), (&json!("/dev/shm"), &volumes[1]["name"]));
    assert_eq!(volumes[1]["emptyDir"], json!({"medium": "Memory", "sizeLimit": "16Gi"}));

    space.apply(job("small", json!({"memory": "64Mi"}))).unwrap();
    assert!(explanation(&space.reaches("sftjob/small", "Failed")).starts_with("InsufficientMemory: "));
    assert_eq!(space.get("jobs -l reelproof.io/job=small")["items"].as_array().unwrap().len(), 1);
}
