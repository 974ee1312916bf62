//! The endpoint client against a real OpenAI-compatible server that runs SmolVLM2.

use reelproof_consult::{Endpoint, Panel, Question, Want, YES_OR_NO};
use reelproof_feed::Media;
use reelproof_spec::{Common, Role, Video};
use reelproof_store::{Access, Secrets};
use serde_json::json;

use crate::support::{Project, curate};

#[test]
#[ignore = "needs a server; run by `make real-server`"]
fn a_real_server_describes_frames_and_gives_probabilities() {
    let server = json!({"endpoint": std::env::var("REELPROOF_SERVER").unwrap(), "name": "smolvlm", "concurrency": 2, "timeoutSeconds": 300});
    let (project, colours) = (Project::new(), [("red", [220, 30, 30]), ("blue", [30, 30, 220])]);
    std::fs::create_dir(project.path("frames")).unwrap();
    for (index, (_, colour)) in colours.iter().enumerate() {
        let pixel = |x: u32, y: u32| {
            image::Rgb(if x.abs_diff(128).pow(2) + y.abs_diff(128).pow(2) < 6400 { *colour } else { [255; 3] })
        };
        image::RgbImage::from_fn(256, 256, pixel).save(project.path(&format!("frames/{index}.png"))).unwrap();
    }
    let row =
        |start: f64| json!({"media": "frames", "start": start, "end": start + 0.5, "question": "?", "answer": "a"});
    project.write("circles.json", json!([row(0.0), row(0.5)]));
    let step = json!({"evidence": {"teacher": server, "form": "caption"}, "maxNewTokens": 32});
    let rows = project.run(json!([curate("evidence", "circles.json", step)])).succeeded().lines(0, "data.jsonl");

    let (spec, mut panel) = (serde_json::from_value(server).unwrap(), Panel::default());
    let endpoint = Endpoint::new(Role::Evaluator, &spec, Video::default(), 0, &Secrets::Environment).unwrap().unwrap();
    endpoint.probe().unwrap();
    panel.advisers.insert(Role::Evaluator, Box::new(endpoint));
    let ask = |question: Question| panel.ask(Role::Evaluator, &[question]).unwrap().remove(0).unwrap();
    let folder =
        Access::new(&Common::default(), Secrets::Environment).open(&project.path("frames").to_str().unwrap().into());
    let clip = Media::at(folder.unwrap()).unwrap();
    for (index, (name, _)) in colours.into_iter().enumerate() {
        let support = |shown: usize| {
            // The stock model says Yes to any caption, but can answer this.
            let text = format!("Is the circle {name}? Reply only Yes or No.");
            ask(Question {
                earlier: Vec::new(),
                text,
                media: Some(clip.part([0.5 * shown as f64, 0.5 * shown as f64 + 0.5], 1.0)),
                want: YES_OR_NO,
            })
            .value
        };
        let (of_own, of_other) = (support(index), support(1 - index));
        println!("{}: support {of_own:.3} with its own frame, {of_other:.3} with the other", rows[index]["evidence"]);
        assert!(rows[index]["evidence"][0].as_str().unwrap().contains(name) && of_own > of_other);
    }
    assert!(ask(Question::in_words("Tell a long story.".into(), Want::greedy(3))).cut_short);
}
