//! Hands a job's inputs to the code for its kind.

use reelproof_eval::{Protocol, answer_all, write_report};
use reelproof_feed::{Inputs, Loaded, ModelJudge, Tracker};
use reelproof_scoring::Judge;
use reelproof_spec::{Eval, Result, Summary, Training, Work};
use reelproof_store::Checkpoints;
use reelproof_train::{GrpoObjective, Job, Objective, SftObjective};

use crate::lineage;
use crate::pins::Pins;
use crate::stages::Stage;

struct Computation<'a> {
    stage: &'a Stage<'a>,
    pins: &'a Pins,
    inputs: &'a Inputs,
    start: &'a Loaded,
}

pub fn run(stage: &Stage, pins: &Pins, inputs: &Inputs, tracker: &mut Tracker) -> Result<Summary> {
    let start = &pins.model.load(&inputs.model, inputs.common.precision)?;
    let computation = Computation { stage, pins, inputs, start };
    match &stage.spec.work {
        Work::Sft(training) => computation.train(training, SftObjective { model: &start.model, training }, tracker),
        Work::Grpo(grpo) => {
            let judge = computation.judge()?;
            computation.train(
                &grpo.training,
                GrpoObjective::new(start, grpo, inputs.common.seed(), judge.as_deref())?,
                tracker,
            )
        }
        Work::Eval(eval) => computation.evaluate(eval, tracker),
    }
}

impl Computation<'_> {
    fn judge(&self) -> Result<Option<Box<dyn Judge>>> {
        let Some(pin) = &self.pins.judge else {
            return Ok(self.stage.endpoint_judge()?.map(|judge| Box::new(judge) as _));
        };
        Ok(Some(Box::new(ModelJudge(pin.load(&pin.fetch(&self.stage.access)?, self.inputs.common.precision)?))))
    }

    fn train(&self, training: &Training, objective: impl Objective, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage, pins, inputs, start } = *self;
        let checkpoint = stage.spec.checkpoint.clone().unwrap_or_default();
        let place = stage.storage.join(&format!("checkpoints/{}", pins.key(stage.spec)));
        let job =
            Job { inputs, start, training, checkpoints: Checkpoints { place, keep: checkpoint.keep() }, checkpoint };
        reelproof_train::train(job, objective, tracker, |folder, tracker| {
            lineage::write(folder, stage.spec, pins, &inputs.model)?;
            stage.publish(pins, folder, tracker)
        })
    }

    fn evaluate(&self, eval: &Eval, tracker: &mut Tracker) -> Result<Summary> {
        let Self { stage, pins, inputs, start } = *self;
        let predictions = answer_all(inputs, start, eval, tracker)?;
        let protocol = Protocol {
            model: pins.model.uri().0.clone(),
            model_id: pins.model.id(),
            data: pins.data.iter().map(|pin| (pin.uri.0.clone(), pin.hash.clone())).collect(),
            video: inputs.common.video.clone().unwrap_or_default().explicit(),
            seed: inputs.common.seed(),
            arithmetic: start.model.ops().arithmetic(),
        };
        let (folder, total) = (tempfile::tempdir()?, predictions.len() as u64);
        tracker.report(total, total, write_report(folder.path(), eval, &protocol, &predictions)?, false);
        stage.publish(pins, folder.path(), tracker)
    }
}
