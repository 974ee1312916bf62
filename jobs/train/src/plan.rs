//! Which rows and which rate each step gets. Both follow from the step's index, so resuming needs only that.

use rand::seq::SliceRandom;
use reelproof_spec::{Schedule, Training};

#[derive(Clone)]
pub struct Plan {
    pub steps: u64,
    seed: u32,
    /// In an epoch.
    rows: u64,
    /// Under weights, each entry's rows, and how many of them an epoch takes.
    mix: Option<Vec<(usize, usize)>>,
    batch_size: u64,
    peak_rate: f64,
    warmup_steps: u64,
    schedule: Schedule,
}

/// An epoch keeps about its length, and no entry is left out of it.
fn mix(training: &Training, counts: &[usize]) -> Option<Vec<(usize, usize)>> {
    training.data.iter().find_map(|entry| entry.weight)?;
    let weights = training.data.iter().map(|entry| entry.weight.unwrap_or(1.0));
    let rows_per_weight = counts.iter().sum::<usize>() as f64 / weights.clone().sum::<f64>();
    Some(
        counts
            .iter()
            .zip(weights)
            .map(|(&count, weight)| (count, ((weight * rows_per_weight).round() as usize).max(1)))
            .collect(),
    )
}

impl Plan {
    /// `counts` has each entry's rows.
    pub fn new(training: &Training, seed: u32, counts: &[usize], default_rate: f64) -> Self {
        let (mix, batch_size) = (mix(training, counts), u64::from(training.batch_size));
        let rows =
            mix.as_ref().map_or(counts.iter().sum::<usize>(), |mix| mix.iter().map(|(_, taken)| taken).sum()) as u64;
        let steps =
            training.steps.map_or(u64::from(training.epochs.unwrap_or(1)) * rows.div_ceil(batch_size), u64::from);
        let (peak_rate, warmup_steps) =
            (training.learning_rate.unwrap_or(default_rate), (training.warmup_ratio * steps as f64) as u64);
        Self { steps, seed, rows, mix, batch_size, peak_rate, warmup_steps, schedule: training.schedule }
    }

    fn steps_per_epoch(&self) -> u64 {
        self.rows.div_ceil(self.batch_size)
    }

    /// The rows that the job takes up to the end of the epoch that `step` is in.
    pub fn rows_through_epoch(&self, step: u64) -> u64 {
        let steps = self.steps.min((step + 1).next_multiple_of(self.steps_per_epoch()));
        steps / self.steps_per_epoch() * self.rows + steps % self.steps_per_epoch() * self.batch_size
    }

    fn shuffled(&self, mut rows: Vec<usize>, purpose: &str, indices: &[u64]) -> Vec<usize> {
        rows.shuffle(&mut reelproof_feed::rng(self.seed, purpose, indices));
        rows
    }

    /// Each entry goes on through its own shuffled passes, so none of its rows comes again before all have come.
    fn order(&self, epoch: usize) -> Vec<usize> {
        let (mut rows, mut first) = (Vec::from_iter((0..self.rows as usize).filter(|_| self.mix.is_none())), 0);
        for (&(count, taken), entry) in self.mix.iter().flatten().zip(0..) {
            let pass =
                |pass: usize| self.shuffled(Vec::from_iter(first..first + count), "entry", &[entry, pass as u64]);
            rows.extend((epoch * taken / count..).flat_map(pass).skip(epoch * taken % count).take(taken));
            first += count;
        }
        self.shuffled(rows, "order", &[epoch as u64])
    }

    /// The rows of `step` and of each that follows. Steps count from 0, and an epoch's last batch may be short.
    pub fn batches_from(&self, step: u64) -> impl Iterator<Item = Vec<usize>> + Send + use<> {
        let (plan, size) = (self.clone(), self.batch_size as usize);
        let epochs = (step / self.steps_per_epoch()..).flat_map(move |epoch| {
            let mut order = plan.order(epoch as usize).into_iter();
            std::iter::from_fn(move || {
                Some(Vec::from_iter(order.by_ref().take(size))).filter(|batch| !batch.is_empty())
            })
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
        let plan = Plan::new(&training, 1, &[7], 1e-4);
        let all: Vec<_> = plan.batches_from(0).flatten().collect();
        assert_eq!(plan.batches_from(0).map(|batch| batch.len()).collect::<Vec<_>>(), [3, 3, 1, 3, 3, 1]);
        assert!(all.chunks(7).all(|epoch| (0..7).all(|row| epoch.contains(&row))) && all[..7] != all[7..]);
        assert_eq!(plan.batches_from(4).flatten().collect::<Vec<_>>(), all[10..]);
        assert_eq!([0, 2, 3].map(|step| plan.rows_through_epoch(step)), [7, 7, 14]);
    }

    #[test]
    fn weights_set_each_entry_s_share_and_every_row_gets_its_turn() {
        let training = r#"{"data": [{"uri": "a", "weight": 3}, {"uri": "b"}], "batchSize": 4, "epochs": 3}"#;
        let plan = Plan::new(&serde_json::from_str(training).unwrap(), 1, &[3, 9], 1e-4);
        let all: Vec<_> = plan.batches_from(0).flatten().collect();
        assert!(all.chunks(12).all(|epoch| epoch.iter().filter(|&&row| row < 3).count() == 9));
        let times = |row: usize| all.iter().filter(|&&other| other == row).count();
        assert_eq!(Vec::from_iter((0..12).map(times)), [9, 9, 9, 1, 1, 1, 1, 1, 1, 1, 1, 1]);
        assert_eq!(plan.batches_from(4).flatten().collect::<Vec<_>>(), all[16..]);
    }
}
