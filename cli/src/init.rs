use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use reelproof_spec::{Reason, Reference};
use serde_json::json;

use crate::output::Output;

const SCHEMA_FILE: &str = "reelproof.schema.json";
/// What the recipes name, for the options to replace.
const USUAL_DATA: &str = "train.csv";
const USUAL_MODEL: &str = "hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct";

/// Writes a commented manifest for a recipe, and beside it the schema that editors complete it from.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  reelproof init --data questions.csv
  reelproof init ver.yaml --recipe ver --model hf://Qwen/Qwen2.5-VL-3B-Instruct")]
pub struct Init {
    /// The manifest to write, or - for standard output. One that exists is never replaced.
    #[arg(default_value = "run.yaml")]
    file: PathBuf,
    #[arg(long, default_value = "sft")]
    recipe: Recipe,
    /// The file of questions: a path, s3://BUCKET/KEY or hf://datasets/OWNER/NAME/PATH.
    #[arg(long, default_value = USUAL_DATA)]
    data: String,
    /// The model to start from.
    #[arg(long, default_value = USUAL_MODEL)]
    model: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Recipe {
    /// Fine-tuning, and an evaluation on held-out videos. Runs on a laptop as it is.
    Sft,
    /// Video-VER: evidence from a teacher, SFT, then GRPO with the Visual Evidence Reward.
    #[value(alias = "video-ver")]
    Ver,
    /// Video-DPL: ORPO for an evaluator, a cold start, then GRPO with that evaluator.
    #[value(alias = "video-dpl")]
    Dpl,
}

/// A path on the command line is relative to the working folder, and one in a manifest to the manifest.
fn from_manifest(reference: &str, manifest: &Path) -> std::io::Result<String> {
    if !Reference::from(reference).is_path() {
        return Ok(reference.into());
    }
    let (path, folder) = (std::path::absolute(reference)?, std::path::absolute(manifest)?.with_file_name(""));
    Ok(path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into())
}

impl Init {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let recipe = match self.recipe {
            Recipe::Sft => include_str!("../../manifests/recipes/sft.yaml"),
            Recipe::Ver => include_str!("../../manifests/recipes/ver.yaml"),
            Recipe::Dpl => include_str!("../../manifests/recipes/dpl.yaml"),
        };
        let [data, model] =
            [&self.data, &self.model].map(|one| from_manifest(one, &self.file).map(|text| json!(text).to_string()));
        let (data, model) = (data?, model?);
        let text = Vec::from_iter(recipe.split(USUAL_MODEL).map(|part| part.replace(USUAL_DATA, &data))).join(&model);
        reelproof_crds::read_manifest(&text)?;
        if self.file == Path::new("-") {
            return output.print(&json!({"manifest": text}), || text.trim_end().into());
        }
        let (name, schema) = (self.file.display(), self.file.with_file_name(SCHEMA_FILE));
        let mut file = match std::fs::File::create_new(&self.file) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Reason::InvalidSpec
                    .because(format!("{name} exists; remove it, or name another file"))
                    .into());
            }
            other => other.with_context(|| format!("cannot create {name}"))?,
        };
        write!(file, "# yaml-language-server: $schema={SCHEMA_FILE}\n{text}")
            .and_then(|()| std::fs::write(&schema, reelproof_crds::json_schema().to_string()))
            .with_context(|| format!("cannot write {name} and {SCHEMA_FILE}"))?;
        output.print(&json!({"file": self.file, "schema": schema}), || {
            format!("Wrote {name}. Read it, then:\n  reelproof check {name}\n  reelproof run {name}")
        })
    }
}
