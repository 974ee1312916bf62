//! Reads trouble off the metrics of the steps so far.

use reelproof_spec::{Metrics, Reason, Result};

pub const EQUAL_GROUPS: &str = "equalRewardGroups";
/// Present, as 1, on a step whose loss or gradient was not finite.
pub const SKIPPED: &str = "skipped";
/// How many rows have been unusable up to and in a step. Absent while there are none.
pub const SKIPPED_ROWS: &str = "skippedRows";

const STEPS_WITHOUT_SIGNAL: usize = 20;
const MOST_SKIPS_RUNNING: usize = 3;

fn latest_with(history: &[Metrics], name: &str) -> usize {
    history.iter().rev().take_while(|metrics| metrics.get(name) == Some(&1.0)).take(STEPS_WITHOUT_SIGNAL).count()
}

pub fn no_learning_signal(history: &[Metrics]) -> bool {
    latest_with(history, EQUAL_GROUPS) >= STEPS_WITHOUT_SIGNAL
}

/// A job of fewer steps than the limit fails if all of them were skipped.
pub fn check_finite(history: &[Metrics], total_steps: u64) -> Result<()> {
    let skipped = latest_with(history, SKIPPED);
    if skipped < MOST_SKIPS_RUNNING.min(total_steps as usize) {
        return Ok(());
    }
    let (step, remedy) = (history.len(), "lower learningRate, or check the model's weights");
    Err(Reason::NotFinite.because(format!(
        "the loss or gradient was not finite in {skipped} steps running, up to step {step}; {remedy}"
    )))
}

/// Returns the new count of skipped rows. `rows` is how many the budget is a percentage of.
pub fn count_skips(history: &[Metrics], causes: &[String], rows: u64, most_percent: f64) -> Result<f64> {
    let count = history.last().and_then(|metrics| metrics.get(SKIPPED_ROWS)).unwrap_or(&0.0) + causes.len() as f64;
    match causes.first() {
        Some(cause) if 100.0 * count > most_percent * rows as f64 => Err(Reason::InvalidData.because(format!(
            "{cause}. That makes {count} of {rows} rows unusable; mend them, or raise maxSkippedPercent to train without them"
        ))),
        _ => Ok(count),
    }
}
