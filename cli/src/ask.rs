use reelproof_data::Row;
use reelproof_feed::{Loaded, Media, model_failure, precision, rng, sampler};
use reelproof_model::{Completion, Ops, Request, Visual, gpu};
use reelproof_scoring::Prompts;
use reelproof_spec::{Common, Precision, PromptStyle, Reference, Sampling, Video};
use reelproof_store::{Access, Secrets};
use reelproof_worker::ModelPin;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde_json::json;

use crate::output::Output;
use crate::progress::Bar;

/// Answers one question about a video or an image, with the most likely token at each step.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  reelproof ask hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct clip.mp4 'What happens?'
  reelproof ask reelproof-storage/outputs/KEY clip.mp4 'Why does it fall?' --prompt cot")]
pub struct Ask {
    /// A model or an adapter: hf://OWNER/NAME, s3://BUCKET/PREFIX or a folder.
    model: String,
    /// A video, an image or a folder of frames: a path or s3://BUCKET/KEY.
    video: String,
    question: String,
    /// plain, direct, cot or dpl.
    #[arg(long, default_value = "plain", value_parser = as_in_a_manifest::<PromptStyle>)]
    prompt: PromptStyle,
    /// bf16 or f32.
    #[arg(long, default_value = "bf16", value_parser = as_in_a_manifest::<Precision>)]
    precision: Precision,
    /// The most frames to take. [default: 16]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=768))]
    max_frames: Option<u32>,
    /// The largest area of one frame. [default: the model's own size]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    max_pixels_per_frame: Option<u32>,
    /// The reply is cut at this many tokens.
    #[arg(long, default_value_t = Sampling::default().max_new_tokens, value_parser = clap::value_parser!(u32).range(1..))]
    max_new_tokens: u32,
}

pub fn as_in_a_manifest<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.into_deserializer())
}

impl Ask {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (bar, access) = (Bar::new("answering"), Access::new(&Common::default(), Secrets::Environment));
        let row = Row { question: self.question.clone(), media: Some(self.video.clone()), ..Row::default() };
        let video =
            Video { max_frames: self.max_frames, max_pixels_per_frame: self.max_pixels_per_frame, ..Video::default() };
        let media = Media::at(access.open(&Reference(self.video.clone()))?)?;
        let pin = ModelPin::resolve(&access, &Reference(self.model.clone()))?;
        let architecture = pin.architecture(&access)?;
        let vision = architecture.vision().map_err(model_failure)?;
        let clip = media.read_for(vision, &video, 0)?;

        let precision = precision(Some(self.precision));
        let ops = match gpu::count() {
            Ok(1..) => Ops::portable(gpu::open(0, precision).map_err(model_failure)?, precision),
            _ => Ops::tuned_cpu(precision),
        };
        let files = pin.fetch(&access)?;
        let loaded = pin.load(&files, ops)?;
        let visual = loaded.model.visual(clip.clone()).map_err(model_failure)?;
        let question = Prompts::default().question(&row, self.prompt, visual.duration())?;
        let (answer, completion) = self.answer(&loaded, &visual, &question).map_err(model_failure)?;
        drop(bar);
        let seconds = clip.timeline.map(|timeline| timeline.seconds);
        let details = json!({"answer": answer, "tokens": completion.tokens.len(), "truncated": !completion.stopped, "frameSeconds": seconds});
        output.print(&details, || answer)
    }

    fn answer(
        &self,
        Loaded { model, adapter, .. }: &Loaded,
        visual: &Visual,
        question: &str,
    ) -> reelproof_model::Result<(String, Completion)> {
        let (prompt, policy) = (model.prompt(Some(visual), question)?, model.policy(adapter.as_ref())?);
        let prefix = policy.prefix(&prompt, prompt.media_end)?;
        let request = Request { prefix: &prefix, rest: prefix.rest(&prompt), rng: rng(0, "ask", &[]) };
        let sampling = Sampling { max_new_tokens: self.max_new_tokens, ..Sampling::default() };
        let completion = policy.generate(vec![request], sampler(&sampling, 0.0))?.remove(0);
        Ok((model.text(&completion.tokens)?.trim().to_owned(), completion))
    }
}
