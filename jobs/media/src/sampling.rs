//! Which frames of a video a model sees.

/// Even a very short clip gets this many frames, so that it shows an order.
const FEWEST: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum FrameCount {
    Exactly(usize),
    PerSecond { fps: f64, most: usize },
}

/// The middle frame of each of several equal runs of frames. No frame is chosen twice.
pub fn choose(count: FrameCount, total: usize, duration: f64) -> Vec<usize> {
    let count = match count {
        FrameCount::Exactly(count) => count,
        FrameCount::PerSecond { fps, most } => ((duration * fps).round_ties_even() as usize).max(FEWEST).min(most),
    };
    let count = count.min(total);
    (0..count).map(|index| (2 * index + 1) * total / (2 * count)).collect()
}

#[cfg(test)]
mod tests {
    use super::{FrameCount::*, choose};

    #[test]
    fn frames_are_the_middles_of_equal_runs() {
        assert_eq!(choose(PerSecond { fps: 2.0, most: 4 }, 192, 8.0), [24, 72, 120, 168]);
        assert_eq!(choose(PerSecond { fps: 2.0, most: 16 }, 75, 3.0), [6, 18, 31, 43, 56, 68]);
        assert_eq!(choose(PerSecond { fps: 2.0, most: 16 }, 8, 0.3), [1, 3, 5, 7]);
        assert_eq!(choose(Exactly(5), 2, 1.0), [0, 1]);
    }
}
