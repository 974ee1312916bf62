//! Gets a verdict on each reply that needs one.

use reelproof_benchmarks::Reply;
use reelproof_consult::{Question, Want};
use reelproof_spec::{Result, Role, Template};
use serde_json::json;

use crate::sitting::Sitting;

const REPLIES_IN_A_GROUP: usize = 4;

pub fn judge(sitting: &mut Sitting) -> Result<()> {
    let job = sitting.job;
    let open = |replies: &[Option<Reply>], index: usize| {
        let reply = replies[index].clone().filter(|reply| reply.verdict.is_none() && reply.skipped.is_none())?;
        let (description, row) = (job.exam.questions[index].description, &job.exam.questions[index].example.row);
        let question =
            [&row.question].into_iter().chain(&row.options).map(String::as_str).collect::<Vec<_>>().join("\n");
        let variables = json!({"question": question, "answer": row.answer_text(), "output": description.for_judge(row, &reply.output)?});
        Some((reply, variables))
    };
    let indices: Vec<_> = (0..sitting.replies.len()).filter(|&index| open(&sitting.replies, index).is_some()).collect();
    for round in sitting.share_out(indices.chunks(REPLIES_IN_A_GROUP).map(<[_]>::to_vec).collect()) {
        sitting.tracker.check_stop()?;
        let own: Vec<_> =
            round.concat().into_iter().filter_map(|index| Some((index, open(&sitting.replies, index)?))).collect();
        let texts = own.iter().map(|(_, (_, variables))| job.inputs.prompts.render(Template::Grade, variables.clone()));
        let questions = texts.map(|text| Ok(Question::in_words(text?, Want::Verdict))).collect::<Result<Vec<_>>>()?;
        let (mut judged, mut outcome) = (Vec::new(), Ok(()));
        for ((index, (reply, _)), answer) in
            own.into_iter().zip(sitting.team.patiently(|| job.panel.ask(Role::Judge, &questions))?)
        {
            let verdict = answer.map(|answer| (index, Reply { verdict: Some(answer.value > 0.5), ..reply }));
            match verdict.or_else(|failure| sitting.skip(index, failure)) {
                Ok(reply) => judged.push(reply),
                Err(failure) => outcome = Err(failure),
            }
        }
        sitting.record(judged)?;
        outcome?;
        sitting.end_round()?;
    }
    Ok(())
}
