//! What a training job's checkpoints cost, and what an interruption can.

use std::fmt;

use reelproof_spec::JobSpec;
use serde::Serialize;

/// Sizes are in bytes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SavePlan {
    checkpoint: usize,
    /// For each pod's copy of its ranks' state. The same again goes on its disk.
    host_memory: usize,
    seconds: f64,
    grace_seconds: f64,
    /// The most work that is lost, beyond the step under way.
    lost_seconds_on_eviction: f64,
    lost_seconds_on_crash: f64,
}

impl SavePlan {
    /// `state` is one rank's, and `rate` each pod's upload in bytes a second.
    pub fn new(spec: &JobSpec, state: usize, rate: usize) -> Self {
        let (host_memory, grace_seconds) =
            (state * spec.common.gpus().max(1) as usize, spec.common.grace().as_secs_f64());
        let seconds = host_memory as f64 / rate as f64;
        // Training waits for a save before it starts the next.
        let interval = spec.checkpoint.clone().unwrap_or_default().interval().as_secs_f64();
        let lost_seconds_on_crash = interval + seconds.min(interval);
        let lost_seconds_on_eviction = match grace_seconds / seconds {
            2.0.. => 0.0,
            1.0.. => interval,
            _ => lost_seconds_on_crash,
        };
        Self {
            checkpoint: state * spec.common.ranks(),
            host_memory,
            seconds,
            grace_seconds,
            lost_seconds_on_eviction,
            lost_seconds_on_crash,
        }
    }
}

impl fmt::Display for SavePlan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let ([whole, own], minutes) =
            ([self.checkpoint, self.host_memory].map(|bytes| bytes as f64 / f64::from(1 << 30)), |seconds: f64| {
                (seconds / 60.0).ceil()
            });
        write!(
            formatter,
            "{whole:.2} GiB in about {:.0} s, with {own:.2} GiB of each pod's memory and disk. ",
            self.seconds.ceil()
        )?;
        write!(
            formatter,
            "A lost node costs at most {} min of work, and an eviction ",
            minutes(self.lost_seconds_on_crash)
        )?;
        match self.lost_seconds_on_eviction {
            0.0 => write!(formatter, "one step"),
            lost => write!(
                formatter,
                "{} min; pod.terminationGracePeriodSeconds above {:.0} would make that one step",
                minutes(lost),
                (2.0 * self.seconds).ceil()
            ),
        }
    }
}
