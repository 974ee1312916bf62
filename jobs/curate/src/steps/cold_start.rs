//! Video-DPL's cold start: frames' captions become events, and events a trace, which is then checked.

use reelproof_consult::{Question, YES_OR_NO};
use reelproof_data::{Problem, Row};
use reelproof_feed::Media;
use reelproof_media::{Cut, Spacing, Timeline};
use reelproof_scoring::{Perception, Unit, is_well_formed, mark, reasoning_of};
use reelproof_spec::{ColdStart, Role, Template};
use serde_json::{Value, json};

use super::{Made, questions};
use crate::desk::{Desk, Halt, model_labelled};

pub fn trace(settings: &ColdStart, desk: &Desk) -> Made {
    let mut clip = desk.media.ok_or(Halt::Dropped("noVideo"))?.clone();
    // A reordering task is about the whole video, whose events are known.
    let reordering = (desk.row().problem == Problem::Description).then(|| questions::reordering(desk)).transpose()?;
    if reordering.is_some() {
        clip.cut = Cut::default();
    }
    let timeline = clip.timeline(&desk.inputs.common.video(), Spacing::Middles)?;
    let (row, events) = match reordering {
        Some(task) => task,
        None => (desk.row().clone(), events(desk, &clip, &timeline)?),
    };

    let reply = desk.write(desk.inputs.prompts.with_units(Template::Trace, &row, &events)?, 0.0)?;
    let perception = Perception::of(&reply, timeline.duration);
    if !is_well_formed(&row, &reply) || !perception.is_sound() {
        return Err(Halt::Dropped("format"));
    }
    if mark(&row, &reply, true).accuracy <= 0.5 {
        return Err(Halt::Dropped("wrongAnswer"));
    }
    let check = |unit: &Unit| {
        let (text, media) =
            (desk.inputs.prompts.caption(&unit.description, false)?, Some(clip.part(unit.span, timeline.duration)));
        Ok((Role::Evaluator, Question::about(media, text, YES_OR_NO)))
    };
    let checks = perception
        .units
        .iter()
        .filter(|_| settings.evaluator.is_some())
        .map(check)
        .collect::<Result<Vec<_>, Halt>>()?;
    if desk.ask(checks)?.iter().any(|support| support.value < settings.min_support) {
        return Err(Halt::Dropped("unsupported"));
    }
    // The trace takes the place of a conversation's own reply.
    let dialogue = row.dialogue.clone().map(|own| reelproof_data::Dialogue { reply: None, ..own });
    Ok(vec![model_labelled(Row { reasoning: Some(reasoning_of(&reply)), dialogue, ..row })])
}

fn events(desk: &Desk, clip: &Media, Timeline { seconds, duration }: &Timeline) -> Result<Vec<Unit>, Halt> {
    let times: Vec<_> =
        (0..seconds.len()).map(|index| (index as f64 + 0.5) * duration / seconds.len() as f64).collect();
    let (text, want) = (desk.render(Template::Frame, json!({}))?, desk.sampled(0.0, 0));
    let about = |still| (Role::Captioner, Question::about(Some(still), text.clone(), want));
    let captions = desk.ask(clip.stills(&times, *duration).into_iter().map(about))?;
    let tenths = |seconds: f64| (seconds * 10.0).round() / 10.0;
    let frames = times
        .iter()
        .zip(captions)
        .map(|(&time, caption)| json!({"seconds": tenths(time), "description": caption.text.trim()}));
    let variables = json!({"frames": Value::from_iter(frames), "duration": tenths(*duration)});
    let events = Perception::of(&desk.write(desk.render(Template::Events, variables)?, 0.0)?, *duration).units;
    if events.is_empty() { Err(Halt::Dropped("noEvents")) } else { Ok(events) }
}
