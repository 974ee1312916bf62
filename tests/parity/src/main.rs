//! Our results against those that `oracle/make_expected.py` took from transformers and PEFT, in f32.

mod sampler;
mod subject;

use std::sync::atomic::AtomicBool;

use candle_core::Device;
use reelproof_model::{BaseName, Gradients, Ops, Precision, Softmax};
use reelproof_scoring::{advantages, target_text};
use reelproof_spec::{Order, Outcome, PromptStyle};
use reelproof_store::{Cache, Secrets};
use reelproof_train::{Group, add_group_gradient};
use reelproof_worker::{Host, carry_out};
use serde_json::{Value, json};

use crate::subject::{Expected, REAL, Size, Subject, TINY, fetch, fixture, relative_error, rows};

/// The largest relative errors allowed. For gradients it holds for each tensor on its own.
#[derive(Clone, Copy)]
struct Tolerance {
    logits: f64,
    losses: f64,
    gradients: f64,
}

const F32: Tolerance = Tolerance { logits: 1e-3, losses: 1e-3, gradients: 1e-3 };
const FIXED16: Tolerance = Tolerance { logits: 3e-3, losses: 2e-2, gradients: 3e-2 };
/// About PyTorch's own error in bf16, which `oracle/bf16_error.py` prints.
const BF16: Tolerance = Tolerance { logits: 3e-2, losses: 2e-1, gradients: 3e-1 };

fn prompts_and_logits(subject: &Subject, tolerance: Tolerance) {
    let policy = subject.model.policy(Some(&subject.adapter(0))).unwrap();
    for (size, pixels) in [("native", None), ("reduced", Some(subject.size.reduced_pixels))] {
        for (index, row) in rows().iter().enumerate() {
            let (name, prompt) = (format!("{size}.{index}"), subject.prompt(row, pixels));
            assert_eq!(prompt.tokens, subject.expected.tokens(&format!("{name}.tokens")), "{name}");
            let reply = subject.model.reply(&target_text(row, PromptStyle::Plain)).unwrap();
            assert_eq!(reply, subject.expected.tokens(&format!("{name}.reply")), "{name}");
            let prefix = policy.prefix(&prompt, prompt.tokens.len() - 3).unwrap();
            let logits = policy.next_logits(&prefix, &[prefix.rest(&prompt)]).unwrap();
            subject.assert_close(&format!("{name}.logits"), &logits, tolerance.logits);
        }
    }
}

fn sft_gradients(subject: &Subject, tolerance: Tolerance) {
    let (adapter, mut sum, mut loss) = (subject.adapter(0), Gradients::default(), 0.0);
    let policy = subject.model.policy(Some(&adapter)).unwrap();
    let replies: Vec<_> =
        (0..rows().len()).map(|index| subject.expected.tokens(&format!("reduced.{index}.reply"))).collect();
    let tokens = replies.concat().len() as f32;
    for (row, reply) in rows().iter().zip(&replies) {
        let prompt = subject.prompt(row, Some(subject.size.reduced_pixels));
        let slopes = |_, log_probs: &[f32]| {
            loss -= log_probs.iter().sum::<f32>() / tokens;
            vec![-1.0 / tokens; log_probs.len()]
        };
        policy.training_pass(&prompt).unwrap().backward(&[reply], Softmax::PLAIN, slopes, &mut sum).unwrap();
    }
    subject.assert_gradients("sft", loss, &sum.of(&adapter).unwrap(), tolerance.losses, tolerance.gradients);
}

fn grpo_gradients(subject: &Subject, tolerance: Tolerance) {
    let (model, adapter, mut sum) = (&subject.model, subject.adapter(0), Gradients::default());
    let (policy, reference) =
        (model.policy(Some(&adapter)).unwrap(), model.policy(Some(&subject.adapter(5000))).unwrap());
    let replies = [0, 1, 2, 3].map(|index| subject.expected.tokens(&format!("grpo.{index}.tokens")));
    let prompt = subject.prompt(&rows()[0], Some(subject.size.reduced_pixels));
    let group = Group {
        prompt: &prompt,
        replies: &replies.each_ref().map(Vec::as_slice),
        advantages: &advantages(&[2.3, 0.0, 1.0, 2.3]),
        softmax: Softmax { temperature: 0.8, banned: model.banned() },
        beta: 0.4,
        weight: 1.0,
    };
    let (loss, _) = add_group_gradient(policy.training_pass(&prompt).unwrap(), &reference, group, &mut sum).unwrap();
    subject.assert_gradients("grpo", loss as f32, &sum.of(&adapter).unwrap(), tolerance.losses, tolerance.gradients);
}

/// Through a whole job: warm-up, cosine decay, clipping, weight decay and accumulation over three rows.
fn loss_trace(subject: &Subject, precision: &str, tolerance: Tolerance) {
    let folder = tempfile::tempdir().unwrap();
    let base = BaseName { name: subject.files.base.display().to_string(), revision: None };
    subject.adapter(0).save(folder.path(), &subject.model, &base).unwrap();
    let video = json!({"maxFrames": 4, "maxPixelsPerFrame": subject.size.reduced_pixels});
    let common = json!({"model": folder.path(), "storage": {"uri": folder.path().join("storage")}, "precision": precision, "video": video});
    let sft = json!({
        "data": [{"uri": fixture("rows.json")}], "prompt": "plain", "tuning": {"lora": {"rank": subject.size.rank}},
        "steps": 10, "learningRate": 1e-3, "warmupRatio": 0.2, "weightDecay": 0.5, "maxGradNorm": 0.5,
    });
    let mut order: Order = serde_json::from_value(json!({"spec": {"common": common, "work": {"sft": sft}}})).unwrap();
    let output = loop {
        let cache = Cache::new(folder.path().join("cache"), 1 << 30);
        let host = Host { secrets: Secrets::Environment, cache, on_progress: &|_| {}, stop: &AtomicBool::new(false) };
        match carry_out(&order, host).outcome {
            Outcome::Prepared { pins } => order.pins = Some(pins),
            Outcome::Finished { output } => break output,
            Outcome::Failed(failure) => panic!("{failure}"),
        }
    };
    let metrics = std::fs::read_to_string(format!("{output}/metrics.jsonl")).unwrap();
    let losses: Vec<_> = metrics
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["loss"].as_f64().unwrap() as f32)
        .collect();
    let expected = subject.expected.floats("trace");
    let worst =
        losses.iter().zip(&expected).map(|(&got, &expected)| relative_error(&[got], &[expected])).fold(0.0, f64::max);
    println!("trace: {worst:.1e}");
    assert!(losses.len() == 10 && worst < tolerance.losses, "{losses:?} is not {expected:?}");
}

fn check(size: Size, ops: Ops, trace: Option<&str>) {
    let tolerance = match ops.arithmetic() {
        "avx2-fixed16" => FIXED16,
        "avx512-bf16" | "portable-bf16" => BF16,
        _ => F32,
    };
    println!("{} in {}", size.name, ops.arithmetic());
    let subject = Subject::new(size, ops);
    prompts_and_logits(&subject, tolerance);
    sft_gradients(&subject, tolerance);
    grpo_gradients(&subject, tolerance);
    trace.into_iter().for_each(|precision| loss_trace(&subject, precision, tolerance));
}

#[test]
fn tiny_model_portable_f32() {
    check(TINY, Ops::portable(Device::Cpu, Precision::F32), None);
}

#[test]
fn tiny_model_portable_bf16() {
    check(TINY, Ops::portable(Device::Cpu, Precision::Bf16), None);
}

#[test]
fn tiny_model_tuned_f32() {
    check(TINY, Ops::tuned_cpu(Precision::F32), Some("f32"));
}

#[test]
fn tiny_model_tuned_bf16() {
    check(TINY, Ops::tuned_cpu(Precision::Bf16), Some("bf16"));
}

#[test]
fn real_model_tuned_f32() {
    check(REAL, Ops::tuned_cpu(Precision::F32), Some("f32"));
}

#[test]
fn real_model_tuned_bf16() {
    check(REAL, Ops::tuned_cpu(Precision::Bf16), Some("bf16"));
}

/// True bf16 operands, which a CPU without bf16 instructions would otherwise never try on real weights.
#[test]
fn real_model_portable_bf16() {
    check(REAL, Ops::portable(Device::Cpu, Precision::Bf16), None);
}

#[test]
fn real_text_model() {
    let (files, expected) = (fetch("hf://HuggingFaceTB/SmolLM2-135M-Instruct"), Expected::load("text"));
    let model = reelproof_model::Model::load(&files.base, Ops::tuned_cpu(Precision::F32)).unwrap();
    let (prompt, policy) = (model.prompt(None, &rows()[2].question).unwrap(), model.policy(None).unwrap());
    assert_eq!(prompt.tokens, expected.tokens("tokens"));
    let prefix = policy.prefix(&prompt, 5).unwrap();
    let logits: Vec<_> =
        policy.next_logits(&prefix, &[prefix.rest(&prompt)]).unwrap().remove(0).into_iter().step_by(97).collect();
    assert!(relative_error(&logits, &expected.floats("logits")) < F32.logits);
}
