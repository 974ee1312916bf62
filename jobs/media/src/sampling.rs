//! Which frames of a video a model sees.

/// Even a very short clip gets this many frames, so that it shows an order.
const FEWEST: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum FrameCount {
    Exactly(usize),
    PerSecond { fps: f64, most: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spacing {
    /// The middle frame of each of several equal runs.
    Middles,
    /// From the first frame to the last. A rate gives an even number, as in Qwen's utilities.
    EndToEnd,
}

/// No frame is chosen twice.
pub fn choose(count: FrameCount, spacing: Spacing, total: usize, duration: f64) -> Vec<usize> {
    let count = match (count, spacing) {
        (FrameCount::Exactly(count), _) => count.min(total),
        (FrameCount::PerSecond { fps, most }, Spacing::Middles) => {
            ((duration * fps).round_ties_even() as usize).max(FEWEST).min(most).min(total)
        }
        // A duration has been rounded, which must not cost a whole number of frames its last.
        (FrameCount::PerSecond { fps, most }, Spacing::EndToEnd) => {
            (((duration * fps + 1e-4) as usize).max(FEWEST).min(most).min(total) / 2 * 2).max(1)
        }
    };
    let frame = |index: usize| match spacing {
        Spacing::Middles => (2 * index + 1) * total / (2 * count),
        Spacing::EndToEnd => ((index * (total - 1)) as f64 / (count - 1).max(1) as f64).round_ties_even() as usize,
    };
    (0..count).map(frame).collect()
}

#[cfg(test)]
mod tests {
    use super::{FrameCount::*, Spacing::*, choose};

    #[test]
    fn frames_are_the_middles_of_equal_runs() {
        assert_eq!(choose(PerSecond { fps: 2.0, most: 4 }, Middles, 192, 8.0), [24, 72, 120, 168]);
        assert_eq!(choose(PerSecond { fps: 2.0, most: 16 }, Middles, 75, 3.0), [6, 18, 31, 43, 56, 68]);
        assert_eq!(choose(PerSecond { fps: 2.0, most: 16 }, Middles, 8, 0.3), [1, 3, 5, 7]);
        assert_eq!(choose(Exactly(5), Middles, 2, 1.0), [0, 1]);
    }

    #[test]
    fn frames_from_end_to_end_come_in_pairs() {
        for most in [16, 32, 64] {
            let chosen = choose(PerSecond { fps: 2.0, most }, EndToEnd, 1800, 60.0);
            assert_eq!((chosen.len(), chosen[0], chosen[most - 1]), (most, 0, 1799));
        }
        assert_eq!(choose(PerSecond { fps: 2.0, most: 16 }, EndToEnd, 99, 3.96), [0, 20, 39, 59, 78, 98]);
        assert_eq!(choose(PerSecond { fps: 3.0, most: 16 }, EndToEnd, 100, 3.333333).len(), 10);
        assert_eq!(choose(PerSecond { fps: 2.0, most: 16 }, EndToEnd, 3, 0.1), [0, 2]);
        assert_eq!(choose(PerSecond { fps: 2.0, most: 16 }, EndToEnd, 1, 0.1), [0]);
        assert_eq!(choose(Exactly(3), EndToEnd, 6, 1.0), [0, 2, 5]);
    }
}
