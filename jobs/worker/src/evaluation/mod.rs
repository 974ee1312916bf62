//! An evaluation has two layers. Its replies and their scores are one output, which depends on nothing else. Holding
//! them against a baseline or a series makes a second, and needs no model.

mod conclusion;
mod output;
mod promotion;
mod series;
mod setup;

use std::collections::HashSet;

pub use conclusion::conclude;
pub use output::{read_evaluation, read_lines};
use reelproof_consult::Panel;
use reelproof_eval::{Exam, Job, Subject, evaluate};
use reelproof_feed::{Examples, Inputs, Loaded, Tracker, Viewer};
use reelproof_report::{Beside, Evaluation};
use reelproof_spec::{Eval, JobSpec, Reason, Result, Summary, Work};
use reelproof_store::{Part, Shelf};
use reelproof_team::Team;
pub use series::folder as series_folder;
pub use setup::rehearse;

use crate::pins::{BaselinePin, Pins};
use crate::stages::Stage;
use crate::{ModelPin, consultants};

/// Pins the baseline, and refuses now what would otherwise fail after the work. Does nothing for another kind of job.
pub fn pin(stage: &Stage, pins: &mut Pins, examples: &Examples) -> Result<()> {
    let Some(eval) = stage.spec.work.eval() else { return Ok(()) };
    let examples = examples.in_memory()?;
    pins.occasion = eval.server.as_ref().map(|_| Part::new_attempt());
    let (model, report) = eval.baseline.clone().map_or((None, None), |baseline| (baseline.model, baseline.report));
    if let Some(model) = model {
        let pin = ModelPin::resolve(&stage.access, &model).map_err(|failure| failure.at("baseline.model"))?;
        if !pin.sees && examples.iter().any(|example| example.media.is_some()) {
            return Err(Reason::InvalidModel.because("baseline.model: it reads only text; use a video-language model"));
        }
        pins.baseline = Some(BaselinePin::Model(Box::new(pin), Default::default()));
    }
    let earlier = report.as_ref().map(|report| read_evaluation(&stage.access.open(report)?));
    let earlier = earlier.transpose().map_err(|failure| failure.at("baseline.report"))?;
    pins.baseline = pins.baseline.take().or(report.map(BaselinePin::Report));
    let blank = rehearse(stage.spec, pins, examples, earlier.as_ref())?;
    eval.webhook.iter().try_for_each(|webhook| conclusion::webhook_url(stage, webhook).map(drop))?;
    eval.promote
        .iter()
        .zip(&blank)
        .try_for_each(|(promote, blank)| promotion::standing(stage, promote, blank).map(drop))
}

/// The evaluation of a baseline that is a model.
pub fn baseline_job(spec: &JobSpec, pins: &Pins) -> Option<(JobSpec, Pins)> {
    let (Some(BaselinePin::Model(model, sizes)), mut own) = (&pins.baseline, pins.clone()) else { return None };
    (own.model, own.sizes, own.baseline, own.occasion) = (Some((**model).clone()), *sizes, None, None);
    let work = Work::Eval(Box::new(Eval { server: None, ..spec.work.eval()?.by_itself() }));
    Some((JobSpec { work, ..spec.clone() }, own))
}

/// One rank's part in answering. `start` is None for a server.
pub fn sit(
    stage: &Stage,
    pins: &Pins,
    (spec, inputs, panel): (&Eval, &Inputs, &Panel),
    start: Option<&Loaded>,
    team: &Team,
    tracker: &mut Tracker,
) -> Result<Summary> {
    let examples = inputs.examples.in_memory()?;
    let exam = &Exam::new(spec, &inputs.common, examples);
    let viewer = start.map(|start| inputs.viewer(start, true));
    let series = spec.series.as_ref().filter(|_| pins.model.as_ref().is_some_and(ModelPin::has_lasting_tower));
    let shelf = |(series, viewer): (&String, &Viewer)| {
        let (place, most_bytes) =
            (series::place(stage, series).join("features"), u64::from(spec.feature_cache_gib) << 30);
        team.patiently(|| Shelf::open(place, &feature_keys(exam, viewer), most_bytes, team.ranks()))
    };
    let cache = series
        .zip(viewer.as_ref())
        .map(shelf)
        .transpose()?
        .map_or_else(|| inputs.cache.clone(), |shelf| inputs.cache.with_shelf(shelf));
    let connect = |video: &_| consultants::server(stage.spec, &stage.access, video);
    let subject = match viewer.zip(start) {
        Some((viewer, start)) => Subject::Model(Viewer { cache: &cache, ..viewer }, start.adapter.as_ref()),
        None => Subject::Server(&connect),
    };
    let journal = stage.storage.join(&format!("journals/{}", pins.journal_key(stage.spec)));
    evaluate(&Job { spec, inputs, exam, subject, panel, journal }, team, tracker, |predictions| {
        let arithmetic = start.map_or("the server's", |start| start.model.ops().arithmetic());
        let evaluation = Evaluation { setup: setup::setup(stage.spec, spec, pins, examples, arithmetic)?, predictions };
        output::publish(stage, &pins.key(stage.spec), &evaluation, &Beside::default(), examples)
    })
}

fn feature_keys(exam: &Exam, viewer: &Viewer) -> HashSet<String> {
    let of_passes = exam.passes.iter().flat_map(|(questions, video)| {
        let viewer = Viewer { video: video.clone(), ..viewer.clone() };
        exam.questions[questions.clone()]
            .iter()
            .flat_map(|question| &question.example.media)
            .map(move |media| viewer.key(media))
    });
    of_passes.collect()
}
