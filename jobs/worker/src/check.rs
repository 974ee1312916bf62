//! Checks a job as its first pod would, but stores nothing, asks no judge, and goes on past a problem where it can.

use reelproof_feed::precision;
use reelproof_model::{Hardware, Ops};
use reelproof_scoring::Prompts;
use reelproof_spec::{Failure, JobSpec, Problems, Result};
use reelproof_store::{Access, Secrets};
use serde::Serialize;

use crate::census::Census;
use crate::consultants::ConsultantPins;
use crate::data::Data;
use crate::memory::{Capacity, MemoryPlan, Models};
use crate::pins::Pins;
use crate::saves::SavePlan;
use crate::sizes::{Texts, largest_row};
use crate::stages::pin_data;
use crate::{ModelPin, evaluation};

pub struct CheckSettings {
    /// The size of each GPU that `resources` asks for.
    pub gpu_memory: usize,
    /// Each pod's bytes a second.
    pub upload_rate: usize,
    pub clips_to_open: usize,
    /// Reading stops at this many.
    pub most_problems: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    /// The usable ones. None if they can't be read, or some are yet to be made.
    pub rows: Option<usize>,
    pub data: Option<Census>,
    pub memory: Option<MemoryPlan>,
    pub save: Option<SavePlan>,
    pub problems: Vec<Failure>,
    /// What wouldn't stop the job.
    pub warnings: Vec<String>,
}

pub fn check(spec: &JobSpec, settings: &CheckSettings) -> Checked {
    let (mut checked, mut of_rows) = (Checked::default(), Problems::up_to(settings.most_problems));
    let result = checked.fill(spec, settings, &mut of_rows);
    checked.note(result);
    checked.problems.splice(..0, of_rows.found);
    let state = checked.memory.as_ref().map(MemoryPlan::state_bytes).filter(|_| spec.work.training().is_some());
    checked.save = state.map(|state| SavePlan::new(spec, state, settings.upload_rate));
    checked
}

impl Checked {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|failure| self.problems.push(failure)).ok()
    }

    /// Clips that can't be read are problems only if there are more than the job would pass over.
    fn survey(&mut self, spec: &JobSpec, data: &Data, clips_to_open: usize) -> Result<()> {
        let census = self.data.insert(Census::of(&data.examples)?);
        let (opened, failures) =
            census.open_clips(&data.examples, if spec.watches_media() { clips_to_open } else { 0 })?;
        match 100.0 * failures.len() as f64 > spec.work.max_skipped_percent() * opened as f64 {
            true => self.problems.extend(failures),
            false => self.warnings.extend(failures.iter().map(|failure| format!("will be skipped: {failure}"))),
        }
        Ok(())
    }

    fn fill(&mut self, spec: &JobSpec, settings: &CheckSettings, of_rows: &mut Problems) -> Result<()> {
        let (access, common) = (Access::new(&spec.common, Secrets::Environment), &spec.common);
        let prompts = self.note(Prompts::new(common.templates.as_ref())).unwrap_or_default();
        let located = self.note(ModelPin::of_job(spec, |model| ModelPin::locate(&access, model)));
        let model = located.as_ref().and_then(Option::as_ref);
        let consultants = self.note(ConsultantPins::resolve(spec, &access, model)).unwrap_or_default();
        let pinned = self.note(pin_data(spec, &access, (model, &consultants), of_rows));
        if let Some((_, data)) = pinned.as_ref().filter(|(pins, _)| !pins.is_empty()) {
            let surveyed = self.survey(spec, data, settings.clips_to_open);
            self.note(surveyed);
        }
        let whole = pinned.filter(|(pins, _)| pins.len() == spec.work.sources().len());
        if let Some((pins, data)) = whole.as_ref().filter(|_| spec.work.eval().is_some() && of_rows.found.is_empty()) {
            let pins = Pins::new(None, consultants.clone(), pins.clone());
            self.note(data.examples.in_memory().and_then(|examples| evaluation::rehearse(spec, &pins, examples, None)));
        }
        let data = whole.map(|(_, data)| data);
        self.rows = data.as_ref().map(|data| data.examples.count());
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
            let rows = chat.as_ref().zip(data.as_ref()).map(|(chat, data)| Texts { prompts: &prompts, chat, data });
            let architecture = model.architecture(&access)?;
            sizes = largest_row(spec, &architecture, rows, of_rows)?;
            for (census, rows) in self.data.iter_mut().zip(rows) {
                census.count_tokens(rows, &spec.work, architecture.sees())?;
            }
        }
        let (hardware, capacity) = match common.gpus() {
            0 => (Hardware::this_cpu(precision), Capacity::of_host(common, true)),
            _ => (Hardware::gpu(precision), Capacity::Gpu(settings.gpu_memory)),
        };
        let models = Models::new(spec, model, &consultants, sizes, |pin| pin.architecture(&access))?;
        self.memory.insert(MemoryPlan::new(&spec.work, &models, common.ranks(), hardware, capacity)).check()
    }
}
