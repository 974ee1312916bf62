//! Each step makes the rows of one item.

mod captions;
mod cold_start;
mod evidence;
mod preferences;
mod questions;

use reelproof_data::Row;
use reelproof_spec::Step;

use crate::desk::{Desk, Halt};

type Made = Result<Vec<Row>, Halt>;

pub fn run(step: Step, desk: &Desk) -> Made {
    match step {
        Step::Evidence(settings) => evidence::evidence(settings, desk),
        Step::Reversal => questions::reversal(desk),
        Step::Reordering => questions::reordering(desk).map(|(row, _)| vec![row]),
        Step::Captions(settings) => captions::merged(settings, desk),
        Step::Pairs(settings) => captions::pairs(settings, desk),
        Step::Claims(settings) => captions::claims(settings, desk),
        Step::Preferences(settings) => preferences::preferences(settings, desk),
        Step::ColdStart(settings) => cold_start::trace(settings, desk),
        Step::Debias(_) => unreachable!("debias works on all items at once"),
    }
}
