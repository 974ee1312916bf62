//! Our results against those that `oracle/make_expected.py` took from transformers and PEFT, in f32.

mod qwen;
mod sampler;
mod subject;

use std::sync::atomic::AtomicBool;

use candle_core::{Device, Tensor};
use reelproof_feed::rng;
use reelproof_model::{BaseName, Completion, Gradients, Ops, Policy, Precision, Prompt, Request, Sampler, Softmax};
use reelproof_scoring::{advantages, target_text};
use reelproof_spec::{LossSettings, Order, Outcome, PromptStyle, Variant};
use reelproof_store::{Cache, Secrets};
use reelproof_train::{Lesson, add_pair_gradient};
use reelproof_worker::{Host, Site, carry_out};
use serde_json::{Value, json};

use crate::subject::{
    Expected, QWEN3, QWEN25, REAL, Size, Subject, TINY, fetch, fixture, last_logits, relative_error, rows,
};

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
            subject.assert_close(&format!("{name}.logits"), &[last_logits(&policy, &prompt)], tolerance.logits);
        }
    }
}

fn positions_and_greedy_text(subject: &Subject) {
    let policy = subject.model.policy(Some(&subject.adapter(0))).unwrap();
    for (index, row) in rows().iter().enumerate() {
        let prompt = subject.prompt(row, Some(subject.size.reduced_pixels));
        if subject.size.name.starts_with("qwen") {
            let expected = subject.expected.tokens(&format!("{index}.positions"));
            assert_eq!(prompt.positions.as_flattened(), &expected[..3 * prompt.media_end]);
        }
        let prefix = policy.prefix(&prompt, prompt.media_end.max(1)).unwrap();
        let request = Request { prefix: &prefix, rest: prefix.rest(&prompt), rng: rng(0, "", &[]) };
        let greedy = Sampler { temperature: 0.0, top_p: 1.0, min_new_tokens: 0, max_new_tokens: 24 };
        assert_eq!(
            policy.generate(vec![request], greedy).unwrap()[0].tokens,
            subject.expected.tokens(&format!("{index}.greedy"))
        );
    }
}

/// The oracle's adapter, or every weight of the base and its tower.
#[derive(Clone, Copy, PartialEq)]
enum Tuning {
    Lora,
    Full,
}

impl Tuning {
    fn named(self, name: &str) -> String {
        if self == Self::Full { format!("full.{name}") } else { name.into() }
    }

    /// `run` adds up a loss's gradient, and returns the loss.
    fn check_gradients(
        self,
        subject: &Subject,
        name: &str,
        tolerance: Tolerance,
        run: impl Fn(&Policy, &mut Gradients) -> f32,
    ) {
        let (model, mut sum) = (&subject.model, Gradients::default());
        let (loss, gradients): (_, Vec<Tensor>) = match self {
            Self::Lora => {
                // With results rounded too, one run's noise on the real model is as large as the tolerance, and differs
                // between CPUs. A mean has less of that noise, and all of any fault.
                let runs =
                    if subject.size.name == REAL.name && model.ops().arithmetic() == "portable-bf16" { 4 } else { 1 };
                let once = |index: u8| {
                    // Around zero, so that their own effects cancel.
                    subject.nudge.set(4e-3 * (f32::from(index) - f32::from(runs - 1) / 2.0));
                    run(&model.policy(Some(&subject.adapter(0))).unwrap(), &mut sum) / f32::from(runs)
                };
                let loss = (0..runs).map(once).sum();
                subject.nudge.set(0.0);
                let sums = subject.adapter(0).gradients(&sum).unwrap();
                (loss, sums.into_iter().map(|sum| (sum / f64::from(runs)).unwrap()).collect())
            }
            Self::Full => {
                (run(&model.policy_of(&model.network(true).unwrap()), &mut sum), sum.0.into_values().collect())
            }
        };
        subject.assert_gradients(&self.named(name), loss, &gradients, tolerance.losses, tolerance.gradients);
    }
}

fn sft_loss(subject: &Subject, policy: &Policy, sum: &mut Gradients) -> f32 {
    let mut loss = 0.0;
    let replies: Vec<_> =
        (0..rows().len()).map(|index| subject.expected.tokens(&format!("reduced.{index}.reply"))).collect();
    let tokens = replies.concat().len() as f32;
    for (row, reply) in rows().iter().zip(&replies) {
        let prompt = subject.prompt(row, Some(subject.size.reduced_pixels));
        let slopes = |log_probs: &[f32]| {
            loss -= log_probs.iter().sum::<f32>() / tokens;
            vec![-1.0 / tokens; log_probs.len()]
        };
        policy.backward_alone(&prompt, reply, slopes, sum).unwrap();
    }
    loss
}

/// The oracle's replies to the first row, of which the third was cut short.
fn replies(subject: &Subject) -> (Prompt, [Completion; 4]) {
    let completion = |index: usize| {
        let tokens = subject.expected.tokens(&format!("grpo.{index}.tokens"));
        Completion { tokens, stopped: index != 2, ..Completion::default() }
    };
    (subject.prompt(&rows()[0], Some(subject.size.reduced_pixels)), [0, 1, 2, 3].map(completion))
}

/// Plain GRPO makes a first update with a KL term. A variant makes a second, on replies that the reference drew.
fn grpo_loss(subject: &Subject, variant: Variant, policy: &Policy, sum: &mut Gradients) -> f32 {
    const LONGEST: usize = 64;
    let (model, reference) = (&subject.model, subject.model.policy(Some(&subject.reference_adapter())).unwrap());
    let ((prompt, replies), softmax) = (replies(subject), Softmax { temperature: 0.8, banned: model.banned() });
    let beta = (variant == Variant::Grpo).then_some(0.4);
    let loss = LossSettings { variant: Some(variant), beta, ..LossSettings::default() }.resolved();
    let (mut lesson, mut weight) = (Lesson::new(loss, &replies), 1.0);
    lesson.advantages = advantages(&[2.3, 0.0, 1.0, 2.3], loss.scale_rewards);
    if variant == Variant::Grpo {
        lesson.anchor_to(&reference, &prompt, softmax).unwrap();
    } else {
        let pass = reference.training_pass(&prompt).unwrap();
        let first = lesson.learn(pass, softmax, (1.0, LONGEST), &mut Gradients::default()).unwrap();
        weight = if variant == Variant::Dapo { (replies.len() * LONGEST) as f64 / first.tokens as f64 } else { 1.0 };
    }
    let learned = lesson.learn(policy.training_pass(&prompt).unwrap(), softmax, (weight, LONGEST), sum).unwrap();
    assert_eq!((1..learned.tokens).contains(&learned.clipped_tokens), variant != Variant::Grpo);
    learned.loss as f32
}

fn orpo_loss(subject: &Subject, policy: &Policy, sum: &mut Gradients) -> f32 {
    let (prompt, [chosen, rejected, ..]) = replies(subject);
    let pass = policy.training_pass(&prompt).unwrap();
    add_pair_gradient(pass, [&chosen.tokens, &rejected.tokens], (1.5, 1.0), sum).unwrap().0 as f32
}

#[test]
fn variants_of_grpo() {
    let subject = Subject::new(TINY, Ops::tuned_cpu(Precision::F32));
    for (name, variant) in [("dapo", Variant::Dapo), ("drGrpo", Variant::DrGrpo), ("gspo", Variant::Gspo)] {
        Tuning::Lora.check_gradients(&subject, name, F32, |policy, sum| grpo_loss(&subject, variant, policy, sum));
    }
}

/// Through a whole job: warm-up, cosine decay, clipping, weight decay and accumulation over three rows.
fn loss_trace(subject: &Subject, tuning: Tuning, precision: &str, tolerance: Tolerance) {
    let folder = tempfile::tempdir().unwrap();
    let base = BaseName { name: subject.files.base.display().to_string(), revision: None };
    subject.adapter(0).save(folder.path(), &subject.model, &base).unwrap();
    let video = json!({"maxFrames": 4, "maxPixelsPerFrame": subject.size.reduced_pixels});
    let (model, settings) = match tuning {
        Tuning::Lora => (folder.path(), json!({"lora": {"rank": subject.size.rank}})),
        Tuning::Full => (subject.files.base.as_path(), json!({"full": {"trainVision": true}})),
    };
    let common = json!({"model": model, "storage": {"uri": folder.path().join("storage")}, "precision": precision, "video": video});
    let sft = json!({
        "data": [{"uri": fixture("rows.json")}], "prompt": "plain", "tuning": settings,
        "steps": 10, "learningRate": 1e-3, "warmupRatio": 0.2, "weightDecay": 0.5, "maxGradNorm": 0.5,
    });
    let mut order: Order = serde_json::from_value(json!({"spec": {"common": common, "work": {"sft": sft}}})).unwrap();
    let output = loop {
        let cache = Cache::new(folder.path().join("cache"), 1 << 30);
        let host = Host {
            site: Site::Machine,
            secrets: Secrets::Environment,
            cache,
            on_progress: &|_| {},
            stop: &AtomicBool::new(false),
        };
        match carry_out(&order, host).outcome {
            Outcome::Prepared { pins } => order.pins = Some(pins),
            Outcome::Finished { output } => break output,
            Outcome::Failed(failure) | Outcome::Rejected { failure, .. } => panic!("{failure}"),
        }
    };
    let metrics = std::fs::read_to_string(format!("{output}/metrics.jsonl")).unwrap();
    let losses: Vec<_> = metrics
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["loss"].as_f64().unwrap() as f32)
        .collect();
    let expected = subject.expected.floats(&tuning.named("trace"));
    let worst =
        losses.iter().zip(&expected).map(|(&got, &expected)| relative_error(&[got], &[expected])).fold(0.0, f64::max);
    println!("{}: {worst:.1e}", tuning.named("trace"));
    assert!(losses.len() == 10 && worst < tolerance.losses, "{losses:?} is not {expected:?}");
}

fn check(size: Size, ops: Ops, trace: Option<&str>) {
    let tolerance = match ops.arithmetic() {
        "avx2-fixed16" => FIXED16,
        "avx512-bf16" | "portable-bf16" => BF16,
        _ => F32,
    };
    println!("{} in {}", size.name, ops.arithmetic());
    let (exact, tiny) = (ops.precision() == Precision::F32, size.name != REAL.name);
    let mut subject = Subject::new(size, ops);
    prompts_and_logits(&subject, tolerance);
    if exact && tiny {
        positions_and_greedy_text(&subject);
    }
    let tunings = &[Tuning::Lora, Tuning::Full][..if tiny { 2 } else { 1 }];
    let lean = reelproof_model::Pace { tokens_at_once: 1, recompute: true };
    for pace in [subject.model.pace].into_iter().chain(tiny.then_some(lean)) {
        subject.model.pace = pace;
        for tuning in tunings {
            tuning.check_gradients(&subject, "sft", tolerance, |policy, sum| sft_loss(&subject, policy, sum));
            tuning.check_gradients(&subject, "grpo", tolerance, |policy, sum| {
                grpo_loss(&subject, Variant::Grpo, policy, sum)
            });
            tuning.check_gradients(&subject, "orpo", tolerance, |policy, sum| orpo_loss(&subject, policy, sum));
        }
    }
    for (precision, &tuning) in
        trace.into_iter().flat_map(|precision| tunings.iter().map(move |tuning| (precision, tuning)))
    {
        loss_trace(&subject, tuning, precision, tolerance);
    }
}

fn check_tiny_models(ops: Ops, trace: Option<&str>) {
    [TINY, QWEN25, QWEN3].into_iter().for_each(|size| check(size, ops.clone(), trace));
}

/// In pieces as small, beside these models, as a GPU's are beside a long video.
#[test]
fn tiny_models_portable_f32() {
    check_tiny_models(Ops::portable(Device::Cpu, Precision::F32).with_values_at_once(5000), None);
}

#[test]
fn tiny_models_portable_bf16() {
    check_tiny_models(Ops::portable(Device::Cpu, Precision::Bf16), None);
}

#[test]
fn tiny_models_tuned_f32() {
    check_tiny_models(Ops::tuned_cpu(Precision::F32), Some("f32"));
}

#[test]
fn tiny_models_tuned_bf16() {
    check_tiny_models(Ops::tuned_cpu(Precision::Bf16), Some("bf16"));
}

#[test]
fn real_model_tuned_f32() {
    check(REAL, Ops::tuned_cpu(Precision::F32), Some("f32"));
}

#[test]
fn real_model_tuned_bf16() {
    check(REAL, Ops::tuned_cpu(Precision::Bf16), Some("bf16"));
}

/// bf16 operands and results, as on a GPU.
#[test]
fn real_model_portable_bf16() {
    check(REAL, Ops::portable(Device::Cpu, Precision::Bf16), None);
}

#[test]
fn text_models() {
    let models = [
        ("text", "hf://HuggingFaceTB/SmolLM2-135M-Instruct", 97),
        ("qwen2", "fixtures/tiny-qwen2", 1),
        ("llama", "fixtures/tiny-llama", 1),
    ];
    for (name, reference, stride) in models {
        let (files, expected) = (fetch(reference), Expected::load(name));
        let model = reelproof_model::Model::open(&files.base, Ops::tuned_cpu(Precision::F32)).unwrap();
        let prompt = model.prompt(None, &rows()[2].question).unwrap();
        assert_eq!(prompt.tokens, expected.tokens("tokens"));
        let logits: Vec<_> = last_logits(&model.policy(None).unwrap(), &prompt).into_iter().step_by(stride).collect();
        assert!(relative_error(&logits, &expected.floats("logits")) < F32.logits, "{name}");
    }
}
