//! Measures the model on held-out rows between steps.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use reelproof_feed::{Clips, Examples, Viewer, check_stop};
use reelproof_model::Policy;
use reelproof_spec::{Metrics, Reason, Result, Validation};
use reelproof_team::Team;

use crate::turn::Prompter;
use crate::{Measure, Objective};

/// What the names of its metrics start with.
const PREFIX: &str = "heldOut";
const ROWS: &str = "heldOutRows";
const SKIPPED_ROWS: &str = "heldOutSkippedRows";

/// Also for a step whose validation was interrupted.
pub fn is_due(settings: &Validation, history: &[Metrics], total_steps: u64) -> bool {
    let step = history.len() as u64;
    let is_open = history.last().is_some_and(|metrics| !metrics.contains_key(ROWS));
    is_open && (step == total_steps || step.is_multiple_of(settings.every_steps.into()))
}

/// The last step's metrics, with the last validation's.
pub fn latest(history: &[Metrics], settings: Option<&Validation>) -> Metrics {
    let recent = history.iter().rev().take(settings.map_or(0, |settings| settings.every_steps as usize));
    let validated = recent.into_iter().find(|metrics| metrics.contains_key(ROWS)).into_iter().flatten();
    let all = validated.filter(|(name, _)| name.starts_with(PREFIX)).chain(history.last().into_iter().flatten());
    all.map(|(name, value)| (name.clone(), *value)).collect()
}

pub struct Validator<'a, O> {
    pub objective: &'a O,
    pub policy: &'a Policy<'a>,
    pub prompter: Prompter<'a>,
    pub stop: &'a AtomicBool,
}

impl<O: Objective> Validator<'_, O> {
    /// None for a row that is unusable.
    fn assess(&self, examples: &Examples, index: usize, clips: &mut Clips) -> Result<Option<Vec<Measure>>> {
        check_stop(self.stop)?;
        let example = examples.get(index)?;
        let turn = self.prompter.turn(&example, index, clips);
        match turn.and_then(|turn| self.objective.assess(self.policy, &turn).map_err(|error| example.failure(error))) {
            Err(failure) if [Reason::InvalidData, Reason::NotFinite].contains(&failure.reason) => {
                tracing::warn!("a held-out row is skipped: {failure}");
                Ok(None)
            }
            other => {
                other.map(|measures| Some(measures).filter(|all| all.iter().all(|(_, value, _)| value.is_finite())))
            }
        }
    }

    pub fn run(&self, examples: &Examples, viewer: Viewer, team: &Team) -> Result<Metrics> {
        let own = (team.rank()..examples.count()).step_by(team.ranks());
        let results = std::thread::scope(|scope| {
            let mut clips = Clips::start(scope, viewer, own.clone().map(|index| Ok(examples.get(index)?.media)));
            team.patiently(|| {
                own.map(|index| Ok((index, self.assess(examples, index, &mut clips)?))).collect::<Result<Vec<_>>>()
            })
        })?;
        let results = BTreeMap::from_iter(team.exchange(results)?.into_iter().flatten());
        let (mut sums, skipped) =
            (BTreeMap::<_, (f64, f64)>::new(), results.values().filter(|row| row.is_none()).count());
        for (name, value, weight) in results.into_values().flatten().flatten() {
            let sum = sums.entry(name).or_default();
            *sum = (sum.0 + value, sum.1 + weight);
        }
        let mut metrics: Metrics = sums.into_iter().map(|(name, (value, weight))| (name, value / weight)).collect();
        metrics.insert(ROWS.into(), (examples.count() - skipped) as f64);
        metrics.extend((skipped > 0).then(|| (SKIPPED_ROWS.into(), skipped as f64)));
        Ok(metrics)
    }
}
