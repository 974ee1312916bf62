//! Scores a group of replies, asking the panel where a term needs an opinion.

use std::collections::BTreeMap;

use reelproof_data::Problem;
use reelproof_feed::Media;
use reelproof_scoring::{Group, Prompts, Reply, Terms, agreement, mark, reasoning_of};
use reelproof_spec::{AntiHallucinationReward, Grpo, Result, Role, Template, UnitBonus};
use reelproof_store::at_once;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Answer, CustomEndpoint, Panel, Question, Want, YES_OR_NO};

/// The reference model gives an answer, not its reasons.
const REFERENCE_TOKENS: u32 = 64;

pub struct Rewarder<'a> {
    pub spec: &'a Grpo,
    pub prompts: &'a Prompts,
    pub panel: &'a Panel<'a>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Scored {
    /// For each reply.
    pub terms: Vec<Terms>,
    /// For each term that needs opinions.
    pub tallies: BTreeMap<String, Tally>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub given: usize,
    /// Why each of the others is missing.
    pub missing: Vec<String>,
}

/// One term for each reply. One missing opinion makes them all 0: any value in its place would favour someone.
type Column = (Vec<f64>, Tally);
type Term<'a> = (&'a str, f64, Box<dyn Fn() -> Result<Column> + Sync + 'a>);

impl Rewarder<'_> {
    /// `media` is the row's.
    pub fn score(&self, group: &Group, media: Option<&Media>) -> Result<Scored> {
        let (rewards, mut tallies) = (&self.spec.rewards, BTreeMap::new());
        let mut accuracies = group.accuracies();
        if rewards.accuracy.verifier.is_some() && matches!(group.row.problem, Problem::FreeForm | Problem::Description)
        {
            let (values, tally) = self.verified(group)?;
            (accuracies, _) = (values, tallies.insert("accuracy".into(), tally));
        }
        let mut terms = group.own_terms(self.spec, &accuracies);

        let (own, mut asked) = (&terms.clone(), Vec::<Term>::new());
        if let Some(reward) = &rewards.visual_evidence {
            asked.push(("visualEvidence", reward.weight, Box::new(|| self.visual_evidence(group, own))));
        }
        if let Some(reward) = &rewards.anti_hallucination {
            let column = move || self.anti_hallucination(group, own, reward, media);
            asked.push(("antiHallucination", reward.bonus.weight, Box::new(column)));
        }
        if let Some(reward) = &rewards.consistency {
            asked.push(("consistency", reward.bonus.weight, Box::new(|| self.consistency(group, own, &reward.bonus))));
        }
        for endpoint in &self.panel.custom {
            asked.push((&endpoint.metric, endpoint.weight, Box::new(move || Ok(custom(endpoint, group, media)))));
        }
        for ((name, weight, _), (values, tally)) in asked.iter().zip(at_once(asked.len(), &asked, |term| term.2())?) {
            terms.iter_mut().zip(values).for_each(|(terms, value)| terms.add(name, *weight, value));
            tallies.insert((*name).into(), tally);
        }
        Ok(Scored { terms, tallies })
    }

    /// `questions` gives those on one reply, by its index, and `value` makes its term of their answers.
    fn column(
        &self,
        (role, group): (Role, &Group),
        questions: impl Fn(usize, &Reply) -> Result<Vec<Question>>,
        value: impl Fn(&Reply, &[Answer]) -> f64,
    ) -> Result<Column> {
        let each = group.replies.iter().enumerate().map(|(index, reply)| questions(index, reply));
        let each = each.collect::<Result<Vec<_>>>()?;
        let (mut answers, mut missing) = (Vec::new(), Vec::new());
        for answer in self.panel.ask(role, &each.concat())? {
            answer.map_or_else(|failure| missing.push(failure.message), |answer| answers.push(answer));
        }
        let mut rest = &answers[..];
        let value = |(reply, questions): (&Reply, &Vec<Question>)| {
            let own = rest.split_off(..questions.len()).filter(|own| missing.is_empty() && !own.is_empty());
            own.map_or(0.0, |own| value(reply, own))
        };
        Ok((group.replies.iter().zip(&each).map(value).collect(), Tally { given: answers.len(), missing }))
    }

    fn verified(&self, group: &Group) -> Result<Column> {
        let question = |_, reply: &Reply| {
            let Some(output) = mark(group.row, &reply.text, group.style.reasons()).answer else {
                return Ok(Vec::new());
            };
            let variables = json!({"question": group.row.question, "answer": group.row.answer, "output": output});
            let text = self.prompts.render(Template::Verify, variables)?;
            Ok(vec![Question::in_words(text, Want::Share(["Correct", "Incorrect"]))])
        };
        self.column((Role::Verifier, group), question, |_, answers| answers[0].value)
    }

    fn visual_evidence(&self, group: &Group, own: &[Terms]) -> Result<Column> {
        let question = |index: usize, reply: &Reply| match reasoning_of(&reply.text) {
            reasoning if reasoning.is_empty() || !own[index].is_correct() => Ok(Vec::new()),
            reasoning => {
                Ok(vec![Question::in_words(self.prompts.visual_evidence(group.row, &reasoning)?, Want::Verdict)])
            }
        };
        self.column((Role::Judge, group), question, |_, answers| answers[0].value)
    }

    fn anti_hallucination(
        &self,
        group: &Group,
        own: &[Terms],
        AntiHallucinationReward { bonus, base, per_unit, .. }: &AntiHallucinationReward,
        media: Option<&Media>,
    ) -> Result<Column> {
        let clip = media.map(Media::kept_open).zip(group.duration);
        let questions = |index: usize, reply: &Reply| {
            let Some((clip, duration)) = clip.as_ref().filter(|_| own[index].accuracy() > bonus.accuracy_above) else {
                return Ok(Vec::new());
            };
            let perception = group.perception(reply);
            let question = |(unit, _): (&reelproof_scoring::Unit, f64)| {
                let text = self.prompts.caption(&unit.description, false)?;
                Ok(Question::about(Some(clip.part(unit.span, *duration)), text, YES_OR_NO))
            };
            perception.weighted(*base, *per_unit).into_iter().map(question).collect()
        };
        self.column((Role::Evaluator, group), questions, |reply, answers| {
            let perception = group.perception(reply);
            perception
                .weighted(*base, *per_unit)
                .iter()
                .zip(answers)
                .map(|((_, weight), answer)| weight * answer.value)
                .sum()
        })
    }

    fn consistency(&self, group: &Group, own: &[Terms], bonus: &UnitBonus) -> Result<Column> {
        let question = |index: usize, reply: &Reply| match group.perception(reply).units {
            units if units.is_empty() || own[index].accuracy() <= bonus.accuracy_above => Ok(Vec::new()),
            units => {
                let text = self.prompts.with_units(Template::Consistency, group.row, &units)?;
                Ok(vec![Question::in_words(text, Want::greedy(REFERENCE_TOKENS))])
            }
        };
        self.column((Role::Reference, group), question, |reply, answers| {
            agreement(group.row, &mark(group.row, &reply.text, group.style.reasons()), &answers[0].text)
        })
    }
}

fn custom(endpoint: &CustomEndpoint, group: &Group, media: Option<&Media>) -> Column {
    let texts: Vec<_> = group.replies.iter().map(|reply| reply.text.as_str()).collect();
    match endpoint.rewards(group.row, media.map(|media| media.place.uri()), &texts) {
        Ok(values) => (values, Tally { given: texts.len(), missing: Vec::new() }),
        Err(failure) => (vec![0.0; texts.len()], Tally { given: 0, missing: vec![failure.message; texts.len()] }),
    }
}
