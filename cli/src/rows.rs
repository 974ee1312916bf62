use reelproof_spec::{BenchmarkName, Common, Reference, Source};
use reelproof_store::{Access, Secrets};

use crate::ask::as_in_a_manifest;
use crate::output::{Output, print_lines};

/// Prints a data file's rows as training will see them, as JSON Lines. Opens no media.
#[derive(clap::Args)]
pub struct Rows {
    /// A path, s3://BUCKET/KEY or hf://datasets/OWNER/NAME/PATH; or a data job's output.
    file: String,
    /// Reads it as this published benchmark's folder, or one of its files.
    #[arg(long, default_value = "custom", value_parser = as_in_a_manifest::<BenchmarkName>)]
    benchmark: BenchmarkName,
}

impl Rows {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (access, source) = (
            Access::new(&Common::default(), Secrets::Environment),
            Source { uri: Reference(self.file), ..Source::default() },
        );
        let found = reelproof_worker::Rows::find(&access, &source, self.benchmark)?;
        let rows: Vec<_> = found.rows.iter().map(|(_, row)| row).collect();
        match output {
            Output::Json => output.print(&rows, String::new),
            Output::Text => print_lines(rows.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?),
        }
    }
}
