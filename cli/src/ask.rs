use reelproof_data::Row;
use reelproof_feed::{Loaded, model_failure, read_clip, rng, sampler};
use reelproof_model::{Completion, Request, Visual};
use reelproof_scoring::question_text;
use reelproof_spec::{Common, Precision, PromptStyle, Reference, Sampling, Video};
use reelproof_store::{Access, Secrets};
use reelproof_worker::ModelPin;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde_json::json;

use crate::output::Output;
use crate::progress::Bar;

/// Answers one question about a video or an image, with the most likely token at each step.
#[derive(clap::Args)]
pub struct Ask {
    /// A model or an adapter: hf://OWNER/NAME, s3://BUCKET/PREFIX or a folder.
    model: String,
    /// A path or s3://BUCKET/KEY.
    video: String,
    question: String,
    /// plain, direct or cot.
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

fn as_in_a_manifest<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.into_deserializer())
}

impl Ask {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (bar, access) = (Bar::new("answering"), Access::new(&Common::default(), Secrets::Environment));
        let row = Row { question: self.question.clone(), media: Some(self.video.clone()), ..Row::default() };
        let video =
            Video { max_frames: self.max_frames, max_pixels_per_frame: self.max_pixels_per_frame, ..Video::default() };
        let file = access.open(&Reference(self.video.clone()))?.fetch(None)?;
        let clip = read_clip(&row, file.path(), &video).map_err(|failure| failure.at(&self.video))?;

        let pin = ModelPin::resolve(&access, &Reference(self.model.clone()))?;
        let files = pin.fetch(&access)?;
        let loaded = pin.load(&files, Some(self.precision))?;
        let vision = loaded.model.vision().map_err(model_failure)?;
        let visual =
            vision.encode(&vision.resize(&clip, video.most_pixels(clip.frames.len()))).map_err(model_failure)?;
        let (answer, completion) = self.answer(&loaded, &visual, &row).map_err(model_failure)?;
        drop(bar);
        let seconds = clip.timeline.map(|timeline| timeline.seconds);
        let details = json!({"answer": answer, "tokens": completion.tokens.len(), "truncated": !completion.stopped, "frameSeconds": seconds});
        output.print(&details, || answer)
    }

    fn answer(
        &self,
        Loaded { model, adapter }: &Loaded,
        visual: &Visual,
        row: &Row,
    ) -> reelproof_model::Result<(String, Completion)> {
        let (prompt, policy) =
            (model.prompt(Some(visual), &question_text(row, self.prompt))?, model.policy(adapter.as_ref())?);
        let prefix = policy.prefix(&prompt, prompt.media_end)?;
        let request = Request { prefix: &prefix, rest: prefix.rest(&prompt), rng: rng(0, "ask", &[]) };
        let sampling = Sampling { max_new_tokens: self.max_new_tokens, ..Sampling::default() };
        let completion = policy.generate(vec![request], sampler(&sampling, 0.0))?.remove(0);
        Ok((model.text(&completion.tokens)?.trim().to_owned(), completion))
    }
}
