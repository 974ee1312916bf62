use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use candle_core::{DType, Device, Tensor};
use serde_json::{Value, json};
use tempfile::TempDir;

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
}

pub fn signal(process: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", process.id())]).status().unwrap().success());
}

/// Every value of a folder's tensors, in the order of their names.
pub fn tensors_in(folder: &Path) -> Vec<f32> {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "safetensors"));
    let tensors = files.flat_map(|file| candle_core::safetensors::load(file, &Device::Cpu).unwrap());
    let values = |tensor: Tensor| tensor.to_dtype(DType::F32).unwrap().flatten_all().unwrap().to_vec1().unwrap();
    std::collections::BTreeMap::from_iter(tensors).into_values().flat_map(values).collect()
}

/// Relative, in L2.
pub fn distance(got: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(got.len(), expected.len());
    let gap: f32 = got.iter().zip(expected).map(|(got, expected)| (got - expected).powi(2)).sum();
    (gap / expected.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

/// `base` with the fields of `more`.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn sft(more: Value) -> Value {
    json!({"name": "sft", "sft": with(json!({"data": [{"uri": "rows.json"}], "steps": 3, "learningRate": 0.01}), more)})
}

pub fn grpo(more: Value) -> Value {
    let base = json!({"data": [{"uri": "counts.json"}], "prompt": "plain", "steps": 3, "groupSize": 16, "learningRate": 0.01, "sampling": {"maxNewTokens": 20}});
    json!({"name": "grpo", "grpo": with(base, more)})
}

pub fn orpo(more: Value) -> Value {
    json!({"name": "orpo", "orpo": with(json!({"data": [{"uri": "pairs.json"}], "steps": 3, "learningRate": 0.01}), more)})
}

pub fn curate(name: &str, uri: &str, step: Value) -> Value {
    json!({"name": name, "curate": with(json!({"data": [{"uri": uri}]}), step)})
}

/// Some fields of each line.
pub fn columns(lines: &[Value], fields: &[&str]) -> Value {
    lines.iter().map(|line| fields.iter().map(|&name| line[name].clone()).collect::<Value>()).collect()
}

pub struct Ran {
    pub code: Option<i32>,
    pub json: Value,
    pub log: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!log.contains("panicked"), "{log}");
        Self { code: output.status.code(), json: serde_json::from_slice(&output.stdout).unwrap_or_default(), log }
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.log);
        self
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        assert_eq!(self.code, Some(65), "{}", self.log);
        assert!(words.iter().all(|word| self.log.contains(word)), "{words:?} are not all in: {}", self.log);
    }

    pub fn phase(&self, index: usize) -> &Value {
        &self.json["status"]["phases"][index]
    }

    pub fn condition(&self, kind: &str) -> &Value {
        self.json["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|condition| condition["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    pub fn file(&self, phase: usize, name: &str) -> PathBuf {
        Path::new(self.phase(phase)["output"].as_str().unwrap()).join(name)
    }

    pub fn text(&self, phase: usize, name: &str) -> String {
        std::fs::read_to_string(self.file(phase, name)).unwrap()
    }

    /// One metric, step by step.
    pub fn series(&self, phase: usize, name: &str) -> Vec<f64> {
        self.lines(phase, "metrics.jsonl").iter().map(|line| line[name].as_f64().unwrap()).collect()
    }

    pub fn weights(&self, phase: usize) -> Vec<f32> {
        tensors_in(&self.file(phase, ""))
    }

    pub fn lines(&self, phase: usize, name: &str) -> Vec<Value> {
        self.text(phase, name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn report(&self, phase: usize) -> Value {
        serde_json::from_str(&self.text(phase, "report.json")).unwrap()
    }
}

pub fn eval(more: Value) -> Value {
    let base = json!({"benchmarks": [{"name": "custom", "uri": "quiz.json"}], "prompts": ["plain"], "sampling": {"maxNewTokens": 4}});
    json!({"name": "eval", "eval": with(base, more)})
}

impl Project {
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
