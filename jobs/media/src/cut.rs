//! A part of a video, played forward or in reverse.

use serde::Serialize;

use crate::probe::round_to_microseconds;
use crate::{FrameCount, MediaError, Spacing, Timeline, sampling};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Cut {
    pub start: f64,
    /// None for the video's end. Equal to `start` for one still frame.
    pub end: Option<f64>,
    pub reversed: bool,
}

impl Cut {
    pub fn is_still(&self) -> bool {
        self.end == Some(self.start)
    }

    /// What is shown from `start` to `end` when this cut, which lasts `duration`, is played.
    pub fn part(&self, [start, end]: [f64; 2], duration: f64) -> Self {
        let [start, end] = if self.reversed { [duration - end, duration - start] } else { [start, end] };
        let [start, end] = [start, end].map(|seconds| round_to_microseconds(self.start + seconds));
        Self { start, end: Some(end), reversed: self.reversed }
    }

    /// Which of a video's frames to read, in the video's order, and when the cut shows them, in its own.
    pub fn choose(
        &self,
        whole: &Timeline,
        count: FrameCount,
        spacing: Spacing,
    ) -> Result<(Vec<usize>, Timeline), MediaError> {
        if self.start > 0.0 && self.start >= whole.duration {
            return Err(MediaError::PastTheEnd { start: self.start, duration: whole.duration });
        }
        let (times, end) = (&whole.seconds, self.end.map_or(whole.duration, |end| end.min(whole.duration)));
        let before = |seconds: f64| times.partition_point(|&time| time < seconds);
        let within = match before(self.start)..self.end.map_or(times.len(), before) {
            // The frame that is on screen throughout.
            none if none.is_empty() => {
                let next = times.partition_point(|&time| time <= self.start).max(1);
                next - 1..next
            }
            some => some,
        };
        let duration = round_to_microseconds(end - self.start);
        let mut chosen = sampling::choose(count, spacing, within.len(), duration);
        chosen.iter_mut().for_each(|index| *index += within.start);
        let since_start = |&index: &usize| match self.reversed {
            true => round_to_microseconds(times[within.end - 1] - times[index]),
            false => round_to_microseconds((times[index] - self.start).max(0.0)),
        };
        let mut seconds: Vec<f64> = chosen.iter().map(since_start).collect();
        seconds.sort_by(f64::total_cmp);
        Ok((chosen, Timeline { seconds, duration }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(cut: Cut) -> Result<(Vec<usize>, Vec<f64>, f64), MediaError> {
        let whole = Timeline { seconds: (0..20).map(|index| f64::from(index) / 2.0).collect(), duration: 10.0 };
        let (chosen, shown) = cut.choose(&whole, FrameCount::Exactly(3), Spacing::EndToEnd)?;
        Ok((chosen, shown.seconds, shown.duration))
    }

    #[test]
    fn a_cut_has_its_own_frames_and_times() {
        let cut = |start, end, reversed| choose(Cut { start, end: Some(end), reversed });
        assert_eq!(cut(2.0, 4.5, false).unwrap(), (vec![4, 6, 8], vec![0.0, 1.0, 2.0], 2.5));
        assert_eq!(cut(8.0, 99.0, true).unwrap(), (vec![16, 18, 19], vec![0.0, 0.5, 1.5], 2.0));
        assert_eq!(cut(2.1, 2.3, false).unwrap(), (vec![4], vec![0.0], 0.2));
        assert_eq!(cut(3.0, 3.0, false).unwrap().0, [6]);
        assert!(cut(10.0, 11.0, false).unwrap_err().to_string().contains("ends at 10 s"));
    }

    #[test]
    fn a_part_of_a_reversed_cut_is_counted_from_its_end() {
        let cut = Cut { start: 2.0, end: Some(8.0), reversed: false };
        assert_eq!(cut.part([1.0, 2.0], 6.0), Cut { start: 3.0, end: Some(4.0), ..cut });
        let cut = Cut { reversed: true, ..cut };
        assert_eq!(cut.part([1.0, 2.0], 6.0), Cut { start: 6.0, end: Some(7.0), ..cut });
    }
}
