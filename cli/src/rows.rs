use reelproof_data::read_rows;
use reelproof_spec::{Common, Reference, Source};
use reelproof_store::{Access, Secrets};
use reelproof_worker::data_file;

use crate::output::{Output, print_lines};

/// Prints a data file's rows as training will see them, as JSON Lines. Opens no media.
#[derive(clap::Args)]
pub struct Rows {
    /// A path, s3://BUCKET/KEY or hf://datasets/OWNER/NAME/PATH; or a data job's output.
    file: String,
}

impl Rows {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let file = data_file(
            &Access::new(&Common::default(), Secrets::Environment),
            &Source { uri: Reference(self.file.clone()), ..Source::default() },
        )?;
        let rows = read_rows(&self.file, &file.read(None)?)?;
        match output {
            Output::Json => output.print(&rows, String::new),
            Output::Text => print_lines(rows.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?),
        }
    }
}
