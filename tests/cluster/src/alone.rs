//! Tests that stop the operator or the store, and so run one at a time.

use std::process::Command;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::{Space, eventually, output_of, rclone, repository, variable, weights_hash};

fn shell(command: &str) -> String {
    output_of(Command::new("sh").args(["-c", command]).current_dir(repository("")), "").unwrap()
}

fn three_phases(space: &Space, name: &str) -> Value {
    let data = |file: &str| json!([{"uri": space.uri(&format!("inputs/{file}"))}]);
    let phases = json!([
        {"name": "sft", "sft": space.sft(1500)},
        {"name": "grpo", "model": "phase://sft", "grpo": {"data": data("counts.json"), "prompt": "plain", "steps": 500, "batchSize": 1, "sampling": {"maxNewTokens": 20}}},
        {"name": "orpo", "model": "phase://grpo", "orpo": {"data": data("pairs.json"), "steps": 2500}},
    ]);
    space.resource(
        "TrainingRun",
        name,
        json!({"storage": space.storage(name), "checkpoint": {"everySteps": 50}, "retries": 8, "phases": phases}),
    )
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn twenty_evictions_and_kills_a_restart_and_an_outage_change_no_bit() {
    let (space, folder, mut rng) = (Space::new("chaos"), tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(1));
    let count = json!({"media": "first.mkv", "question": "How many?", "type": "regression", "answer": "6"});
    for (name, row) in
        [("counts.json", count), ("pairs.json", json!({"media": "first.mkv", "positive": "a", "negative": "b"}))]
    {
        std::fs::write(folder.path().join(name), row.to_string()).unwrap();
    }
    space.upload(folder.path(), "inputs");
    space.apply(three_phases(&space, "calm")).unwrap();
    let calm = space.reaches("trainingrun/calm", "Succeeded");

    space.apply(three_phases(&space, "rough")).unwrap();
    let (began, mut hit) = (Instant::now(), Vec::new());
    for (index, phase) in [["sft"; 6].as_slice(), &["grpo"; 6], &["orpo"; 8]].concat().into_iter().enumerate() {
        let running = || {
            let pods = space
                .get(&format!("pods -l reelproof.io/run=rough,reelproof.io/phase={phase},reelproof.io/stage=work"));
            pods["items"]
                .as_array()?
                .iter()
                .find(|pod| pod["status"]["phase"] == "Running" && !hit.contains(&pod["metadata"]["name"]))
                .cloned()
        };
        let pod = eventually(200, running);
        hit.push(pod["metadata"]["name"].clone());
        if index == 8 {
            let control = variable("REELPROOF_E2E_S3_CONTROL");
            shell(&format!("{control} stop >/dev/null 2>&1"));
            std::thread::sleep(Duration::from_secs(60));
            shell(&format!("{control} start >/dev/null 2>&1"));
        }
        std::thread::sleep(Duration::from_millis(rng.random_range(0..500)));
        if index % 3 == 1 {
            let container =
                pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap().rsplit('/').next().unwrap();
            shell(&format!("{} {container}", variable("REELPROOF_E2E_KILL")));
        } else {
            let (name, namespace) = (pod["metadata"]["name"].as_str().unwrap(), &space.name);
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
            output_of(
                &mut space.command(&format!("create --raw /api/v1/namespaces/{namespace}/pods/{name}/eviction -f -")),
                &eviction.to_string(),
            )
            .unwrap();
        }
        if index == 3 {
            shell("kubectl -n reelproof-system delete pods --all --wait=false");
        }
    }
    let rough = space.reaches("trainingrun/rough", "Succeeded");
    println!("{} pods were stopped in {:.0?}", hit.len(), began.elapsed());
    for phase in 0..3 {
        let [calm, rough] = [&calm, &rough].map(|status| &status["phases"][phase]);
        assert!(rough["reused"] == false && rough["output"] != calm["output"]);
        assert_eq!(weights_hash(&rough["output"]), weights_hash(&calm["output"]));
    }
    let stored = rclone(&["cat", "--exclude", "*.safetensors", &space.uri("rough")]);
    let seen = [
        stored,
        space.get("reelproof,jobs,pods,events").to_string(),
        space.kubectl("logs -l reelproof.io/run --tail=-1"),
        shell("kubectl -n reelproof-system logs -l app.kubernetes.io/name --tail=-1"),
    ];
    assert!(seen.iter().all(|text| !text.is_empty() && !text.contains(&variable("AWS_SECRET_ACCESS_KEY"))));
}

/// Puts the one-file install back.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        // Best effort: a second panic would hide the test's own.
        let _ = output_of(Command::new("kubectl").args(["apply", "-f"]).arg(repository("manifests/install.yaml")), "");
    }
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn the_chart_installs_fails_over_upgrades_and_leaves_the_runs_behind() {
    let (space, outside, _restore) = (Space::new("chart"), Space::new("outside"), Restore);
    shell("kubectl -n reelproof-system delete deployment reelproof-operator --cascade=foreground");
    let helm = |verb: &str, flags: &str| {
        shell(&format!("helm {verb} test charts/reelproof -n {} --wait --timeout 2m {flags}", space.name))
    };
    helm("install", "--take-ownership --force-conflicts");
    let may =
        |who: &str, what: &str| output_of(&mut outside.command(&format!("auth can-i {what} --as {who}")), "").is_ok();
    let operator = format!("system:serviceaccount:{}:test-operator", space.name);
    assert!(may(&operator, "create jobs") && !may(&operator, "get secrets") && !may(&operator, "patch jobs"));
    ["view", "edit"].into_iter().for_each(|role| {
        drop(outside.kubectl(&format!("create rolebinding {role} --clusterrole {role} --user {role}")))
    });
    assert!(
        may("view", "list trainingruns") && !may("view", "create trainingruns") && may("edit", "create trainingruns")
    );

    let leader =
        || space.get("lease/test-operator")["spec"]["holderIdentity"].as_str()?.split('_').next().map(String::from);
    space.apply(space.run("first", 1000, json!({}))).unwrap();
    eventually(60, || (!space.kubectl("get jobs").is_empty()).then_some(()));
    let old = leader().unwrap();
    let metrics = space.kubectl(&format!("get --raw /api/v1/namespaces/{}/pods/{old}:8080/proxy/metrics", space.name));
    assert!(
        metrics.contains("reelproof_leader{} 1") && metrics.contains(r#"reelproof_resources{kind="TrainingRun""#),
        "{metrics}"
    );
    let container = space.get(&format!("pod/{old}"))["status"]["containerStatuses"][0]["containerID"].take();
    shell(&format!("{} {}", variable("REELPROOF_E2E_KILL"), container.as_str().unwrap().rsplit('/').next().unwrap()));
    let killed = Instant::now();
    space.kubectl(&format!("delete pod {old} --wait=false"));
    eventually(20, || leader().filter(|new| *new != old));
    eventually(20 - killed.elapsed().as_secs(), || {
        (!space.kubectl("get jobs -l reelproof.io/stage=work").is_empty()).then_some(())
    });
    println!("work went on {:.1?} after the leader was killed", killed.elapsed());
    let output = space.reaches("trainingrun/first", "Succeeded")["phases"][0]["output"].take();
    assert_eq!(space.kubectl("get jobs --no-headers").lines().count(), 2);

    space.kubectl(r#"patch crd sftjobs.reelproof.io --type json -p [{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/queue"}]"#);
    helm(
        "upgrade",
        &format!(
            "--force-conflicts --set watchNamespace={0},dashboard=true,networkPolicy.workerNamespaces={{{0}}}",
            space.name
        ),
    );
    assert!(space.get("crd sftjobs.reelproof.io").to_string().contains("LocalQueue") && !may(&operator, "create jobs"));
    for space in [&outside, &space] {
        space.apply(space.run("second", 1, json!({}))).unwrap();
    }
    space.reaches("trainingrun/second", "Succeeded");
    assert!(outside.get("trainingrun/second")["status"].is_null());

    shell(&format!("helm uninstall test -n {} --wait", space.name));
    assert!(space.get("trainingrun/first")["status"]["state"] == "Succeeded" && !weights_hash(&output).is_empty());
    assert!(space.apply(space.run("invalid", 0, json!({}))).unwrap_err().contains("steps"));
    space.kubectl("delete trainingrun/first --cascade=foreground --timeout=60s");
    assert!(!weights_hash(&output).is_empty());
}
