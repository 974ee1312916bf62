//! A folder to run commands in.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Ran, sft, with};

/// A folder with a tiny model in `model`, its media, and `rows.json`.
pub struct Project(TempDir);

fn copy_files(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for file in std::fs::read_dir(from).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file()) {
        std::fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

impl Project {
    pub fn new() -> Self {
        Self::of("tiny-smolvlm")
    }

    pub fn of(model: &str) -> Self {
        let (project, fixtures) = (
            Self(tempfile::tempdir().unwrap()),
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/parity/fixtures"),
        );
        copy_files(&fixtures, project.0.path());
        copy_files(&fixtures.join(model), &project.path("model"));
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        std::fs::write(self.path(name), content.to_string()).unwrap();
    }

    pub fn shell(&self, script: &str) {
        assert!(
            Command::new("sh").args(["-ec", script]).current_dir(self.0.path()).status().unwrap().success(),
            "{script}"
        );
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_reelproof"));
        command.args(arguments).current_dir(self.0.path());
        command.env("REELPROOF_CACHE", self.path("cache")).env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }

    /// Writes `run.yaml`, with the tiny model and `phases`, and returns the command that runs it.
    pub fn manifest(&self, phases: Value) -> Command {
        let spec = json!({"model": "model", "video": {"maxFrames": 4}, "retries": 0, "phases": phases});
        self.write("run.yaml", json!({"apiVersion": "reelproof.io/v1alpha1", "kind": "TrainingRun", "metadata": {"name": "test"}, "spec": spec}));
        self.command(&["run", "run.yaml", "-o", "json"])
    }

    pub fn run(&self, phases: Value) -> Ran {
        Ran::from(self.manifest(phases).output().unwrap())
    }

    /// Rows that the tiny model now and then gets right by chance: any one digit from 1 to 9 is near enough.
    pub fn write_rewardable_rows(&self) {
        let row = |clip| json!({"media": clip, "question": "How many?", "type": "regression", "answer": "6", "evidence": ["There are six."]});
        self.write("counts.json", json!([row("first.mkv"), row("second.mkv")]));
        let pair = |clip, positive, negative| json!({"media": clip, "positive": positive, "negative": negative});
        self.write("pairs.json", json!([pair("first.mkv", "a", "b"), pair("second.mkv", "b", "a")]));
    }

    /// The manifests of the stored checkpoints, from the oldest.
    pub fn checkpoints(&self) -> Vec<PathBuf> {
        let inside =
            |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        let steps = inside(self.path("reelproof-storage/checkpoints")).flat_map(inside);
        let mut manifests: Vec<_> =
            steps.map(|step| step.join("manifest.json")).filter(|manifest| manifest.exists()).collect();
        manifests.sort();
        manifests
    }

    pub fn wait_for_checkpoints(&self, count: usize) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.checkpoints().len() < count {
            assert!(Instant::now() < deadline, "no checkpoint appeared");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Writes `quiz.json`: a question on each of `clips` videos, whose answer is always A.
    pub fn write_quiz(&self, clips: usize) {
        let row = |index: usize| {
            let clip = format!("{index}.mkv");
            std::fs::copy(self.path("first.mkv"), self.path(&clip)).unwrap();
            let category = ["even", "odd"][index % 2];
            json!({"id": index, "media": clip, "question": format!("Q{index}?"), "options": ["x", "y"], "answer": "A", "category": category})
        };
        self.write("quiz.json", Value::from_iter((0..clips).map(row)));
    }

    /// A phase that teaches the tiny model to give one answer to the whole quiz.
    pub fn teach(&self, answer: &str) -> Value {
        let rows = std::fs::read_to_string(self.path("quiz.json")).unwrap();
        self.write(&format!("{answer}.json"), rows.replace(r#""answer":"A""#, &format!(r#""answer":"{answer}""#)));
        let settings = json!({"data": [{"uri": format!("{answer}.json")}], "prompt": "plain", "steps": 40, "batchSize": 2, "tuning": {"full": {}}});
        with(sft(settings), json!({"name": answer.to_lowercase()}))
    }

    pub fn ran(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }
}

pub fn signal(process: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", process.id())]).status().unwrap().success());
}
