//! What a command has printed and stored.

use std::path::{Path, PathBuf};
use std::process::Output;

use candle_core::{DType, Device, Tensor};
use serde_json::Value;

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

/// Some fields of each line.
pub fn columns(lines: &[Value], fields: &[&str]) -> Value {
    lines.iter().map(|line| fields.iter().map(|&name| line[name].clone()).collect::<Value>()).collect()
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
