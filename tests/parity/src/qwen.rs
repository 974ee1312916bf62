//! What is particular to Qwen: positions in time, its two layouts of names, and its published files.

use std::collections::HashMap;
use std::path::Path;

use candle_core::Device;
use reelproof_feed::Media;
use reelproof_media::Frame;
use reelproof_model::{Architecture, Model, Ops, Precision, Prompt};
use reelproof_spec::{Common, Video};
use reelproof_store::{Access, Secrets};
use serde_json::json;

use crate::subject::{Expected, QWEN3, QWEN25, Size, Subject, copy_of, last_logits, prompt_for, relative_error, rows};

fn open(folder: &Path) -> Model {
    Model::open(folder, Ops::tuned_cpu(Precision::F32)).unwrap()
}

/// For an eight-second clip whose frames are two tokens high and three wide.
fn prompt_at(size: Size, fps: f64) -> (Prompt, String) {
    let (folder, model) = (tempfile::tempdir().unwrap(), Subject::new(size, Ops::tuned_cpu(Precision::F32)).model);
    (0..64).for_each(|index| Frame::new(96, 64).save(folder.path().join(format!("{index}.png"))).unwrap());
    let place =
        Access::new(&Common::default(), Secrets::Environment).open(&folder.path().to_str().unwrap().into()).unwrap();
    let media = Media::new(
        place.clone(),
        reelproof_feed::MediaFiles::find(&place, Some(8.0)).unwrap().unwrap(),
        "",
        Default::default(),
    );
    let video = Video { fps: Some(fps), max_frames: Some(64), max_pixels_per_frame: Some(96 * 64), ..Video::default() };
    let vision = model.architecture.vision().unwrap();
    let mut clip = media.read(&video, vision.spacing(), 0).unwrap();
    let token = if size.name == QWEN3.name { 32 } else { 28 };
    clip.frames.fill(Frame::new(3 * token, 2 * token));
    let prompt = model.prompt(Some(&model.visual(clip).unwrap()), "Why?").unwrap();
    let text = prompt.tokens.iter().map(|&token| model.text(&[token]).unwrap()).collect();
    (prompt, text)
}

#[test]
fn the_frame_rate_reaches_the_positions() {
    // A slice is two frames, and a second is two places.
    for (fps, slices, places_apart) in [(0.5, 2, 8), (2.0, 8, 2), (4.0, 16, 1)] {
        let (prompt, _) = prompt_at(QWEN25, fps);
        let start = (prompt.media_end - 6 * slices) as u32;
        let grid = [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]];
        let expected = (0..slices as u32)
            .flat_map(|slice| grid.map(|[y, x]| [start + slice * places_apart, start + y, start + x]));
        let before = (0..start).map(|place| [place; 3]);
        assert_eq!(prompt.positions, before.chain(expected).collect::<Vec<_>>(), "at {fps} fps");
    }
}

#[test]
fn qwen3_is_told_each_slices_time() {
    // Frames 0, 21, 42 and 63, at eight a second.
    let slice = |seconds| format!("<{seconds} seconds><|vision_start|>{}<|vision_end|>", "<|video_pad|>".repeat(6));
    let (_, text) = prompt_at(QWEN3, 0.5);
    assert!(text.contains(&format!("user\n{}{}Why?", slice("1.3"), slice("6.6"))), "{text}");
}

#[test]
fn both_layouts_of_names_and_of_settings_are_read() {
    let folder = copy_of("tiny-qwen2.5-vl");
    let logits = || {
        let model = open(folder.path());
        last_logits(&model.policy(None).unwrap(), &prompt_for(&model, &rows()[0], None))
    };
    let (expected, mut renamed) = (logits(), HashMap::new());
    for shard in ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"] {
        for (name, tensor) in candle_core::safetensors::load(folder.path().join(shard), &Device::Cpu).unwrap() {
            renamed.insert(name.replace("model.", "model.language_model.").replace("visual.", "model.visual."), tensor);
        }
    }
    std::fs::remove_file(folder.path().join("model.safetensors.index.json")).unwrap();
    candle_core::safetensors::save(&renamed, folder.path().join("model.safetensors")).unwrap();

    let take = |name: &str| {
        let path = folder.path().join(name);
        let settings: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        std::fs::remove_file(path).map(|()| settings).unwrap()
    };
    let nested = take("config.json");
    let mut flat = nested["text_config"].clone();
    (flat["model_type"], flat["vision_config"]) = ("qwen2_5_vl".into(), nested["vision_config"].clone());
    (flat["rope_scaling"], flat["rope_theta"]) = (json!({"type": "mrope", "mrope_section": [2, 3, 1]}), 100.into());
    flat["rope_parameters"].take();
    std::fs::write(folder.path().join("config.json"), flat.to_string()).unwrap();
    std::fs::write(
        folder.path().join("preprocessor_config.json"),
        take("processor_config.json")["image_processor"].to_string(),
    )
    .unwrap();
    assert_eq!(logits(), expected);
}

#[test]
#[ignore = "needs REELPROOF_DATA, a folder with the published settings in qwen2_5_vl_3b and qwen3_vl_4b"]
fn the_published_settings_and_templates_are_read() {
    let data = std::env::var("REELPROOF_DATA").expect("REELPROOF_DATA is set");
    let cases = [
        (
            "qwen2_5_vl_3b",
            "tiny-qwen2.5-vl",
            3_754_622_976,
            "system\nYou are a helpful assistant.\nuser\n<|vision_start|><|video_pad|>",
        ),
        ("qwen3_vl_4b", "tiny-qwen3-vl", 4_437_815_808, "user\n<0.5 seconds><|vision_start|><|video_pad|>"),
    ];
    for (published, tiny, parameters, start) in cases {
        let (published, folder) = (Path::new(&data).join(published), copy_of(tiny));
        let all = Architecture::of(&published).unwrap().parameters(true);
        assert_eq!(all.iter().map(|parameter| parameter.values()).sum::<usize>(), parameters);

        std::fs::remove_file(folder.path().join("chat_template.jinja")).unwrap();
        std::fs::copy(published.join("chat_template.json"), folder.path().join("chat_template.json")).unwrap();
        let model = open(folder.path());
        let tokens = prompt_for(&model, &rows()[0], None).tokens;
        let text =
            tokens.iter().map(|&token| model.text(&[token]).unwrap()).collect::<String>().replace("<|im_start|>", "");
        assert!(
            text.starts_with(start)
                && text.ends_with("<|vision_end|>Which color appears first?\nA. red\nB. blue\nassistant\n"),
            "{text}"
        );
        assert_eq!(model.text(&model.reply("So.").unwrap()).unwrap(), "So.");
    }
}

#[test]
#[ignore = "needs 16 GiB of memory; run by `make full-size`"]
fn a_full_size_forward_pass() {
    let folder = std::path::PathBuf::from(std::env::var("REELPROOF_FULL_SIZE").expect("REELPROOF_FULL_SIZE is set"));
    let (model, expected) = (open(&folder), Expected::read(&folder.join("expected.safetensors")));
    let prompt = prompt_for(&model, &rows()[0], None);
    assert_eq!(prompt.tokens, expected.tokens("tokens"));
    let error = relative_error(&last_logits(&model.policy(None).unwrap(), &prompt), &expected.floats("logits"));
    println!("{} tokens; the logits are off by {error:.1e}", prompt.tokens.len());
    assert!(error < 1e-3);
}
