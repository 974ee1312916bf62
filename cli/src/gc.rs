use std::time::Duration;

use indicatif::HumanBytes;
use reelproof_spec::{Common, Reference};
use reelproof_store::{Access, Secrets};
use reelproof_worker::{Cleanup, Findings};
use serde_json::json;

use crate::output::{Output, table};
use crate::progress::Bar;

/// Lists what nothing in a storage refers to any more, and with --delete frees it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  reelproof gc reelproof-storage
  reelproof gc s3://ml/reelproof --delete")]
pub struct Gc {
    /// A storage.uri: a folder, or s3://BUCKET/PREFIX with the endpoint and keys in the AWS_* variables.
    storage: String,
    /// Deletes what is listed.
    #[arg(long)]
    delete: bool,
    /// Ends the claims of a run, job or schedule that is no longer wanted, as NAMESPACE/NAME or local/NAME.
    #[arg(long, value_name = "OWNER")]
    forget: Vec<String>,
    /// Keeps whatever was written in the last so many hours, such as an upload under way.
    #[arg(long, default_value_t = 24, value_name = "HOURS")]
    min_age: u32,
}

impl Gc {
    pub fn run(self, output: Output) -> anyhow::Result<()> {
        let (bar, storage) = (
            Bar::new("looking"),
            Access::new(&Common::default(), Secrets::Environment).open(&Reference(self.storage))?,
        );
        let findings = Cleanup { storage, min_age: Duration::from_hours(self.min_age.into()), forget: self.forget }
            .run(self.delete)?;
        drop(bar);
        let mut all = json!(findings);
        all["deleted"] = self.delete.into();
        let Findings { garbage, unfinished_uploads, kept_bytes, owners } = findings;
        output.print(&all, || {
            let rows = garbage.iter().map(|(path, bytes)| vec![HumanBytes(*bytes).to_string(), path.clone()]);
            let rows: Vec<_> =
                rows.chain(unfinished_uploads.into_iter().map(|path| vec!["unfinished".into(), path])).collect();
            let verdict = match (rows.len(), HumanBytes(garbage.values().sum())) {
                (0, _) => "Nothing to free.".into(),
                (_, freed) if self.delete => format!("{}\nFreed {freed}.", table(&rows)),
                (_, freed) => format!("{}\nNothing was deleted. --delete would free {freed}.", table(&rows)),
            };
            let owners = std::collections::BTreeSet::from_iter(
                owners.iter().map(|owner| owner.split('/').take(2).collect::<Vec<_>>().join("/")),
            );
            format!("{verdict}\n{} stay, claimed by: {}", HumanBytes(kept_bytes), Vec::from_iter(owners).join(", "))
        })
    }
}
