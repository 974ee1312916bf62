//! Checks a job as its first pod would, but writes nothing, asks no server, and goes on past a problem where it can.

use reelproof_feed::precision;
use reelproof_model::{Hardware, Ops};
use reelproof_scoring::Prompts;
use reelproof_spec::{Failure, JobSpec, Result};
use reelproof_store::{Access, Secrets};
use serde::Serialize;

use crate::consultants::ConsultantPins;
use crate::memory::{Capacity, MemoryPlan, Models};
use crate::pins::Pins;
use crate::saves::SavePlan;
use crate::sizes::{Texts, largest_row};
use crate::stages::pin_data;
use crate::{ModelPin, evaluation};

#[derive(Default, Serialize)]
pub struct Checked {
    /// None if they can't be read, or some are yet to be made.
    pub rows: Option<usize>,
    pub memory: Option<MemoryPlan>,
    pub save: Option<SavePlan>,
    pub problems: Vec<Failure>,
}

/// `gpu_memory` is the size of each GPU that `resources` asks for, and `upload_rate` each pod's bytes a second.
pub fn check(spec: &JobSpec, gpu_memory: usize, upload_rate: usize) -> Checked {
    let mut checked = Checked::default();
    let result = checked.fill(spec, gpu_memory);
    checked.note(result);
    let state = checked.memory.as_ref().map(MemoryPlan::state_bytes).filter(|_| spec.work.training().is_some());
    checked.save = state.map(|state| SavePlan::new(spec, state, upload_rate));
    checked
}

impl Checked {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|failure| self.problems.push(failure)).ok()
    }

    fn fill(&mut self, spec: &JobSpec, gpu_memory: usize) -> Result<()> {
        let (access, common) = (Access::new(&spec.common, Secrets::Environment), &spec.common);
        let prompts = self.note(Prompts::new(common.templates.as_ref())).unwrap_or_default();
        let located = self.note(ModelPin::of_job(spec, |model| ModelPin::locate(&access, model)));
        let model = located.as_ref().and_then(Option::as_ref);
        let consultants = self.note(ConsultantPins::resolve(spec, &access, model)).unwrap_or_default();
        let is_whole = spec.work.sources().iter().all(|source| !source.uri.is_pending());
        let examples = self.note(pin_data(spec, &access, model, &consultants)).filter(|_| is_whole);
        if let Some((data, examples)) = &examples {
            self.note(evaluation::rehearse(spec, &Pins::new(None, consultants.clone(), data.clone()), examples, None));
        }
        let examples = examples.map(|(_, examples)| examples);
        self.rows = examples.as_ref().map(Vec::len);
        if model.is_none() && consultants.all(spec).is_empty() {
            return Ok(());
        }

        let (precision, mut sizes) = (precision(common.precision), Default::default());
        if let Some(model) = model {
            let chat = self.note(model.require_files().and_then(|()| model.chat(&access)));
            // Only files on this machine can be looked into for free.
            if chat.is_some() && model.is_local() {
                self.note(model.fetch(&access).and_then(|files| model.load(&files, Ops::tuned_cpu(precision))));
            }
            let rows = chat.as_ref().zip(examples.as_deref()).map(|(chat, examples)| Texts {
                prompts: &prompts,
                chat,
                examples,
            });
            sizes = largest_row(spec, &model.architecture(&access)?, rows)?;
        }
        let (hardware, capacity) = match common.gpus() {
            0 => (Hardware::this_cpu(precision), Capacity::of_host(common, true)),
            _ => (Hardware::gpu(precision), Capacity::Gpu(gpu_memory)),
        };
        let models = Models::new(spec, model, &consultants, sizes, |pin| pin.architecture(&access))?;
        self.memory.insert(MemoryPlan::new(&spec.work, &models, common.ranks(), hardware, capacity)).check()
    }
}
