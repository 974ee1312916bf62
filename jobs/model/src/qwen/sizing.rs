//! The size that Qwen's own utilities give a frame.

use crate::PixelBudget;

/// A video's limits, in tokens' areas.
const FEWEST_IN_A_FRAME: usize = 128;
const MOST_IN_A_FRAME: usize = 768;
const MOST_IN_A_VIDEO: usize = 115_200;
pub const MOST_ELONGATED: u32 = 200;

/// Bounds on a frame's area.
#[derive(Clone, Copy)]
pub struct Area {
    pub least: f64,
    pub most: f64,
}

impl Area {
    /// A total is shared among slices, not frames, and doesn't bring a frame below its floor.
    pub fn in_a_video(token: usize, frames: usize, frames_per_slice: usize, budget: PixelBudget) -> Self {
        let (unit, least) = (token * token, (FEWEST_IN_A_FRAME * token * token) as f64);
        let share = budget.total.unwrap_or(MOST_IN_A_VIDEO * unit) as f64 / frames as f64 * frames_per_slice as f64;
        let most = share.min((MOST_IN_A_FRAME * unit) as f64).max((least * 1.05).floor());
        Self { least, most }.at_most(budget.per_frame)
    }

    pub fn at_most(self, pixels: Option<usize>) -> Self {
        let most = pixels.map_or(self.most, |pixels| self.most.min(pixels as f64));
        Self { least: self.least.min(most), most }
    }

    /// The nearest height and width in whole tokens, with the shape kept.
    pub fn fit(self, token: usize, sides: [u32; 2]) -> [u32; 2] {
        let (token, sides) = (token as f64, sides.map(f64::from));
        let (nearest, area) = (sides.map(|side| (side / token).round_ties_even().max(1.0)), sides[0] * sides[1]);
        let tokens = match nearest[0] * nearest[1] * token * token {
            pixels if pixels > self.most => sides.map(|side| (side / (area / self.most).sqrt() / token).floor()),
            pixels if pixels < self.least => sides.map(|side| (side * (self.least / area).sqrt() / token).ceil()),
            _ => nearest,
        };
        tokens.map(|tokens| (tokens.max(1.0) * token) as u32)
    }

    /// A small frame's sides are rounded up, which may pass `most`. This allows for shapes up to 4 to 1.
    pub fn most_tokens(self, token: usize) -> usize {
        let [least, most] = [self.least, self.most].map(|pixels| pixels / (token * token) as f64);
        most.max(least + 2.5 * least.sqrt() + 1.0) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_papers_settings_give_the_published_sizes() {
        let units = |count: usize| Some(count * 28 * 28);
        let cases = [
            (16, units(128), None, [224, 420], 960),
            (32, units(256), None, [336, 588], 4032),
            (16, None, units(1200), [252, 448], 1152),
            (64, None, units(2048), [224, 420], 3840),
            (64, None, units(6000), [280, 504], 5760),
        ];
        for (frames, per_frame, total, size, tokens) in cases {
            let area = Area::in_a_video(28, frames, 2, PixelBudget { per_frame, total });
            let [height, width] = area.fit(28, [720, 1280]);
            assert_eq!(([height, width], frames as u32 / 2 * height * width / 784), (size, tokens));
            assert!(frames / 2 * area.most_tokens(28) >= tokens as usize);
        }
    }

    #[test]
    fn halves_round_to_even_and_no_side_vanishes() {
        let any = Area { least: 0.0, most: 1e9 };
        assert_eq!(any.fit(28, [70, 98]), [56, 112]);
        assert_eq!(any.at_most(Some(1)).fit(28, [10, 1500]), [28, 28]);
    }
}
