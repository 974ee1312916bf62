//! Refuses a row that a job would have to skip, or make something up for.

use reelproof_feed::Example;
use reelproof_spec::{Reason, Result, Work};
use reelproof_train::prompt_style;

/// `blind` names a model that would be shown media, but reads only text.
pub fn check(work: &Work, blind: Option<&str>, example: &Example) -> Result<()> {
    let problem = match blind.filter(|_| example.media.is_some()) {
        Some(name) => Some(format!("the row has media, but the {name} reads only text; use a video-language model")),
        None => unfit(work, example).map(str::to_owned),
    };
    problem.map_or(Ok(()), |problem| Err(Reason::InvalidData.because(problem).at(example.place())))
}

fn unfit(work: &Work, example: &Example) -> Option<&'static str> {
    let (row, reasons) = (&example.row, || prompt_style(work, example).reasons());
    match work {
        Work::Curate(curate) => reelproof_curate::unfit(curate.step(), example),
        Work::Grpo(grpo) if row.evidence.is_empty() && grpo.rewards.visual_evidence.is_some() => Some(
            "the row has no `evidence`, which the visualEvidence reward needs; add a list of facts, or remove that reward",
        ),
        Work::Sft(_) | Work::Orpo(_) if row.reasoning.is_none() && reasons() => Some(
            "the row has no `reasoning` or `process`, which the cot and dpl prompts teach; add it, or use the direct prompt",
        ),
        Work::Orpo(_) => match row.with_rejected_reply() {
            None => Some("the row has no `rejected` reply, which ORPO needs; add one, or use captions to judge"),
            Some(worse) if worse.reasoning.is_none() && reasons() => {
                Some("the row has `reasoning` but no `rejectedReasoning`; add it, or use the direct prompt")
            }
            Some(_) => None,
        },
        _ => None,
    }
}
