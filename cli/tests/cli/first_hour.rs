use serde_json::{Value, json};

use crate::support::{Project, sft};

#[test]
fn init_writes_a_manifest_that_trains_on_a_csv_file_and_is_never_replaced() {
    let project = Project::new();
    project.write_quiz(8);
    let name = "my #1: \"questions\".csv";
    project.write(
        name,
        (0..8)
            .fold("video,question,A,B,answer".to_owned(), |table, clip| table + &format!("\n{clip}.mkv,Which?,x,y,a")),
    );
    let init = ["init", "--data", name, "--model", "model"];
    project.ran(&init).succeeded();
    project.ran(&init).assert_refused(&["run.yaml exists"]);
    project.ran(&["check", "run.yaml"]).succeeded();
    let ran = project.ran(&["run", "run.yaml", "-o", "json"]).succeeded();
    assert!(ran.phase(0)["metrics"]["heldOutLoss"].is_number() && ran.phase(1)["metrics"]["baselineScore"].is_number());

    let schema: Value = serde_json::from_slice(&std::fs::read(project.path("reelproof.schema.json")).unwrap()).unwrap();
    assert_eq!(schema, project.ran(&["schema"]).json);
    project.write(
        "captions.csv",
        "video,caption\n0.mkv,A.\n1.mkv,A.\n2.mkv,A.\n3.mkv,A.\n4.mkv,A.\n5.mkv,A.\n6.mkv,A.\n7.mkv,A.",
    );
    project.ran(&["init", "inner.yaml", "--recipe", "dpl", "--data", name, "--model", "model"]).succeeded();
    project.ran(&["check", "inner.yaml"]).succeeded();
    project.ran(&["init", "ver.yaml", "--recipe", "ver", "--data", name, "--model", "model"]).succeeded();
    project.ran(&["check", "ver.yaml"]).assert_refused(&["row 1: the row has no `reasoning`"]);
}

#[test]
fn an_unknown_field_is_refused_with_the_nearest_name() {
    for (given, meant) in [("learning_rate", "learningRate"), ("epoch", "epochs"), ("bacthSize", "batchSize")] {
        Project::new()
            .run(json!([sft(json!({given: 1}))]))
            .assert_refused(&[&format!("sft.{given}: unknown field; did you mean {meant}?")]);
    }
}

#[test]
fn every_command_has_completions_and_examples_whose_options_exist() {
    let project = Project::new();
    let print = |arguments: &[&str]| String::from_utf8(project.command(arguments).output().unwrap().stdout).unwrap();
    let (help, completions) = (print(&["--help"]), print(&["completions", "bash"]));
    let listed = help.split("Commands:\n").nth(1).unwrap().lines().map_while(|line| line.split_whitespace().next());
    for command in listed.filter(|&command| command != "help") {
        let help = print(&[command, "--help"]);
        let (options, examples) = help.split_once("\nExample").unwrap_or_else(|| panic!("{command} has no example"));
        assert!(
            examples.split_whitespace().filter(|word| word.starts_with("--")).all(|option| options.contains(option)),
            "{help}"
        );
        assert!(completions.contains(&format!("reelproof,{command})")), "{command}");
    }
}
