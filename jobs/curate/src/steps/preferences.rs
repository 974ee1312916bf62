//! Samples the judge's verdict on a caption, and makes preference pairs where it wavers.

use reelproof_consult::{Answer, Want};
use reelproof_data::{Rejected, Row, yes_or_no};
use reelproof_scoring::{mark, reasoning_of};
use reelproof_spec::{PairForm, Preferences, Role};

use super::Made;
use crate::desk::{Desk, Halt, model_labelled};

const TOKENS_OF_A_VERDICT: u32 = 4;

pub fn preferences(&Preferences { samples, temperature, build }: &Preferences, desk: &Desk) -> Made {
    let (row, reasons) = (desk.row(), build != PairForm::Direct);
    let prompt = desk.inputs.prompts.caption(&row.question, reasons)?;
    let most_tokens = if reasons { desk.most_tokens } else { TOKENS_OF_A_VERDICT };
    let draw = |draw| (Role::Evaluator, desk.about_the_clip(&prompt, Want::Text { temperature, most_tokens, draw }));
    let answers = desk.ask((0..samples).map(draw))?;
    let saying = |verdict: &str| -> Vec<&Answer> {
        answers.iter().filter(|answer| mark(row, &answer.text, false).answer.as_deref() == Some(verdict)).collect()
    };
    let opposite = yes_or_no(!row.is_true_caption());
    let (right, wrong) = (saying(&row.answer), saying(opposite));
    match (right.is_empty(), wrong.is_empty()) {
        (true, true) => return Err(Halt::Dropped("unparsed")),
        (false, true) => return Err(Halt::Dropped("alwaysRight")),
        (true, false) => return Err(Halt::Dropped("alwaysWrong")),
        (false, false) => {}
    }

    let pair = |form: &str, reasoning: Option<String>, worse: Option<String>| {
        let rejected = Some(Rejected { answer: opposite.into(), reasoning: worse });
        let clip = row.about_the_same_clip(format!("{}-{form}", row.id));
        Row {
            problem: row.problem,
            question: row.question.clone(),
            answer: row.answer.clone(),
            reasoning,
            rejected,
            ..clip
        }
    };
    let description = |answers: Vec<&Answer>| {
        let described = answers.into_iter().filter(|answer| answer.text.contains("<answer>"));
        described.map(|answer| reasoning_of(&answer.text)).find(|text| !text.is_empty())
    };
    let direct = (build != PairForm::Reasoning).then(|| pair("direct", None, None));
    let reasoned = description(right).zip(description(wrong)).filter(|_| reasons);
    let reasoned = reasoned.map(|(better, worse)| model_labelled(pair("reasoning", Some(better), Some(worse))));
    Some(Vec::from_iter(direct.into_iter().chain(reasoned)))
        .filter(|rows| !rows.is_empty())
        .ok_or(Halt::Dropped("noReasoning"))
}
