use std::path::PathBuf;

use anyhow::Context;

use reelproof_spec::{Common, Precision, Reason, Reference};
use reelproof_store::{Access, Secrets};
use reelproof_worker::{ModelPin, export_model};
use serde_json::json;

use crate::ask::as_in_a_manifest;
use crate::output::Output;
use crate::progress::Bar;

/// Writes a whole model, with any adapter merged in, that transformers and vLLM load.
#[derive(clap::Args)]
#[command(after_help = "Example:
  reelproof export reelproof-storage/outputs/KEY --out merged")]
pub struct Export {
    /// A training job's output, or any other model or adapter: a folder, s3://BUCKET/PREFIX or hf://OWNER/NAME.
    model: String,
    /// A folder that is new or empty.
    #[arg(long)]
    out: PathBuf,
    /// bf16, or f32 to round nothing. [default: the type that the base model's config.json names]
    #[arg(long, value_parser = as_in_a_manifest::<Precision>)]
    precision: Option<Precision>,
}

impl Export {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (out, bar) = (std::path::absolute(&self.out)?, Bar::new("exporting"));
        let taken = out.exists() && !out.read_dir().is_ok_and(|mut files| files.next().is_none());
        if taken || self.out.to_string_lossy().contains("://") {
            let problem = format!("--out {}: name a folder on this machine that is new or empty", self.out.display());
            return Err(Reason::InvalidSpec.because(problem).into());
        }
        let access = Access::new(&Common::default(), Secrets::Environment);
        let pin = ModelPin::resolve(&access, &Reference(self.model))?;
        let files = pin.fetch(&access)?;

        // Written beside its place and then moved in, so that a half-written model is never found there.
        let unwritable = || format!("cannot write {}", out.display());
        std::fs::create_dir_all(&out).with_context(unwritable)?;
        let draft = tempfile::tempdir_in(&out).with_context(unwritable)?;
        let dtype = export_model(draft.path(), &pin, &files, self.precision)?;
        let mut names =
            draft.path().read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>()?;
        names.sort_by_key(|name| name == "config.json");
        names
            .iter()
            .try_for_each(|name| std::fs::rename(draft.path().join(name), out.join(name)))
            .with_context(unwritable)?;
        drop(bar);
        output
            .print(&json!({"folder": out, "type": dtype}), || format!("{} holds the model, in {dtype}", out.display()))
    }
}
