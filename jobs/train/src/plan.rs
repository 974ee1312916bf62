//! Which rows and which rate each step gets. Both follow from the step's index, so resuming needs only that.

use rand::seq::SliceRandom;
use reelproof_spec::{Schedule, Training};

#[derive(Clone, Copy)]
pub struct Plan {
    pub steps: u64,
    seed: u32,
    rows: u64,
    batch_size: u64,
    peak_rate: f64,
    warmup_steps: u64,
    schedule: Schedule,
}

impl Plan {
    pub fn new(training: &Training, seed: u32, rows: usize, default_rate: f64) -> Self {
        let (rows, batch_size) = (rows as u64, u64::from(training.batch_size));
        let steps =
            training.steps.map_or(u64::from(training.epochs.unwrap_or(1)) * rows.div_ceil(batch_size), u64::from);
        let (peak_rate, warmup_steps) =
            (training.learning_rate.unwrap_or(default_rate), (training.warmup_ratio * steps as f64) as u64);
        Self { steps, seed, rows, batch_size, peak_rate, warmup_steps, schedule: training.schedule }
    }

    fn steps_per_epoch(&self) -> u64 {
        self.rows.div_ceil(self.batch_size)
    }

    /// The rows of `step` and of each that follows. Steps count from 0, and an epoch's last batch may be short.
    pub fn batches_from(self, step: u64) -> impl Iterator<Item = Vec<usize>> + Send {
        let epochs = (step / self.steps_per_epoch()..).flat_map(move |epoch| {
            let mut order: Vec<usize> = (0..self.rows as usize).collect();
            order.shuffle(&mut reelproof_feed::rng(self.seed, "order", &[epoch]));
            order.chunks(self.batch_size as usize).map(<[usize]>::to_vec).collect::<Vec<_>>()
        });
        epochs.skip((step % self.steps_per_epoch()) as usize).take((self.steps - step) as usize)
    }

    /// As transformers' schedules with warm-up give it.
    pub fn learning_rate(&self, step: u64) -> f64 {
        let share = match (step.checked_sub(self.warmup_steps), self.schedule) {
            (None, _) => step as f64 / self.warmup_steps as f64,
            (Some(_), Schedule::Constant) => 1.0,
            (Some(since), Schedule::Cosine) => {
                0.5 * (1.0 + (std::f64::consts::PI * since as f64 / (self.steps - self.warmup_steps) as f64).cos())
            }
        };
        self.peak_rate * share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_epoch_has_every_row_once_and_resuming_changes_nothing() {
        let training = serde_json::from_str(r#"{"data": [], "batchSize": 3, "epochs": 2}"#).unwrap();
        let plan = Plan::new(&training, 1, 7, 1e-4);
        let all: Vec<_> = plan.batches_from(0).flatten().collect();
        assert_eq!(plan.batches_from(0).map(|batch| batch.len()).collect::<Vec<_>>(), [3, 3, 1, 3, 3, 1]);
        assert!(all.chunks(7).all(|epoch| (0..7).all(|row| epoch.contains(&row))) && all[..7] != all[7..]);
        assert_eq!(plan.batches_from(4).flatten().collect::<Vec<_>>(), all[10..]);
    }
}
