//! A model under test, its inputs, and what it should compute.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use reelproof_data::{Row, read_rows};
use reelproof_feed::{ModelFiles, read_clip, rng};
use reelproof_model::{Adapter, Model, Ops, Prompt};
use reelproof_scoring::question_text;
use reelproof_spec::{Common, PromptStyle, Video};
use reelproof_store::{Access, Secrets};
use reelproof_worker::ModelPin;

#[derive(Clone, Copy)]
pub struct Size {
    pub name: &'static str,
    pub reference: &'static str,
    pub rank: usize,
    pub reduced_pixels: usize,
    /// How many values of each tensor the expected file holds. For the tiny model that is all of them.
    kept: usize,
}

pub const TINY: Size =
    Size { name: "tiny", reference: "fixtures/tiny-smolvlm", rank: 4, reduced_pixels: 48 * 48, kept: 4096 };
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
        Self(candle_core::safetensors::load(fixture(&format!("../expected/{name}.safetensors")), &Device::Cpu).unwrap())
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
}

impl Subject {
    pub fn new(size: Size, ops: Ops) -> Self {
        let files = fetch(size.reference);
        Self { size, model: Model::load(&files.base, ops).unwrap(), files, expected: Expected::load(size.name) }
    }

    /// With both factors of every pair non-zero, by the oracle's formula.
    pub fn adapter(&self, seed: u32) -> Adapter {
        let shaped = Adapter::fresh(&self.model, self.size.rank, 2.0, &mut rng(0, "", &[])).unwrap();
        let fill = |(tensor, seed): (Tensor, u32)| {
            let noise = (0..tensor.elem_count() as u32).map(|index| {
                let bits = index.wrapping_add(seed.wrapping_mul(1_000_003)).wrapping_mul(2_654_435_761);
                (((bits ^ (bits >> 15)).wrapping_mul(2_246_822_519) >> 8) as f32 / 8_388_608.0 - 1.0) * 0.03
            });
            Tensor::from_iter(noise, &Device::Cpu).unwrap().reshape(tensor.shape()).unwrap()
        };
        shaped.with_tensors(&shaped.tensors().into_iter().zip(seed..).map(fill).collect::<Vec<_>>())
    }

    pub fn prompt(&self, row: &Row, most_pixels: Option<usize>) -> Prompt {
        let (vision, video) = (self.model.vision().unwrap(), Video { max_frames: Some(4), ..Video::default() });
        let clip = row.media.as_ref().map(|name| read_clip(row, &fixture(name), &video).unwrap());
        let visual = clip.map(|clip| vision.encode(&vision.resize(&clip, most_pixels)).unwrap());
        self.model.prompt(visual.as_ref(), &question_text(row, PromptStyle::Plain)).unwrap()
    }

    /// Each tensor on its own: its length, and its values at the places that the oracle kept.
    pub fn assert_close(&self, name: &str, tensors: &[Vec<f32>], tolerance: f64) {
        let (lengths, values) =
            (self.expected.floats(&format!("{name}.lengths")), self.expected.floats(&format!("{name}.values")));
        assert_eq!(tensors.len(), lengths.len());
        let (mut values, mut worst) = (values.into_iter(), 0.0_f64);
        for (index, (tensor, expected_length)) in tensors.iter().zip(lengths).enumerate() {
            let kept: Vec<_> =
                tensor.iter().copied().step_by((tensor.len() / self.size.kept) | 1).take(self.size.kept).collect();
            let error = relative_error(&kept, &values.by_ref().take(kept.len()).collect::<Vec<_>>());
            let error = error.max(relative_error(&[length(tensor.iter().copied()) as f32], &[expected_length]));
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
