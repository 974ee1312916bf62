//! Any data file. Its captions, if it has any, measure an evaluator.

use reelproof_data::Problem;

use crate::Description;
use crate::description::DEFAULTS;
use crate::marking::Measure;
use crate::metrics::{ACCURACY, Marks, derived, mean};

fn captions<'a>(marks: &Marks<'a>) -> Marks<'a> {
    marks.only(|one| one.problem == Problem::Caption)
}

/// The mean of true captions minus that of false ones.
fn lead_of_true(captions: Marks) -> Option<f64> {
    Some(captions.with_answer("Yes").share() - captions.with_answer("No").share())
}

pub const CUSTOM: Description = Description {
    media_folders: &[],
    measure: |row| {
        if matches!(row.problem, Problem::FreeForm | Problem::Description) { Measure::Either } else { Measure::Parser }
    },
    metrics: &[
        ACCURACY,
        mean("trueAccuracy", |marks| captions(&marks).with_answer("Yes").pooled()),
        mean("falseAccuracy", |marks| captions(&marks).with_answer("No").pooled()),
        mean("pairedAccuracy", |marks| captions(&marks).paired().pooled()),
        derived("bias", |marks| lead_of_true(captions(&marks))),
        derived("rewardMargin", |marks| {
            lead_of_true(
                marks.only(|one| one.reply.support.is_some()).valued(|one, _| one.reply.support.unwrap_or(0.0)),
            )
        }),
    ],
    ..DEFAULTS
};
