//! The weights that training runs: an adapter on the base, or a whole copy of it. The optimiser holds their exact values.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Tensor};
use reelproof_feed::{Loaded, caller_error, model_failure, rng};
use reelproof_model::{Adapter, BaseName, Model, ModelError, Network, Parameter, Policy};
use reelproof_spec::{Lora, Result, Tuning};
use reelproof_team::Team;

use crate::optimiser::Optimiser;

pub enum Tuned<'a> {
    Lora {
        trained: Adapter,
        /// An adapter of another shape that the job started with.
        frozen: Option<&'a Adapter>,
    },
    Full {
        network: Box<Network>,
        with_tower: bool,
    },
}

pub fn stacked(trained: &Adapter, frozen: Option<&Adapter>) -> Result<Adapter, ModelError> {
    frozen.map_or_else(|| Ok(trained.clone()), |frozen| trained.on_top_of(frozen))
}

/// The adapter that training begins with, and any that stays frozen beneath it.
pub fn starting_adapters<'a>(
    Loaded { model, adapter, .. }: &'a Loaded,
    lora: &Lora,
    seed: u32,
) -> Result<(Adapter, Option<&'a Adapter>), ModelError> {
    let (rank, scale) = (lora.rank as usize, lora.scale());
    // A scale comes back from its file as alpha / rank, which may round.
    let alike = |adapter: &Adapter| adapter.rank == rank && (adapter.scale / scale - 1.0).abs() < 1e-9;
    Ok(match adapter {
        Some(adapter) if alike(adapter) && adapter.is_trainable() => (adapter.clone(), None),
        other => (Adapter::fresh(model, rank, scale, &mut rng(seed, "adapter", &[]))?, other.as_ref()),
    })
}

/// Writes a whole model in f32, if there is a folder. `trained` gives the first `count` parameters, by their indices;
/// a frozen tower follows them.
pub fn write_whole(
    folder: Option<&Path>,
    model: &Model,
    count: usize,
    trained: impl Fn(usize) -> Result<Tensor>,
) -> Result<()> {
    let mut writer = folder.map(|folder| model.writer(folder, DType::F32)).transpose().map_err(model_failure)?;
    for (index, parameter) in model.architecture.parameters(true).iter().enumerate() {
        let values = (index < count).then(|| trained(index)).transpose()?;
        if let Some(writer) = &mut writer {
            writer
                .push(&values.map_or_else(|| model.read(parameter), Ok).map_err(model_failure)?)
                .map_err(model_failure)?;
        }
    }
    Ok(())
}

impl<'a> Tuned<'a> {
    pub fn new(start: &'a Loaded, tuning: &Tuning, seed: u32) -> Result<Self, ModelError> {
        let Some(lora) = tuning.lora() else {
            let with_tower = tuning.trains_vision();
            return Ok(Self::Full { network: Box::new(start.model.network(with_tower)?), with_tower });
        };
        starting_adapters(start, &lora, seed).map(|(trained, frozen)| Self::Lora { trained, frozen })
    }

    /// An adapter's base is otherwise loaded at its first use.
    pub fn load(&self, model: &Model) -> Result<()> {
        if let Self::Lora { .. } = self { model.policy(None).map(drop).map_err(model_failure) } else { Ok(()) }
    }

    pub fn parameters(&self, model: &Model) -> Vec<Parameter> {
        match self {
            Self::Lora { trained, .. } => trained.parameters(),
            Self::Full { with_tower, .. } => model.architecture.parameters(*with_tower),
        }
    }

    pub fn fresh_optimiser(&self, model: &Model, team: &Team) -> Result<Optimiser> {
        match self {
            Self::Lora { trained, .. } => {
                let tensors = trained.tensors();
                Optimiser::new(self.parameters(model), team, |index, _| Ok(tensors[index].clone()))
            }
            Self::Full { .. } => Optimiser::new(self.parameters(model), team, |_, parameter| model.read(parameter)),
        }
    }

    pub fn policy<'b>(&'b self, model: &'b Model) -> Result<Policy<'b>, ModelError> {
        match self {
            Self::Lora { trained, frozen } => model.policy(Some(&stacked(trained, *frozen)?)),
            Self::Full { network, .. } => Ok(model.policy_of(network)),
        }
    }

    /// Takes the optimiser's values, from all ranks.
    pub fn refresh(&mut self, optimiser: &Optimiser, team: &Team) -> Result<()> {
        match self {
            Self::Lora { trained, .. } => {
                let tensors = (0..optimiser.shares.len()).map(|index| optimiser.gather(index, team));
                *trained = trained.with_tensors(&tensors.collect::<Result<Vec<_>>>()?);
                Ok(())
            }
            Self::Full { network, .. } => {
                let places: HashMap<_, _> =
                    optimiser.parameters.iter().map(|parameter| &parameter.name).zip(0..).collect();
                network
                    .reload(&mut |parameter| optimiser.gather(places[&parameter.name], team).map_err(caller_error))
                    .map_err(model_failure)
            }
        }
    }

    /// Every rank hands over its shares, and the leader writes them to `folder`. Nothing is rounded.
    pub fn write(
        &mut self,
        folder: &Path,
        model: &Model,
        base: &BaseName,
        optimiser: &Optimiser,
        team: &Team,
    ) -> Result<()> {
        if let Self::Full { .. } = self {
            let folder = team.is_leader().then_some(folder);
            return write_whole(folder, model, optimiser.shares.len(), |index| optimiser.gather(index, team));
        }
        self.refresh(optimiser, team)?;
        match self {
            Self::Lora { trained, frozen } if team.is_leader() => {
                stacked(trained, *frozen).and_then(|adapter| adapter.save(folder, model, base)).map_err(model_failure)
            }
            _ => Ok(()),
        }
    }
}
