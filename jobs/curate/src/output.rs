//! `data.jsonl` and `report.json`.

use std::path::Path;

use reelproof_data::Row;
use reelproof_feed::Inputs;
use reelproof_spec::{Metrics, Reason, Result, Step, to_json};
use serde_json::{Value, json};

use crate::desk::MODEL_LABELLED;
use crate::journal::{Block, Counts};

pub const DATA_FILE: &str = "data.jsonl";
pub const REPORT_FILE: &str = "report.json";
pub const REPORT_VERSION: u32 = 1;

impl Block {
    pub fn keep<'a>(&mut self, rows: impl IntoIterator<Item = &'a Row>) {
        (self.counts.read, self.counts.kept) = (self.counts.read + 1, self.counts.kept + 1);
        for row in rows {
            let mut line = json!(row);
            // Not `to_json`, which would change the row's metadata too.
            line.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
            self.rows += &format!("{line}\n");
            self.counts.rows += 1;
            self.counts.model_labelled_rows += usize::from(row.notes.labels.as_deref() == Some(MODEL_LABELLED));
        }
    }

    pub fn leave_out(&mut self, reason: &str) {
        self.counts.read += 1;
        *self.counts.dropped.entry(reason.into()).or_default() += 1;
    }
}

impl Counts {
    pub fn add(&mut self, more: Self) {
        (self.read, self.kept, self.rows) = (self.read + more.read, self.kept + more.kept, self.rows + more.rows);
        self.model_labelled_rows += more.model_labelled_rows;
        more.dropped.into_iter().for_each(|(reason, count)| *self.dropped.entry(reason).or_default() += count);
        self.first_unusable = self.first_unusable.take().or(more.first_unusable);
    }

    pub fn metrics(&self) -> Metrics {
        let all = [("kept", self.kept), ("dropped", self.read - self.kept), ("rows", self.rows)];
        all.into_iter().map(|(name, count)| (name.into(), count as f64)).collect()
    }
}

/// `report` has the step's own findings.
pub fn write_report(folder: &Path, step: Step, inputs: &Inputs, counts: &Counts, mut report: Value) -> Result<()> {
    if counts.kept == 0 {
        let (step, dropped) = (step.name(), json!(counts.dropped));
        return Err(Reason::InvalidData.because(format!(
            "{step} kept nothing, and dropped {dropped}; check the data, or change the model, maxNewTokens or templates"
        )));
    }
    (report["version"], report["step"]) = (REPORT_VERSION.into(), step.name().into());
    report["mediaRoots"] = to_json(&inputs.roots);
    for (name, count) in json!(counts).as_object().into_iter().flatten() {
        report[name] = count.clone();
    }
    Ok(std::fs::write(folder.join(REPORT_FILE), format!("{report:#}\n"))?)
}
