use crate::output::print_lines;

/// Prints the JSON Schema of manifests, which gives an editor completion. `reelproof init` writes it too.
#[derive(clap::Args)]
#[command(after_help = "Example:
  reelproof schema >reelproof.schema.json
and start the manifest with
  # yaml-language-server: $schema=reelproof.schema.json")]
pub struct Schema {
    /// Prints every field's description as Markdown.
    #[arg(long)]
    markdown: bool,
}

impl Schema {
    pub fn run(self) -> anyhow::Result<()> {
        print_lines([match self.markdown {
            true => reelproof_crds::field_reference().trim_end().into(),
            false => reelproof_crds::json_schema().to_string(),
        }])
    }
}
