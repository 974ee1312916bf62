//! Queues, gangs, limits in time, and what a run says while it waits. Stand-ins play Kueue's and Volcano's parts.

use std::time::Instant;

use serde_json::{Value, json};

use crate::support::{Space, eventually, explanation, output_of, resumed_step};

fn work(space: &Space, what: &str) -> Vec<Value> {
    serde_json::from_value(space.get(&format!("{what} -l reelproof.io/stage=work"))["items"].take()).unwrap()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn kueue_admits_and_preempts_a_job_at_no_cost_in_retries() {
    let space = Space::new("kueue");
    space.apply(space.run("queued", 1_000_000, json!({"queue": "team", "retries": 0}))).unwrap();
    let admit = || {
        space.status_when("trainingrun/queued", |status| explanation(status).contains("admitted in the queue team"));
        let job = eventually(30, || {
            <[Value; 1]>::try_from(work(&space, "jobs")).ok().filter(|[job]| job["spec"]["suspend"] == true)
        })[0]
            .take();
        assert_eq!(job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], "team");
        // Kueue adds its flavour's node labels as it lets a Job go.
        let patch =
            json!({"spec": {"suspend": false, "template": {"spec": {"nodeSelector": {"kubernetes.io/os": "linux"}}}}});
        space.kubectl(&format!("patch job/{} --type merge -p {patch}", name(&job)));
        let status = space.status_when("trainingrun/queued", |status| {
            status["state"] == "Running" && status["phases"][0]["progress"]["step"].as_u64() > Some(0)
        });
        (job, status["phases"][0]["progress"]["step"].as_u64())
    };
    let (job, step) = admit();
    assert_eq!(space.get(&format!("job/{}", name(&job)))["metadata"]["generation"], 2);
    assert!(!space.get("jobs -l reelproof.io/stage=prepare").to_string().contains("queue-name"));
    space.kubectl(&format!(r#"patch job/{} --type merge -p {{"spec":{{"suspend":true}}}}"#, name(&job)));
    admit();
    assert!(resumed_step(&space.kubectl("logs -l reelproof.io/stage=work --tail=-1")) >= step);
    assert_eq!(space.get("sftjobs")["items"][0]["status"]["attempt"]["failures"], 0);
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn volcano_gets_a_group_with_all_of_a_job_s_pods() {
    let space = Space::new("volcano");
    space.kubectl("delete crd podgroups.scheduling.volcano.sh --ignore-not-found");
    space.apply(space.run("gang", 3, json!({"resources": {"nodes": 2}, "pod": {"volcanoQueue": "team"}}))).unwrap();
    space.status_when("trainingrun/gang", |status| explanation(status).contains("install Volcano"));
    let version = json!({"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let spec = json!({"group": "scheduling.volcano.sh", "scope": "Namespaced", "names": {"kind": "PodGroup", "plural": "podgroups"}, "versions": [version]});
    space.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "podgroups.scheduling.volcano.sh"}, "spec": spec})).unwrap();

    let (pods, node) = (
        eventually(60, || Some(work(&space, "pods")).filter(|pods| pods.len() == 2)),
        space.get("nodes")["items"][0].take(),
    );
    for pod in pods {
        let group = space.get(&format!(
            "podgroup/{}",
            pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"].as_str().unwrap()
        ));
        assert!(
            group["spec"] == json!({"minMember": 2, "queue": "team"})
                && pod["spec"]["schedulerName"] == "volcano"
                && pod["spec"]["nodeName"].is_null()
        );
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name(&pod)}, "target": {"kind": "Node", "name": name(&node)}});
        output_of(&mut space.command("create -f -"), &binding.to_string()).unwrap();
    }
    space.reaches("trainingrun/gang", "Succeeded");
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn a_run_says_within_five_seconds_what_it_waits_for() {
    let space = Space::new("why");
    let mut no_secret = space.storage("storage");
    no_secret["secretRef"]["name"] = "absent".into();
    let cases = [
        (json!({"storage": no_secret}), None, r#"secret "absent" not found"#),
        (
            json!({"pod": {"volumes": [{"mountPath": "/data", "claimName": "absent"}]}}),
            None,
            r#"persistentvolumeclaim "absent" not found"#,
        ),
        (json!({"pod": {"volumes": [{"mountPath": "/data", "hostPath": "/"}]}}), None, "violates PodSecurity"),
        (json!({"pod": {"labels": {"not valid": "a"}}}), None, "Invalid value"),
        (json!({"resources": {"gpus": 16}}), None, "Insufficient nvidia.com/gpu"),
        (json!({}), Some("pods=0"), "exceeded quota: pods"),
        (json!({}), Some("count/jobs.batch=0"), "exceeded quota: count"),
    ];
    for (index, (settings, quota, words)) in cases.into_iter().enumerate() {
        if let Some(quota) = quota {
            space.kubectl(&format!("create quota {} --hard={quota}", quota.split(['=', '/']).next().unwrap()));
            eventually(30, || {
                space.get("quota")["items"]
                    .as_array()?
                    .iter()
                    .all(|quota| quota["status"]["hard"].is_object())
                    .then_some(())
            });
        }
        space.apply(space.run(&format!("run-{index}"), 1, settings.clone())).unwrap();
        // Only the working pod asks for GPUs.
        eventually(60, || (settings["resources"].is_null() || !work(&space, "jobs").is_empty()).then_some(()));
        let began = Instant::now();
        space.status_when(&format!("trainingrun/run-{index}"), |status| explanation(status).contains(words));
        println!("{words}: after {:.1?}", began.elapsed());
        assert!(began.elapsed().as_secs() < 5, "{words}");
    }
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn a_deadline_saves_and_fails_and_a_time_to_live_deletes_only_the_resource() {
    let space = Space::new("limits");
    space.apply(space.run("timed", 1_000_000, json!({"pod": {"activeDeadlineSeconds": 5}}))).unwrap();
    let failed = space.reaches("trainingrun/timed", "Failed");
    assert!(explanation(&failed).starts_with("DeadlineExceeded"), "{failed:#}");
    eventually(60, || work(&space, "pods").is_empty().then_some(()));
    space
        .apply(space.run(
            "timed",
            1_000_000,
            json!({"pod": {"activeDeadlineSeconds": 5}, "ttlSecondsAfterFinished": 1}),
        ))
        .unwrap();
    eventually(30, || space.kubectl("get trainingruns,sftjobs,jobs").is_empty().then_some(()));
    assert!(
        crate::support::rclone(&["lsf", "-R", failed["phases"][0]["checkpoints"].as_str().unwrap()])
            .contains("manifest.json")
    );
}

#[test]
#[ignore = "needs a cluster; run by `make e2e`"]
fn odd_names_run_beside_malformed_resources_and_the_command_line_follows_them() {
    let (space, other, folder) = (Space::new("names"), Space::new("other"), tempfile::tempdir().unwrap());
    // Each passes its schema, and can't be parsed.
    let mut huge = space.resource("SFTJob", "huge", space.sft(1));
    huge["spec"]["resources"] = json!({"cpu": -1});
    space.apply(huge).unwrap();
    space.kubectl(
        r#"patch sftjob/huge --subresource status --type merge -p {"status":{"attempt":{"number":99999999999}}}"#,
    );

    let names = ["a", "b"].map(|last| format!("0.{}{last}", "x".repeat(60)));
    let phases = ["a", "b"].map(|last| json!({"name": format!("{}{last}", "9".repeat(62)), "sft": space.sft(1)}));
    for name in &names {
        space.apply(space.resource("TrainingRun", name, json!({"phases": phases}))).unwrap();
    }
    let reelproof = |arguments: String| {
        output_of(&mut space.reelproof(folder.path(), &format!("{arguments} -n {}", space.name)), "").unwrap()
    };
    let log = reelproof(format!("logs --follow {}", names[0]));
    assert_eq!(log.matches("the output is at").count(), 2, "{log}");
    let shown = reelproof(format!("status --watch {}", names[1]));
    assert!(shown.contains(&format!("TrainingRun {}: Succeeded", names[1])) && shown.contains("1/1"), "{shown}");
    reelproof(format!("report {} --out page.html", names[0]));
    assert!(std::fs::read_to_string(folder.path().join("page.html")).unwrap().contains("Training: 1 steps"));
    assert!(explanation(&space.reaches("sftjob/huge", "Failed")).starts_with("InvalidSpec"));

    let elsewhere = format!("run://{}/{}", names[0], phases[0]["name"].as_str().unwrap());
    other.apply(other.run("reader", 1, json!({"model": elsewhere}))).unwrap();
    other.status_when("trainingrun/reader", |status| explanation(status).contains("there is no TrainingRun"));
}
