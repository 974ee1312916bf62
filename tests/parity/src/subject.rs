//! A model under test, its inputs, and what it should compute.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use reelproof_data::{Row, read_rows};
use reelproof_feed::{Media, ModelFiles, rng};
use reelproof_model::{Adapter, Model, Ops, Policy, Prompt};
use reelproof_scoring::Prompts;
use reelproof_spec::{Common, PromptStyle, Video};
use reelproof_store::{Access, Secrets};
use reelproof_worker::ModelPin;

#[derive(Clone, Copy)]
pub struct Size {
    pub name: &'static str,
    pub reference: &'static str,
    pub rank: usize,
    pub reduced_pixels: u32,
    /// How many values of each tensor the expected file holds. For a tiny model's adapter that is all of them.
    kept: usize,
}

pub const TINY: Size =
    Size { name: "tiny", reference: "fixtures/tiny-smolvlm", rank: 4, reduced_pixels: 48 * 48, kept: 4096 };
pub const QWEN25: Size =
    Size { name: "qwen2.5-vl", reference: "fixtures/tiny-qwen2.5-vl", reduced_pixels: 16_000, ..TINY };
pub const QWEN3: Size = Size { name: "qwen3-vl", reference: "fixtures/tiny-qwen3-vl", ..QWEN25 };
pub const REAL: Size = Size {
    name: "real",
    reference: "hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    rank: 16,
    reduced_pixels: 256 * 256,
    kept: 64,
};

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

pub fn copy_of(model: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(fixture(model)).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

pub fn prompt_for(model: &Model, row: &Row, most_pixels: Option<u32>) -> Prompt {
    let video = Video { max_frames: Some(4), max_pixels_per_frame: most_pixels, ..Video::default() };
    let visual = row.media.as_ref().map(|name| {
        let (vision, access) =
            (model.architecture.vision().unwrap(), Access::new(&Common::default(), Secrets::Environment));
        let media = Media::at(access.open(&fixture(name).to_str().unwrap().into()).unwrap()).unwrap();
        model.visual(media.read_for(vision, &video, 0).unwrap()).unwrap()
    });
    model.prompt(visual.as_ref(), &Prompts::default().question(row, PromptStyle::Plain, None).unwrap()).unwrap()
}

pub fn last_logits(policy: &Policy, prompt: &Prompt) -> Vec<f32> {
    let prefix = policy.prefix(prompt, prompt.tokens.len() - 3).unwrap();
    policy.next_logits(&prefix, &[prefix.rest(prompt)]).unwrap().to_vec2().unwrap().remove(0)
}

pub fn rows() -> Vec<Row> {
    read_rows("rows.json", &std::fs::read(fixture("rows.json")).unwrap()).unwrap()
}

pub fn fetch(reference: &str) -> ModelFiles {
    // One at a time, so that a model is downloaded once.
    static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let (_turn, access) = (TURN.lock(), Access::new(&Common::default(), Secrets::Environment));
    ModelPin::resolve(&access, &reference.into()).and_then(|pin| pin.fetch(&access)).unwrap()
}

fn length(values: impl Iterator<Item = f32>) -> f64 {
    values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

/// Infinite for what isn't a number, so that no maximum can drop it.
pub fn relative_error(got: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(got.len(), expected.len());
    let error =
        length(got.iter().zip(expected).map(|(got, expected)| got - expected)) / length(expected.iter().copied());
    if error.is_nan() { f64::INFINITY } else { error }
}

pub struct Expected(HashMap<String, Tensor>);

impl Expected {
    pub fn load(name: &str) -> Self {
        Self::read(&fixture(&format!("../expected/{name}.safetensors")))
    }

    pub fn read(file: &Path) -> Self {
        Self(candle_core::safetensors::load(file, &Device::Cpu).unwrap())
    }

    pub fn tokens(&self, name: &str) -> Vec<u32> {
        self.0[name].to_dtype(DType::U32).unwrap().to_vec1().unwrap()
    }

    pub fn floats(&self, name: &str) -> Vec<f32> {
        self.0[name].to_vec1().unwrap()
    }
}

pub struct Subject {
    pub size: Size,
    pub files: ModelFiles,
    pub model: Model,
    pub expected: Expected,
    /// Scales the adapters by this much more than 1, so that bf16 rounds differently.
    pub nudge: Cell<f32>,
}

impl Subject {
    pub fn new(size: Size, ops: Ops) -> Self {
        let files = fetch(size.reference);
        Self {
            size,
            model: Model::open(&files.base, ops).unwrap(),
            files,
            expected: Expected::load(size.name),
            nudge: Cell::new(0.0),
        }
    }

    /// With both factors of every pair non-zero, by the oracle's formula.
    pub fn adapter(&self, seed: u32) -> Adapter {
        self.adapter_within(seed, 0.03)
    }

    /// GRPO's loss is a small difference unless the reference is far from the policy, so a tiny model's is larger.
    pub fn reference_adapter(&self) -> Adapter {
        self.adapter_within(5000, if self.size.name == REAL.name { 0.03 } else { 0.15 })
    }

    fn adapter_within(&self, seed: u32, bound: f32) -> Adapter {
        let bound = bound * (1.0 + self.nudge.get());
        let shaped = Adapter::fresh(&self.model, self.size.rank, 2.0, &mut rng(0, "", &[])).unwrap();
        let fill = |(tensor, seed): (Tensor, u32)| {
            let noise = (0..tensor.elem_count() as u32).map(|index| {
                let bits = index.wrapping_add(seed.wrapping_mul(1_000_003)).wrapping_mul(2_654_435_761);
                (((bits ^ (bits >> 15)).wrapping_mul(2_246_822_519) >> 8) as f32 / 8_388_608.0 - 1.0) * bound
            });
            Tensor::from_iter(noise, tensor.device()).unwrap().reshape(tensor.shape()).unwrap()
        };
        shaped.with_tensors(&shaped.tensors().into_iter().zip(seed..).map(fill).collect::<Vec<_>>())
    }

    pub fn prompt(&self, row: &Row, most_pixels: Option<u32>) -> Prompt {
        prompt_for(&self.model, row, most_pixels)
    }

    /// Each tensor on its own: its length, and its values at the places that the oracle kept.
    pub fn assert_close(&self, name: &str, tensors: &[Vec<f32>], tolerance: f64) {
        let (lengths, values) =
            (self.expected.floats(&format!("{name}.lengths")), self.expected.floats(&format!("{name}.values")));
        assert_eq!(tensors.len(), lengths.len());
        let (mut values, mut worst) = (values.into_iter(), 0.0_f64);
        let most = if name.starts_with("full.") { 128 } else { self.size.kept };
        let longest = f64::from(lengths.iter().copied().fold(0.0, f32::max));
        for (index, (tensor, expected_length)) in tensors.iter().zip(lengths).enumerate() {
            let kept: Vec<_> = tensor.iter().copied().step_by((tensor.len() / most) | 1).take(most).collect();
            let error = relative_error(&kept, &values.by_ref().take(kept.len()).collect::<Vec<_>>());
            let error = error.max(relative_error(&[length(tensor.iter().copied()) as f32], &[expected_length]));
            // A key bias without rotation has no gradient in theory, and only rounding in practice.
            let error = if f64::from(expected_length) < 1e-7 * longest {
                length(tensor.iter().copied()) / longest
            } else {
                error
            };
            assert!(error < tolerance, "{name}: tensor {index} is off by {error}");
            worst = worst.max(error);
        }
        println!("{name}: {worst:.1e}");
    }

    pub fn assert_gradients(&self, name: &str, loss: f32, gradients: &[Tensor], of_loss: f64, of_gradients: f64) {
        let error = relative_error(&[loss], &self.expected.floats(&format!("{name}.loss")));
        println!("{name}.loss: {error:.1e}");
        assert!(error < of_loss, "{name}: the loss {loss} is off by {error}");
        let gradients: Vec<_> =
            gradients.iter().map(|gradient| gradient.flatten_all().unwrap().to_vec1().unwrap()).collect();
        self.assert_close(&format!("{name}.gradients"), &gradients, of_gradients);
    }
}
