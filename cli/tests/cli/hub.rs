//! A gated model, on a stand-in for the hub.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tiny_http::{Response, Server};

use crate::pods::Pods;
use crate::support::{Project, sft, with};

/// Serves the project's model to whoever has the token, and notes the files that were asked for.
fn serve(project: &Project) -> (String, Arc<Mutex<Vec<String>>>) {
    let (server, asked, folder) =
        (Server::http("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default(), project.path("model"));
    let found = (format!("http://{}", server.server_addr()), asked.clone());
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let name = request.url().rsplit('/').next().unwrap().to_owned();
            let files = folder
                .read_dir()
                .into_iter()
                .flatten()
                .map(|file| json!({"rfilename": file.unwrap().file_name().to_str()}));
            let response = match request.headers().iter().any(|header| header.value == "Bearer hush-hush") {
                false => Response::from_data([]).with_status_code(401),
                true if request.url().starts_with("/api/") => {
                    Response::from_data(json!({"sha": "a".repeat(40), "siblings": Vec::from_iter(files)}).to_string())
                }
                true => Response::from_data(std::fs::read(folder.join(&name)).unwrap()),
            };
            asked.lock().unwrap().push(name);
            request.respond(response).unwrap();
        }
    });
    found
}

fn job<'a>(project: &'a Project, endpoint: &str, token: &str) -> Pods<'a> {
    std::fs::create_dir_all(project.path("secrets/hub")).unwrap();
    project.write("secrets/hub/HF_TOKEN", token);
    Pods::new(
        project,
        with(
            sft(json!({})),
            json!({"model": "hf://some/gated", "hub": {"endpoint": endpoint, "secretRef": {"name": "hub"}}}),
        ),
    )
}

#[test]
fn a_gated_model_is_fetched_once_and_then_read_from_storage() {
    let project = Project::of("tiny-qwen2.5-vl");
    let (endpoint, asked) = serve(&project);
    job(&project, &endpoint, "wrong").alone().assert_refused(&["gated", "hub.secretRef"]);
    let mut pods = job(&project, &endpoint, "hush-hush").prepared();
    assert!(std::mem::take(&mut *asked.lock().unwrap()).contains(&"model-00002-of-00002.safetensors".into()));
    let ran = pods.finish(1);
    assert!(asked.lock().unwrap().is_empty() && !ran.log.contains("hush-hush"));
    assert!(ran.text(0, "adapter_config.json").contains(r#""base_model_name_or_path": "some/gated""#));
}

#[test]
fn an_unknown_architecture_is_refused_before_its_weights_are_fetched() {
    let project = Project::new();
    project.write("model/config.json", json!({"model_type": "qwen3_vl_moe"}));
    let (endpoint, asked) = serve(&project);
    job(&project, &endpoint, "hush-hush")
        .alone()
        .assert_refused(&["hf://some/gated@", "the architecture qwen3_vl_moe is not supported"]);
    assert!(asked.lock().unwrap().iter().all(|name| !name.ends_with(".safetensors")));
}

#[test]
fn a_data_set_is_read_from_the_hub_with_its_archive() {
    let project = Project::new();
    project.shell("cp -r model local; zip -q model/videos.zip first.mkv");
    project.write("model/train.csv", "video,question,answer\nfirst.mkv,Why?,So");
    let (endpoint, asked) = serve(&project);
    let mut pods = job(&project, &endpoint, "hush-hush");
    pods.order["spec"]["common"]["model"] = "local".into();
    pods.order["spec"]["work"]["sft"]["data"][0]["uri"] = "hf://datasets/some/set/train.csv".into();
    assert_eq!(pods.prepared().finish(1).series(0, "loss").len(), 3);
    assert!(asked.lock().unwrap().contains(&"videos.zip".into()));
}
