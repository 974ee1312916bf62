//! All that training needs to go on, and its form in a checkpoint: files of shares for each rank, and the leader's notes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;
use reelproof_feed::model_failure;
use reelproof_kernels::Moments;
use reelproof_model::{Parameter, TensorFiles, TensorWriter};
use reelproof_spec::{Metrics, Reason, Result};
use reelproof_store::{Checkpoints, Downloaded, parse_stored};
use reelproof_team::{Team, share_length};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::optimiser::{Optimiser, Share, filled_up};

const VERSION: u32 = 1;
pub const WEIGHTS: &str = "weights";
const HEADER: &str = "state.json";
const METRICS: &str = "metrics.jsonl";
const SAMPLES: &str = "samples.jsonl";
/// Each has files of its own, so that a model can be made without fetching the moments.
const KINDS: [&str; 3] = [WEIGHTS, "first_moment", "second_moment"];

pub struct State {
    pub optimiser: Optimiser,
    /// One entry for each step taken.
    pub history: Vec<Metrics>,
    /// JSON Lines.
    pub samples: String,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    step: u64,
    updates: u64,
}

fn stem(rank: usize) -> String {
    format!("rank-{rank:04}")
}

/// Where this rank's share of a parameter is among the shares of `writers` ranks: each one's rank, and a range of it.
fn sources(parameter: &Parameter, team: &Team, writers: usize) -> Vec<(usize, Range<usize>)> {
    let (own, length) = (team.share(parameter.values()), share_length(parameter.values(), writers));
    let within = |rank: usize| {
        (rank, own.start.max(rank * length) - rank * length..own.end.min((rank + 1) * length) - rank * length)
    };
    if own.is_empty() { Vec::new() } else { (own.start / length..own.end.div_ceil(length)).map(within).collect() }
}

fn needed_ranks(parameters: &[Parameter], team: &Team, writers: usize) -> BTreeSet<usize> {
    parameters.iter().flat_map(|parameter| sources(parameter, team, writers)).map(|(rank, _)| rank).collect()
}

impl State {
    pub fn step(&self) -> u64 {
        self.history.len() as u64
    }

    /// In the host's memory, where training won't change it.
    pub fn copied(&self) -> Result<Self> {
        let copy =
            |tensor: &Tensor| if tensor.device().is_cpu() { tensor.copy() } else { tensor.to_device(&Device::Cpu) };
        let share = |Share { weights, moments }: &Share| {
            candle_core::Result::Ok(Share {
                weights: copy(weights)?,
                moments: Moments { first: copy(&moments.first)?, second: copy(&moments.second)? },
            })
        };
        let shares = self.optimiser.shares.par_iter().map(share).collect::<Result<_, _>>().map_err(model_failure)?;
        let optimiser = Optimiser { parameters: self.optimiser.parameters.clone(), shares, ..self.optimiser };
        Ok(Self { optimiser, history: self.history.clone(), samples: self.samples.clone() })
    }

    pub fn write_records(&self, folder: &Path) -> std::io::Result<()> {
        if !self.samples.is_empty() {
            std::fs::write(folder.join(SAMPLES), &self.samples)?;
        }
        let line = |(metrics, step): (&Metrics, u64)| {
            let mut line = json!(metrics);
            line["step"] = step.into();
            format!("{line}\n")
        };
        std::fs::write(folder.join(METRICS), self.history.iter().zip(1..).map(line).collect::<String>())
    }

    pub fn write(&self, folder: &Path, rank: usize) -> Result<()> {
        let Optimiser { parameters, shares, updates, .. } = &self.optimiser;
        let flat =
            |(parameter, share): (&Parameter, &Share)| Parameter::new(parameter.name.clone(), share.weights.dims());
        let names: Vec<_> = parameters.iter().zip(shares).map(flat).collect();
        for (index, kind) in KINDS.into_iter().enumerate() {
            let mut writer = TensorWriter::create(folder, &format!("{}-{kind}", stem(rank)), &names, DType::F32)
                .map_err(model_failure)?;
            let mut tensors =
                shares.iter().map(|Share { weights, moments }| [weights, &moments.first, &moments.second][index]);
            tensors.try_for_each(|tensor| writer.push(tensor)).map_err(model_failure)?;
        }
        if rank == 0 {
            let header = Header { version: VERSION, step: self.step(), updates: *updates };
            std::fs::write(folder.join(HEADER), json!(header).to_string())?;
            self.write_records(folder)?;
        }
        Ok(())
    }

    /// From the newest checkpoint that is whole for every rank, however many ranks wrote it.
    pub fn restore(
        checkpoints: &Checkpoints,
        parameters: &[Parameter],
        team: &Team,
        device: &Device,
    ) -> Result<Option<Self>> {
        let wanted = |writers: usize, name: &str| {
            [HEADER, METRICS, SAMPLES].contains(&name)
                || needed_ranks(parameters, team, writers).into_iter().any(|rank| name.starts_with(&stem(rank)))
        };
        for step in team.lead(|| checkpoints.steps_from_newest())? {
            let found = team.patiently(|| checkpoints.download(step, wanted))?;
            let attempts = team.exchange(found.as_ref().map(|found| found.attempt.clone()))?;
            if let Some(found) = found.filter(|_| attempts.iter().all(|attempt| *attempt == attempts[0])) {
                return Self::read(&found, parameters, team, device).map(Some);
            }
        }
        Ok(None)
    }

    fn read(found: &Downloaded, parameters: &[Parameter], team: &Team, device: &Device) -> Result<Self> {
        let folder = found.folder.path();
        let header: Header = parse_stored("the checkpoint", &std::fs::read(folder.join(HEADER))?, VERSION)?;
        let shares = read_shares(found, parameters, team, device).map_err(model_failure)?;
        let step = |line: &str| {
            // JSON has only null for what isn't finite.
            let fields: HashMap<String, Option<f64>> =
                serde_json::from_str(line).map_err(|error| Reason::StorageDamaged.because(error))?;
            Ok(fields
                .into_iter()
                .filter(|(name, _)| name != "step")
                .map(|(name, value)| (name, value.unwrap_or(f64::NAN)))
                .collect())
        };
        let samples = Some(folder.join(SAMPLES)).filter(|file| file.exists()).map(std::fs::read_to_string);
        Ok(Self {
            samples: samples.transpose()?.unwrap_or_default(),
            optimiser: Optimiser { parameters: parameters.to_vec(), shares, updates: header.updates, torn: false },
            history: std::fs::read_to_string(folder.join(METRICS))?.lines().map(step).collect::<Result<_>>()?,
        })
    }
}

fn read_shares(
    found: &Downloaded,
    parameters: &[Parameter],
    team: &Team,
    device: &Device,
) -> reelproof_model::Result<Vec<Share>> {
    let [weights, first, second] = KINDS.map(|kind| ShareFiles::open(found, kind, parameters, team));
    let files = [weights?, first?, second?];
    let share = |parameter: &Parameter| {
        let [weights, first, second] = files.each_ref().map(|files| files.share(parameter, team, device));
        Ok(Share { weights: weights?, moments: Moments { first: first?, second: second? } })
    };
    parameters.iter().map(share).collect()
}

/// One kind of value, as the ranks that wrote a checkpoint held it.
pub struct ShareFiles {
    by_rank: BTreeMap<usize, TensorFiles>,
    writers: usize,
}

impl ShareFiles {
    pub fn open(
        found: &Downloaded,
        kind: &str,
        parameters: &[Parameter],
        team: &Team,
    ) -> reelproof_model::Result<Self> {
        let open = |rank: usize| {
            TensorFiles::open(found.folder.path(), &format!("{}-{kind}", stem(rank))).map(|files| (rank, files))
        };
        let by_rank = needed_ranks(parameters, team, found.parts).into_iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { by_rank, writers: found.parts })
    }

    /// This rank's.
    pub fn share(&self, parameter: &Parameter, team: &Team, device: &Device) -> reelproof_model::Result<Tensor> {
        let (shape, mut pieces) = ([share_length(parameter.values(), self.writers)], Vec::new());
        for (rank, range) in sources(parameter, team, self.writers) {
            pieces.push(self.by_rank[&rank].get(&parameter.name, &shape, device)?.narrow(
                0,
                range.start,
                range.len(),
            )?);
        }
        Ok(match pieces.is_empty() {
            true => Tensor::zeros(share_length(parameter.values(), team.ranks()), DType::F32, device)?,
            false => filled_up(&Tensor::cat(&pieces, 0)?, parameter, team)?,
        })
    }
}
