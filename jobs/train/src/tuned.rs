//! The weights that training runs: an adapter on the base, or a whole copy of it. The optimiser holds their exact values.

use std::collections::HashMap;
use std::path::Path;

use candle_core::DType;
use reelproof_feed::{Loaded, caller_error, model_failure, rng};
use reelproof_model::{Adapter, BaseName, Model, ModelError, Network, Parameter, Policy};
use reelproof_spec::{Result, Tuning};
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

fn stacked(trained: &Adapter, frozen: Option<&Adapter>) -> Result<Adapter, ModelError> {
    frozen.map_or_else(|| Ok(trained.clone()), |frozen| trained.on_top_of(frozen))
}

impl<'a> Tuned<'a> {
    pub fn new(Loaded { model, adapter, .. }: &'a Loaded, tuning: &Tuning, seed: u32) -> Result<Self, ModelError> {
        let Some(lora) = tuning.lora() else {
            let with_tower = tuning.trains_vision();
            return Ok(Self::Full { network: Box::new(model.network(with_tower)?), with_tower });
        };
        let (rank, scale) = (lora.rank as usize, lora.scale());
        // A scale comes back from its file as alpha / rank, which may round.
        let alike = |adapter: &Adapter| adapter.rank == rank && (adapter.scale / scale - 1.0).abs() < 1e-9;
        // Loads the base now, so that the first step's time is its own.
        model.policy(None)?;
        Ok(match adapter {
            Some(adapter) if alike(adapter) && adapter.is_trainable() => {
                Self::Lora { trained: adapter.clone(), frozen: None }
            }
            other => Self::Lora {
                trained: Adapter::fresh(model, rank, scale, &mut rng(seed, "adapter", &[]))?,
                frozen: other.as_ref(),
            },
        })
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
            let mut writer =
                team.is_leader().then(|| model.writer(folder, DType::F32)).transpose().map_err(model_failure)?;
            // The trained parameters come first, and a frozen tower after them.
            for (index, parameter) in model.architecture.parameters(true).iter().enumerate() {
                let trained = (index < optimiser.shares.len()).then(|| optimiser.gather(index, team)).transpose()?;
                if let Some(writer) = &mut writer {
                    writer
                        .push(&trained.map_or_else(|| model.read(parameter), Ok).map_err(model_failure)?)
                        .map_err(model_failure)?;
                }
            }
            return Ok(());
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
