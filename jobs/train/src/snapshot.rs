//! Makes a checkpoint into what the job would have put out, had it ended there.

use std::path::Path;

use reelproof_feed::{Loaded, model_failure};
use reelproof_spec::{Result, Tuning};
use reelproof_store::Downloaded;
use reelproof_team::Team;

use crate::state::{ShareFiles, WEIGHTS};
use crate::tuned::{stacked, starting_adapters, write_whole};

/// Whether [`write_snapshot`] needs this file of a checkpoint.
pub fn holds_weights(name: &str) -> bool {
    name.contains(WEIGHTS)
}

/// `start` is the model that the job began with.
pub fn write_snapshot(folder: &Path, found: &Downloaded, start: &Loaded, tuning: &Tuning) -> Result<()> {
    let (model, team) = (&start.model, &Team::alone());
    let adapters = tuning.lora().map(|lora| starting_adapters(start, &lora, 0)).transpose().map_err(model_failure)?;
    let parameters = match &adapters {
        Some((trained, _)) => trained.parameters(),
        None => model.architecture.parameters(tuning.trains_vision()),
    };
    let files = ShareFiles::open(found, WEIGHTS, &parameters, team).map_err(model_failure)?;
    let values = |index: usize| {
        let share = files.share(&parameters[index], team, model.ops().device()).map_err(model_failure)?;
        team.all_gather(&share, &parameters[index].shape)
    };
    let Some((trained, frozen)) = adapters else { return write_whole(Some(folder), model, parameters.len(), values) };
    let trained = trained.with_tensors(&(0..parameters.len()).map(values).collect::<Result<Vec<_>>>()?);
    stacked(&trained, frozen).and_then(|adapter| adapter.save(folder, model, &start.base_name)).map_err(model_failure)
}
