//! Video-VER's inverted prompting: the teacher is told the answer, and says what shows it.

use reelproof_consult::Answer;
use reelproof_data::Row;
use reelproof_scoring::answer_of;
use reelproof_spec::{Evidence, EvidenceForm, Role, Template};
use serde_json::json;

use super::Made;
use crate::desk::{Desk, Halt, model_labelled};

/// A row that has evidence keeps it.
pub fn evidence(settings: &Evidence, desk: &Desk) -> Made {
    let row = desk.row();
    if !row.evidence.is_empty() {
        return Ok(vec![row.clone()]);
    }
    let prompt = match settings.form {
        EvidenceForm::Caption => desk.render(Template::Describe, json!({}))?,
        EvidenceForm::Facts => {
            let variables = json!({"question": row.question, "options": row.options, "answer": row.answer_text()});
            desk.render(Template::Evidence, variables)?
        }
    };
    let question = desk.about_the_clip(&prompt, desk.sampled(0.0, 0));
    let Answer { text, cut_short, .. } = desk.ask([(Role::Teacher, question)])?.remove(0);
    let text = answer_of(&text, false).unwrap_or_default();
    let mut evidence = match settings.form {
        EvidenceForm::Caption => vec![text.to_owned()],
        EvidenceForm::Facts => facts_in(text, cut_short),
    };
    evidence.retain(|fact| !fact.is_empty());
    match evidence.is_empty() {
        true => Err(Halt::Dropped(if cut_short { "truncated" } else { "empty" })),
        false => Ok(vec![model_labelled(Row { evidence, ..row.clone() })]),
    }
}

/// A line each, without bullets, numbers, headings, or a last line that was cut.
fn facts_in(text: &str, cut_short: bool) -> Vec<String> {
    let whole_lines = text.lines().take(text.lines().count().saturating_sub(cut_short.into())).map(str::trim);
    let fact = |line: &str| {
        let numbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
        let after_mark = [". ", ") ", "- ", "* ", "• "].iter().find_map(|mark| numbered.strip_prefix(mark));
        after_mark.unwrap_or(line).trim().to_owned()
    };
    whole_lines.filter(|line| !line.ends_with(':')).map(fact).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn facts_lose_their_marks_but_not_their_numbers() {
        let text = "Facts:\n1. A dog runs.\n- It is wet.\n3 cats watch.\n2.5 m away.\n4) A bir";
        assert_eq!(super::facts_in(text, true), ["A dog runs.", "It is wet.", "3 cats watch.", "2.5 m away."]);
    }
}
