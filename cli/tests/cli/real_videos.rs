use std::path::Path;

use serde_json::Value;

use crate::support::{Project, Ran};

#[test]
#[ignore = "needs REELPROOF_VIDEOS, a folder with the videos named in tests/parity/expected/answers.json"]
fn ask_gives_the_greedy_text_of_transformers() {
    let folder = std::env::var("REELPROOF_VIDEOS").expect("REELPROOF_VIDEOS is set");
    let expected: Value = serde_json::from_str(include_str!("../../../tests/parity/expected/answers.json")).unwrap();
    let (frames, tokens) = (expected["frames"].to_string(), expected["newTokens"].to_string());
    assert_eq!(expected["answers"].as_object().unwrap().len(), 8);
    for (video, answer) in expected["answers"].as_object().unwrap() {
        let (project, video) = (Project::new(), Path::new(&folder).join(video));
        let mut command =
            project.command(&["ask", "hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct", video.to_str().unwrap()]);
        command.args([
            expected["question"].as_str().unwrap(),
            "--precision",
            "f32",
            "--max-frames",
            &frames,
            "--max-new-tokens",
            &tokens,
        ]);
        assert_eq!(
            &Ran::from(command.args(["-o", "json"]).output().unwrap()).succeeded().json["answer"],
            answer,
            "{video:?}"
        );
    }
}
