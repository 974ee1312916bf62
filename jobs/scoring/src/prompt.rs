//! How a row is put to a model, and the reply that SFT teaches.

use reelproof_data::{Problem, Row};
use reelproof_spec::PromptStyle;

pub fn question_text(row: &Row, style: PromptStyle) -> String {
    let form = match row.problem {
        Problem::Choice => "the letter of the right option",
        Problem::Numerical | Problem::Regression => "the number",
        Problem::Ocr => "the text exactly as it is written",
        Problem::FreeForm => "a short answer",
    };
    let instruction = match style {
        PromptStyle::Plain => None,
        PromptStyle::Direct => Some(format!("Reply with only {form}.")),
        PromptStyle::Cot => Some(format!(
            "Reason step by step inside <think> </think>, checking each step against what is shown. \
             Then give only {form} inside <answer> </answer>."
        )),
    };
    let lines: Vec<&str> =
        [&row.question].into_iter().chain(&row.options).chain(&instruction).map(String::as_str).collect();
    lines.join("\n")
}

pub fn target_text(row: &Row, style: PromptStyle) -> String {
    match &row.reasoning {
        Some(reasoning) if style != PromptStyle::Direct => {
            format!("<think>{reasoning}</think>\n<answer>{}</answer>", row.answer)
        }
        _ => row.answer.clone(),
    }
}
