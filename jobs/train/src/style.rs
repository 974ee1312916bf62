use reelproof_data::Problem;
use reelproof_feed::Example;
use reelproof_spec::{PromptStyle, Work};

/// The prompt that the manifest chose for a row, or else the one that fits it.
pub fn prompt_style(work: &Work, Example { row, entry, .. }: &Example) -> PromptStyle {
    let chosen = work.training().and_then(|training| training.data[*entry].prompt.or(training.prompt));
    chosen.unwrap_or(match work {
        Work::Grpo(grpo) if grpo.rewards.read_units() => PromptStyle::Dpl,
        Work::Grpo(_) => PromptStyle::Cot,
        _ if row.dialogue.as_ref().is_some_and(|own| own.reply.is_some()) => PromptStyle::Plain,
        _ => match &row.reasoning {
            Some(reasoning) if !reelproof_scoring::Perception::of(reasoning, f64::MAX).units.is_empty() => {
                PromptStyle::Dpl
            }
            Some(_) => PromptStyle::Cot,
            // A preferred reply may be of any length.
            None if matches!((work, row.problem), (Work::Orpo(_), Problem::FreeForm)) => PromptStyle::Plain,
            None => PromptStyle::Direct,
        },
    })
}
