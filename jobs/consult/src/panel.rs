//! All whom a job may ask.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, OnceLock};

use reelproof_spec::{Reason, Result, Role};

use crate::{Answer, CustomEndpoint, Question};

/// Takes a question's index and its answer, or why it got none. A failure of its own ends the asking.
pub type Done<'a> = &'a (dyn Fn(usize, Result<Answer>) -> Result<()> + Sync);

pub trait Adviser: Send + Sync {
    /// Calls `done` for each question as soon as it can, in any order.
    fn ask(&self, questions: &[&Question], done: Done) -> Result<()>;

    /// Whether asking leaves this machine idle.
    fn is_remote(&self) -> bool;
}

#[derive(Default)]
pub struct Panel<'a> {
    pub advisers: BTreeMap<Role, Box<dyn Adviser + 'a>>,
    pub custom: Vec<CustomEndpoint>,
    /// The memory plan allows for one batch of one model in the process at a time.
    turn: Mutex<()>,
}

impl Panel<'_> {
    pub fn is_empty(&self) -> bool {
        self.advisers.is_empty() && self.custom.is_empty()
    }

    pub fn has_remote(&self) -> bool {
        !self.custom.is_empty() || self.advisers.values().any(|adviser| adviser.is_remote())
    }

    /// One answer for each question, in order. Equal questions are asked once.
    pub fn ask(&self, role: Role, questions: &[Question]) -> Result<Vec<Result<Answer>>> {
        self.ask_and_tell(role, questions, |_, _| Ok(()))
    }

    /// Tells `listener` of each answer as it comes.
    pub fn ask_and_tell(
        &self,
        role: Role,
        questions: &[Question],
        listener: impl Fn(&Question, &Result<Answer>) -> Result<()> + Sync,
    ) -> Result<Vec<Result<Answer>>> {
        let (mut distinct, mut places) = (Vec::new(), HashMap::new());
        let place = |question| {
            *places.entry(Question::key(question)).or_insert_with(|| {
                distinct.push(question);
                distinct.len() - 1
            })
        };
        let places: Vec<usize> = questions.iter().map(place).collect();
        let (answers, unasked) = (vec![OnceLock::new(); distinct.len()], || {
            Reason::WorkerCrashed.because(format!("the {role} was not asked"))
        });
        if !distinct.is_empty() {
            let done = |index: usize, answer| listener(distinct[index], answers[index].get_or_init(|| answer));
            let adviser = self.advisers.get(&role).ok_or_else(unasked)?;
            let _turn = (!adviser.is_remote()).then(|| self.turn.lock());
            adviser.ask(&distinct, &done)?;
        }
        places.into_iter().map(|place| answers[place].get().cloned().ok_or_else(unasked)).collect()
    }
}
