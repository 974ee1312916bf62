//! Checks a job as its first pod would, but writes nothing, asks no judge, and goes on past a problem where it can.

use reelproof_feed::precision;
use reelproof_model::{Hardware, Ops};
use reelproof_spec::{Failure, JobSpec, Result};
use reelproof_store::{Access, Secrets};
use serde::Serialize;

use crate::memory::{Capacity, MemoryPlan, Models};
use crate::stages::{pin_data, pin_judge};
use crate::{ModelPin, sizes};

#[derive(Default, Serialize)]
pub struct Checked {
    /// None if they can't be read.
    pub rows: Option<usize>,
    pub memory: Option<MemoryPlan>,
    pub problems: Vec<Failure>,
}

/// `gpu_memory` is the size of each GPU that `resources` asks for.
pub fn check(spec: &JobSpec, gpu_memory: usize) -> Checked {
    let mut checked = Checked::default();
    let result = checked.fill(spec, gpu_memory);
    checked.note(result);
    checked
}

impl Checked {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|failure| self.problems.push(failure)).ok()
    }

    fn fill(&mut self, spec: &JobSpec, gpu_memory: usize) -> Result<()> {
        let (access, common) = (Access::new(&spec.common, Secrets::Environment), &spec.common);
        let located = self.note(ModelPin::of_job(common, |model| ModelPin::locate(&access, model)));
        let examples = self
            .note(pin_data(spec, &access, located.as_ref().is_none_or(|model| model.sees)))
            .map(|(_, examples)| examples);
        self.rows = examples.as_ref().map(Vec::len);
        let judge =
            self.note(pin_judge(spec, &access)).flatten().map(|judge| judge.architecture(&access)).transpose()?;
        let Some(model) = located else { return Ok(()) };

        let (architecture, precision) = (model.architecture(&access)?, precision(common.precision));
        let chat = self.note(model.require_files().and_then(|()| model.chat(&access)));
        // Only files on this machine can be looked into for free.
        if chat.is_some() && model.is_local() {
            self.note(model.fetch(&access).and_then(|files| model.load(&files, Ops::tuned_cpu(precision))));
        }
        let sizes = sizes::largest_row(spec, &architecture, chat.as_ref().zip(examples.as_deref()))?;
        let (hardware, capacity) = match common.gpus() {
            0 => (Hardware::this_cpu(precision), Capacity::of_host(common, true)),
            _ => (Hardware::gpu(precision), Capacity::Gpu(gpu_memory)),
        };
        let models = Models { trained: &architecture, starting_rank: model.adapter_rank, judge: judge.as_ref() };
        let plan = MemoryPlan::new(&spec.work, &models, sizes, common.ranks(), hardware, capacity);
        self.memory.insert(plan).check()
    }
}
