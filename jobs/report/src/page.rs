//! `report.html`: one file, with no script and nothing to fetch.

use minijinja::value::Serde;
use reelproof_benchmarks::Prediction;
use reelproof_spec::{Reason, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::chart::{Chart, Point};
use crate::comparison::{Turned, alike};
use crate::drift::direct_twin;
use crate::{Cell, Report};

pub const PAGE_FILE: &str = "report.html";
/// Each costs a decoded clip.
const CHANGES_SHOWN: usize = 24;
const MISSES_SHOWN: usize = 50;

/// Pictures of a question's clip as data URIs, by its benchmark's place and its own in that.
pub type Frames<'a> = &'a dyn Fn(usize, usize) -> Vec<String>;

pub(crate) fn render(template: &'static str, context: &Value) -> Result<String> {
    let mut environment = minijinja::Environment::new();
    // The names' endings turn escaping on.
    let templates = [
        ("layout.html", include_str!("pages/layout.html")),
        ("parts.html", include_str!("pages/parts.html")),
        (PAGE_FILE, template),
    ];
    let added = templates.into_iter().try_for_each(|(name, text)| environment.add_template(name, text));
    added
        .and_then(|()| environment.get_template(PAGE_FILE)?.render(Serde(context)))
        .map_err(|error| Reason::WorkerCrashed.because(error))
}

#[derive(Serialize)]
struct Changes<'a> {
    title: String,
    sides: [String; 2],
    to_wrong: usize,
    to_right: usize,
    shown: Vec<Change<'a>>,
}

#[derive(Serialize)]
struct Change<'a> {
    before: &'a Prediction,
    after: &'a Prediction,
    worse: bool,
    frames: Vec<String>,
}

impl Report<'_> {
    pub fn page(&self, frames: Frames) -> Result<String> {
        let baseline = self.beside.baseline.map(|(_, baseline)| baseline.cells()).transpose()?.unwrap_or_default();
        let best =
            self.beside.best.iter().map(|(output, best)| Ok((*output, best.cells()?))).collect::<Result<Vec<_>>>()?;
        let own = || self.cells.iter().filter(|cell| cell.benchmark.is_some());
        let at_its_best = |cell: &Cell| {
            let check = self.checks.iter().find(|check| check.name == cell.name)?;
            alike(cell, &best.iter().find(|(output, _)| *output == check.best_output)?.1)
        };
        let mut pairs = Vec::new();
        pairs.extend(own().filter_map(|cell| Some((["Best earlier result", "Now"], at_its_best(cell)?, cell))));
        pairs.extend(own().filter_map(|cell| Some((["Baseline", "This model"], alike(cell, &baseline)?, cell))));
        pairs.extend(own().filter_map(|cell| {
            Some((["Answering directly", "Reasoning first"], direct_twin(cell, &self.cells)?, cell))
        }));

        let first_variant = own().filter(|cell| cell.variant == self.cells[0].variant);
        let misses: Vec<_> = first_variant.flat_map(|cell| &cell.predictions).filter(|one| one.score < 1.0).collect();
        let context = json!({
            "report": self,
            "regression": self.regression(),
            "changes": self.changes(&pairs, frames),
            "trends": self.trends(),
            "sweeps": self.sweeps(),
            "missed": misses.len(),
            "misses": Vec::from_iter(misses.iter().step_by(misses.len().div_ceil(MISSES_SHOWN).max(1))),
        });
        render(include_str!("pages/evaluation.html"), &context)
    }

    fn changes<'a>(&self, pairs: &[([&str; 2], &Cell<'a>, &Cell<'a>)], frames: Frames) -> Vec<Changes<'a>> {
        let each = (CHANGES_SHOWN / pairs.len().max(1)).max(2);
        let changes = |&(sides, before, after): &([&str; 2], &Cell<'a>, &Cell<'a>)| {
            let benchmark = after.benchmark?;
            let Turned { to_wrong, to_right } =
                Turned::between(&before.predictions, &after.predictions, self.benchmarks[benchmark].setup.rule);
            let worse = to_wrong.iter().take(each - to_right.len().min(each / 3)).map(|&place| (place, true));
            let change = |(place, worse): (usize, bool)| Change {
                before: before.predictions[place],
                after: after.predictions[place],
                worse,
                frames: frames(benchmark, place),
            };
            let shown: Vec<_> =
                worse.chain(to_right.iter().map(|&place| (place, false))).take(each).map(change).collect();
            let (title, sides) = (after.name.clone(), sides.map(String::from));
            (!shown.is_empty()).then_some(Changes {
                title,
                sides,
                to_wrong: to_wrong.len(),
                to_right: to_right.len(),
                shown,
            })
        };
        pairs.iter().filter_map(changes).collect()
    }

    /// A chart for the mean and for each benchmark, of the nights with tonight's protocol.
    fn trends(&self) -> Vec<Chart> {
        let line = |cell: &Cell| {
            let conditions = cell.conditions_hash();
            let point = |(index, night): (usize, &crate::Night)| {
                night.recorded(&conditions).map(|one| Point {
                    x: index as f64,
                    y: one.score,
                    interval: Some(one.interval),
                })
            };
            (cell.variant.to_string(), self.trend.iter().enumerate().filter_map(point).collect())
        };
        let date = |index: f64| self.trend[index as usize].time.chars().take(10).collect();
        let chart = |cells: &[Cell]| Chart::new(self.title_of(&cells[0]), cells.iter().map(line).collect(), date);
        let mut groups: Vec<_> = self.cells.chunk_by(|a, b| a.benchmark == b.benchmark).collect();
        groups.sort_by_key(|cells| cells[0].benchmark);
        groups.into_iter().filter_map(chart).collect()
    }

    fn sweeps(&self) -> Vec<Chart> {
        let chart = |cells: &[Cell]| {
            let line = |&prompt: &reelproof_spec::PromptStyle| {
                let point = |Cell { variant, estimate, .. }: &Cell| {
                    Some(Point {
                        x: f64::from(variant.frames?).log2(),
                        y: estimate.percent(),
                        interval: Some(estimate.interval()),
                    })
                };
                let mut points: Vec<_> =
                    cells.iter().filter(|cell| cell.variant.prompt == prompt).filter_map(point).collect();
                points.sort_by(|a, b| a.x.total_cmp(&b.x));
                (prompt.name().into(), points)
            };
            Chart::new(self.title_of(&cells[0]), self.protocol.prompts.iter().map(line).collect(), |x| {
                x.exp2().round().to_string()
            })
        };
        self.cells.chunk_by(|a, b| a.benchmark == b.benchmark).filter_map(chart).collect()
    }

    fn title_of(&self, cell: &Cell) -> &str {
        cell.benchmark.map_or("Mean of all benchmarks", |index| &self.benchmarks[index].setup.label)
    }
}
