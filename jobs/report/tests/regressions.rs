//! A seeded simulation of nightly checks, on 10 benchmarks of 500 questions. Videos and questions differ in difficulty,
//! and each night's model answers anew.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use reelproof_benchmarks::{Estimate, Variant};
use reelproof_report::{Cell, Night, check_against_best};
use reelproof_spec::PromptStyle;

const BENCHMARKS: usize = 10;
const VIDEOS: usize = 125;
const QUESTIONS_A_VIDEO: usize = 4;

struct World {
    rng: ChaCha8Rng,
    /// For each benchmark and question, the chance of a right answer. Their mean is about 0.6.
    chances: Vec<Vec<f64>>,
    nights: Vec<Night>,
    estimates: Vec<Vec<Estimate>>,
}

impl World {
    /// With `spread` 0 all questions are alike, so two nights' answers have nothing in common: the hardest case.
    fn new(seed: u64, spread: f64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut video = || {
            let ease = rng.random_range(-1.0..1.0);
            Vec::from_iter(
                (0..QUESTIONS_A_VIDEO).map(|_| (0.6 + spread * (ease + rng.random_range(-1.0..1.0))).clamp(0.0, 1.0)),
            )
        };
        let chances = (0..BENCHMARKS).map(|_| (0..VIDEOS).flat_map(|_| video()).collect()).collect();
        Self { rng, chances, nights: Vec::new(), estimates: Vec::new() }
    }

    /// Whether a model that is `drop` worse on the first benchmark raises a regression. A kept night joins the series.
    fn night(&mut self, drop: f64, keep: bool) -> bool {
        let mut estimates = Vec::new();
        for (index, chances) in self.chances.iter().enumerate() {
            let factor = if index == 0 { 1.0 - drop * chances.len() as f64 / chances.iter().sum::<f64>() } else { 1.0 };
            let answer = |(question, chance): (usize, &f64)| {
                ((question / QUESTIONS_A_VIDEO).to_string(), f64::from(self.rng.random_bool(chance * factor)))
            };
            estimates.extend(Estimate::pooled(chances.iter().enumerate().map(answer).collect()));
        }
        estimates
            .extend(Estimate::mean(&Vec::from_iter(estimates.iter().enumerate().map(|(index, one)| one.apart(index)))));
        let variant = Variant { prompt: PromptStyle::Direct, frames: None };
        let cell = |(index, estimate): (usize, &Estimate)| Cell {
            name: index.to_string(),
            benchmark: None,
            variant,
            conditions: index.into(),
            estimate: estimate.clone(),
            predictions: Vec::new(),
        };
        let (cells, index) =
            (Vec::from_iter(estimates.iter().enumerate().map(cell)), |text: &str| text.parse::<usize>().unwrap());
        let checks = check_against_best(&cells, &self.nights, |night, cell| {
            Ok(Some(self.estimates[index(&night.key)][index(&cell.name)].clone()))
        });
        if keep {
            self.nights.push(Night { key: self.nights.len().to_string(), ..Night::default() }.with_scores(&cells));
            self.estimates.push(estimates);
        }
        checks.unwrap().iter().any(|check| check.regressed)
    }
}

#[test]
fn equally_good_models_rarely_raise_it_and_a_drop_of_ten_points_mostly_does() {
    for spread in [0.0, 0.3] {
        let (mut alarms, mut caught) = (Vec::new(), Vec::new());
        for seed in 0..60 {
            let mut world = World::new(seed, spread);
            world.night(0.0, true);
            for _ in 0..30 {
                caught.push(world.night(0.1, false));
                alarms.push(world.night(0.0, true));
            }
        }
        let percent =
            |raised: &[bool]| 100.0 * raised.iter().filter(|&&raised| raised).count() as f64 / raised.len() as f64;
        let second_nights = percent(&Vec::from_iter(caught.iter().copied().step_by(30)));
        println!(
            "spread {spread}: false alarms {:.1}%, drops caught {:.1}% ({second_nights:.0}% on the second night)",
            percent(&alarms),
            percent(&caught)
        );
        assert!(percent(&alarms) <= 5.0 && percent(&caught) >= 80.0);
    }
}

#[test]
fn a_decline_of_a_point_a_night_is_caught() {
    let mut world = World::new(1, 0.3);
    assert!((0..15).any(|night| world.night(0.01 * f64::from(night), true)));
}
