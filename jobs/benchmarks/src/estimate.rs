//! Means with their uncertainty. Questions about one video aren't independent, so videos are what is counted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const NORMAL_97_5: f64 = 1.959_963_984_540_054;

/// A weighted mean of values from 0 to 1.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    clusters: BTreeMap<String, Share>,
    /// How many values it is the mean of.
    pub count: usize,
}

/// What one cluster adds to a mean.
#[derive(Clone, Copy, Debug, Default)]
struct Share {
    sum: f64,
    /// Less what values at the mean would have added.
    surplus: f64,
}

/// One score minus another on the same questions, in points.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub gap: f64,
    pub interval: [f64; 2],
    /// Two-sided.
    pub p: f64,
}

impl Estimate {
    /// Of values, each with its cluster. None for no values.
    pub fn pooled(values: Vec<(String, f64)>) -> Option<Self> {
        let (count, mut clusters) = (values.len(), BTreeMap::<_, Share>::new());
        let mean = values.iter().map(|(_, value)| value).sum::<f64>() / count as f64;
        for (cluster, value) in values {
            let share = clusters.entry(cluster).or_default();
            share.sum += value / count as f64;
            share.surplus += (value - mean) / count as f64;
        }
        (count > 0).then_some(Self { clusters, count })
    }

    /// The same, with clusters that are distinct from those of any other `index`.
    pub fn apart(&self, index: usize) -> Self {
        let clusters = self.clusters.iter().map(|(cluster, share)| (format!("{index:04} {cluster}"), *share));
        Self { clusters: clusters.collect(), count: self.count }
    }

    /// With equal weights, whatever their sizes.
    pub fn mean<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let (parts, mut whole) = (Vec::from_iter(parts), Self::default());
        for (cluster, Share { sum, surplus }) in parts.iter().flat_map(|part| &part.clusters) {
            let share = whole.clusters.entry(cluster.clone()).or_default();
            share.sum += sum / parts.len() as f64;
            share.surplus += surplus / parts.len() as f64;
        }
        whole.count = parts.iter().map(|part| part.count).sum();
        (!parts.is_empty()).then_some(whole)
    }

    /// Rounded far below what is shown, so that 3 of 5 passes a threshold of 60.
    pub fn percent(&self) -> f64 {
        (self.clusters.values().map(|share| share.sum).sum::<f64>() * 1e11).round() / 1e9
    }

    /// 95%: Wilson's, for as many independent questions as would give the clustered variance.
    pub fn interval(&self) -> [f64; 2] {
        let (mean, clusters) = (self.percent() / 100.0, self.clusters.len() as f64);
        if clusters < 2.0 {
            return [0.0, 100.0];
        }
        let variance =
            self.clusters.values().map(|share| share.surplus.powi(2)).sum::<f64>() * clusters / (clusters - 1.0);
        let count = if variance > 1e-18 { mean * (1.0 - mean) / variance } else { clusters };
        // Student's quantile, by its series.
        let (z, freedom) = (NORMAL_97_5, clusters - 1.0);
        let t = z
            + (z.powi(3) + z) / (4.0 * freedom)
            + (5.0 * z.powi(5) + 16.0 * z.powi(3) + 3.0 * z) / (96.0 * freedom.powi(2));
        let pull = t * t / count.min(self.count as f64);
        let reach = (pull * mean * (1.0 - mean) + pull * pull / 4.0).sqrt();
        [-reach, reach].map(|side| (100.0 * (mean + pull / 2.0 + side) / (1.0 + pull)).clamp(0.0, 100.0))
    }

    /// McNemar's test for clusters: were the two equally good, each cluster's difference could as well have the other
    /// sign. Both must be of the same questions.
    pub fn minus(&self, other: &Self) -> Gap {
        let differences = self.clusters.values().zip(other.clusters.values()).map(|(own, other)| own.sum - other.sum);
        let (gap, error) =
            (self.percent() - other.percent(), 100.0 * differences.map(|gap| gap * gap).sum::<f64>().sqrt());
        let p = if error > 1e-9 { libm::erfc(gap.abs() / error / std::f64::consts::SQRT_2) } else { 1.0 };
        Gap { gap, interval: [-error, error].map(|side| (gap + NORMAL_97_5 * side).clamp(-100.0, 100.0)), p }
    }
}

impl Gap {
    /// Whether it is below 0, with at most 5% of false alarms over all the comparisons together.
    pub fn is_a_drop(&self, comparisons: usize) -> bool {
        self.gap < 0.0 && self.p / 2.0 * (comparisons as f64) < 0.05
    }
}
