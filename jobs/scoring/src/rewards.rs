//! The rewards of a group of replies, term by term, and their advantages.

use std::collections::BTreeMap;

use reelproof_data::Row;
use reelproof_spec::{Grpo, PromptStyle};
use serde::{Deserialize, Serialize};

use crate::{Perception, is_well_formed, mark};

/// An answer with more accuracy than this is correct, as in Video-R1.
const CORRECT_ABOVE: f64 = 0.1;

#[derive(Clone)]
pub struct Reply {
    pub text: String,
    /// With the stop token.
    pub tokens: usize,
}

/// The replies to one row.
pub struct Group<'a> {
    pub row: &'a Row,
    pub style: PromptStyle,
    /// Of the row's clip, if it is a video.
    pub duration: Option<f64>,
    pub replies: Vec<Reply>,
}

/// One reply's terms before their weights, and their weighted sum.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    pub values: BTreeMap<String, f64>,
    pub total: f64,
}

impl Terms {
    pub fn add(&mut self, name: &str, weight: f64, value: f64) {
        self.values.insert(name.into(), value);
        self.total += weight * value;
    }

    pub fn accuracy(&self) -> f64 {
        self.values.get("accuracy").copied().unwrap_or(0.0)
    }

    pub fn is_correct(&self) -> bool {
        self.accuracy() > CORRECT_ABOVE
    }
}

impl Group<'_> {
    pub fn perception(&self, reply: &Reply) -> Perception {
        self.duration.map(|duration| Perception::of(&reply.text, duration)).unwrap_or_default()
    }

    /// By the rule of the row's type.
    pub fn accuracies(&self) -> Vec<f64> {
        self.replies.iter().map(|reply| mark(self.row, &reply.text, self.style.reasons()).accuracy).collect()
    }

    /// The terms that need no one's opinion, given each reply's accuracy.
    pub fn own_terms(&self, Grpo { rewards, sampling, .. }: &Grpo, accuracies: &[f64]) -> Vec<Terms> {
        let several_correct = accuracies.iter().filter(|&&accuracy| accuracy > CORRECT_ABOVE).count() >= 2;
        let wants_units = self.duration.is_some() && (self.style == PromptStyle::Dpl || rewards.read_units());
        let terms = |(reply, &accuracy): (&Reply, &f64)| {
            let (mut terms, tokens) = (Terms::default(), reply.tokens as u32);
            terms.add("accuracy", rewards.accuracy.weight, accuracy);
            let share = if wants_units { rewards.format.units_share } else { 0.0 };
            let layout = (1.0 - share) * f64::from(is_well_formed(self.row, &reply.text));
            terms.add("format", rewards.format.weight, layout + share * f64::from(self.perception(reply).is_sound()));
            if let Some(length) = &rewards.length {
                let in_window = (length.min_tokens..=length.max_tokens).contains(&tokens);
                terms.add("length", length.weight, f64::from(several_correct && terms.is_correct() && in_window));
            }
            if let Some(overlong) = &rewards.overlong {
                let most = f64::from(sampling.max_new_tokens);
                let zone = overlong.tokens.map_or(most / 5.0, f64::from);
                terms.add("overlong", overlong.weight, ((most - zone - f64::from(tokens)) / zone).min(0.0));
            }
            terms
        };
        self.replies.iter().zip(accuracies).map(terms).collect()
    }
}

/// Each reward's distance from the group's mean, if `scaled` in unbiased standard deviations. Exactly zero for equal
/// rewards.
pub fn advantages(rewards: &[f64], scaled: bool) -> Vec<f64> {
    if rewards.iter().all(|&reward| reward == rewards[0]) {
        return vec![0.0; rewards.len()];
    }
    let count = rewards.len() as f64;
    let mean = rewards.iter().sum::<f64>() / count;
    let deviation = (rewards.iter().map(|reward| (reward - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
    rewards.iter().map(|reward| (reward - mean) / if scaled { deviation + 1e-4 } else { 1.0 }).collect()
}
