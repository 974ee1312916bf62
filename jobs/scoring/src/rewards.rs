//! The rewards of a group of replies, and their advantages.

use reelproof_data::Row;
use reelproof_spec::{PromptStyle, Result, Rewards};
use serde::{Deserialize, Serialize};

use crate::{Judge, Verdict, is_well_formed, judge_prompt, mark, reasoning_of};

/// An answer with more accuracy than this is correct, as in Video-R1.
const CORRECT_ABOVE: f64 = 0.1;

pub struct Reply {
    pub text: String,
    /// With the stop token.
    pub tokens: usize,
}

/// One reply's terms before their weights, and their weighted sum.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    pub accuracy: f64,
    pub format: f64,
    pub length: f64,
    pub visual_evidence: f64,
    /// None if the judge wasn't asked.
    pub verdict: Option<Verdict>,
    pub total: f64,
}

impl Terms {
    fn correct(&self) -> bool {
        self.accuracy > CORRECT_ABOVE
    }
}

pub fn score_group(
    row: &Row,
    style: PromptStyle,
    replies: &[Reply],
    rewards: &Rewards,
    judge: Option<&dyn Judge>,
) -> Result<Vec<Terms>> {
    let own_terms = |reply: &Reply| Terms {
        accuracy: mark(row, &reply.text, style == PromptStyle::Cot).accuracy,
        format: f64::from(is_well_formed(&reply.text)),
        ..Terms::default()
    };
    let mut group: Vec<Terms> = replies.iter().map(own_terms).collect();
    if let Some(judge) = judge {
        ask_about_correct_replies(judge, row, replies, &mut group)?;
    }
    // One missing verdict voids the term for the group: any value in its place would favour someone.
    let all_judged = group.iter().all(|terms| !matches!(terms.verdict, Some(Err(_))));
    let several_correct = group.iter().filter(|terms| terms.correct()).count() >= 2;
    for (terms, reply) in group.iter_mut().zip(replies) {
        let in_window = rewards
            .length
            .as_ref()
            .is_some_and(|length| (length.min_tokens..=length.max_tokens).contains(&(reply.tokens as u32)));
        terms.length = f64::from(several_correct && terms.correct() && in_window);
        terms.visual_evidence = f64::from(all_judged && terms.verdict == Some(Ok(true)));
        terms.total = rewards.accuracy.weight * terms.accuracy
            + rewards.format.weight * terms.format
            + rewards.length.as_ref().map_or(0.0, |length| length.weight * terms.length)
            + rewards.visual_evidence.as_ref().map_or(0.0, |evidence| evidence.weight * terms.visual_evidence);
    }
    Ok(group)
}

/// Equal reasonings are judged once, and an empty one uses no evidence.
fn ask_about_correct_replies(judge: &dyn Judge, row: &Row, replies: &[Reply], group: &mut [Terms]) -> Result<()> {
    let prompt = |(reply, terms): (&Reply, &Terms)| {
        Some(reasoning_of(&reply.text))
            .filter(|text| terms.correct() && !text.is_empty())
            .map(|text| judge_prompt(row, &text))
    };
    let prompts: Vec<Option<String>> = replies.iter().zip(&*group).map(prompt).collect();
    let mut distinct: Vec<String> = prompts.iter().flatten().cloned().collect();
    distinct.sort();
    distinct.dedup();
    if distinct.is_empty() {
        return Ok(());
    }
    let verdicts = judge.verdicts(&distinct)?;
    for (terms, prompt) in group.iter_mut().zip(prompts) {
        terms.verdict =
            prompt.and_then(|prompt| distinct.binary_search(&prompt).ok()).map(|index| verdicts[index].clone());
    }
    Ok(())
}

/// Each reward's distance from the group's mean, in unbiased standard deviations. Exactly zero for equal rewards.
pub fn advantages(rewards: &[f64]) -> Vec<f64> {
    if rewards.iter().all(|&reward| reward == rewards[0]) {
        return vec![0.0; rewards.len()];
    }
    let count = rewards.len() as f64;
    let mean = rewards.iter().sum::<f64>() / count;
    let deviation = (rewards.iter().map(|reward| (reward - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
    rewards.iter().map(|reward| (reward - mean) / (deviation + 1e-4)).collect()
}
