//! Where a line chart's marks go. The page draws them.

use serde::Serialize;

const LEFT: f64 = 52.0;
const RIGHT: f64 = 440.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 170.0;
/// A longer line is drawn from the means of runs of its points.
const MOST_POINTS: usize = 300;

#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub interval: Option<[f64; 2]>,
}

#[derive(Serialize)]
pub struct Chart {
    title: String,
    lines: Vec<Line>,
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
}

#[derive(Serialize)]
struct Line {
    label: String,
    points: Vec<[f64; 2]>,
    /// The outline of its intervals.
    band: Vec<[f64; 2]>,
}

fn range(values: impl Iterator<Item = f64>) -> Option<[f64; 2]> {
    values.map(|value| [value, value]).reduce(|[low, high], [value, _]| [low.min(value), high.max(value)])
}

/// Round numbers that cover a range, at most six of them.
fn ticks([low, high]: [f64; 2]) -> Vec<f64> {
    let span = if high - low > 1e-12 { high - low } else { low.abs().max(1.0) };
    let power = 10_f64.powf((span / 4.0).log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|step| span / step <= 4.0)
        .unwrap_or(10.0 * power);
    let first = (low / step).floor();
    (0..=((high / step).ceil() - first).clamp(1.0, 6.0) as u32).map(|index| (first + f64::from(index)) * step).collect()
}

fn thinned(mut points: Vec<Point>) -> Vec<Point> {
    points.retain(|point| point.y.is_finite());
    let mean = |run: &[Point]| Point {
        y: run.iter().map(|point| point.y).sum::<f64>() / run.len() as f64,
        ..run[run.len() - 1]
    };
    points.chunks(points.len().div_ceil(MOST_POINTS).max(1)).map(mean).collect()
}

impl Chart {
    /// None if it would be empty.
    pub fn new(title: &str, lines: Vec<(String, Vec<Point>)>, name_x: impl Fn(f64) -> String) -> Option<Self> {
        let lines: Vec<_> = lines.into_iter().map(|(label, points)| (label, thinned(points))).collect();
        let all = || lines.iter().flat_map(|(_, points)| points);
        let y_ticks = ticks(range(all().flat_map(|point| point.interval.unwrap_or([point.y; 2])))?);
        let ([first, last], [low, high]) = (range(all().map(|point| point.x))?, range(y_ticks.iter().copied())?);
        let across =
            |x: f64| (LEFT + (RIGHT - LEFT) * if last > first { (x - first) / (last - first) } else { 0.5 }).round();
        let up = |y: f64| (10.0 * (BOTTOM - (BOTTOM - TOP) * (y - low) / (high - low))).round() / 10.0;

        let mut places: Vec<f64> = all().map(|point| point.x).collect();
        places.sort_by(f64::total_cmp);
        let mut x_ticks = Vec::<(f64, String)>::new();
        for x in places.into_iter().rev() {
            let name = name_x(x);
            let is_clear = x_ticks.last().is_none_or(|(next, _)| next - across(x) > 24.0 + 8.0 * name.len() as f64);
            x_ticks.extend(is_clear.then(|| (across(x), name)));
        }
        let line = |(label, points): &(String, Vec<Point>)| {
            let edge =
                |side: usize| points.iter().filter_map(move |point| Some([across(point.x), up(point.interval?[side])]));
            let band = edge(0).chain(edge(1).rev()).collect();
            Line {
                label: label.clone(),
                points: points.iter().map(|point| [across(point.x), up(point.y)]).collect(),
                band,
            }
        };
        let y_ticks = y_ticks
            .iter()
            .map(|&y| {
                (
                    up(y),
                    if y != 0.0 && y.abs() < 1e-3 { format!("{:e}", y as f32) } else { (y as f32 + 0.0).to_string() },
                )
            })
            .collect();
        Some(Self { title: title.into(), lines: lines.iter().map(line).collect(), x_ticks, y_ticks })
    }
}
