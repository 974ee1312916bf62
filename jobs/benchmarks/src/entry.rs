//! A benchmark's question, and the ways in which readers build one.

use reelproof_data::{Checked, Problem, Record, Row, Segment, checked_answer, checked_path, labelled, unlabelled};

use crate::Reply;

#[derive(Clone)]
pub struct Entry {
    pub row: Row,
    /// In a file of a model's outputs.
    pub reply: Option<Reply>,
}

impl From<Row> for Entry {
    fn from(row: Row) -> Self {
        Self { row, reply: None }
    }
}

impl Entry {
    pub(crate) fn new(id: impl Into<String>, media: &str, question: String) -> Checked<Self> {
        Ok(Row { id: id.into(), media: Some(checked_path(media)?), question, ..Row::default() }.into())
    }

    pub(crate) fn answer(mut self, problem: Problem, answer: String) -> Checked<Self> {
        (self.row.problem, self.row.answer) = (problem, checked_answer(problem, answer, &[])?);
        Ok(self)
    }

    /// `answer` is a letter, with or without its option. A question without options is open.
    pub(crate) fn choice(mut self, options: Vec<String>, answer: String) -> Checked<Self> {
        if options.is_empty() {
            return self.answer(Problem::FreeForm, answer);
        }
        let options = unlabelled(options)?;
        (self.row.problem, self.row.answer) = (Problem::Choice, checked_answer(Problem::Choice, answer, &options)?);
        self.row.options = labelled(options);
        Ok(self)
    }

    pub(crate) fn category(mut self, facet: &str, value: impl Into<Option<String>>) -> Self {
        self.row.notes.categories.extend(value.into().map(|value| format!("{facet}: {value}")));
        self
    }

    pub(crate) fn pair(mut self, pair: String) -> Self {
        self.row.notes.pair = Some(pair);
        self
    }

    /// Another path that the media may have.
    pub(crate) fn or_at(mut self, path: &str) -> Checked<Self> {
        self.row.notes.elsewhere.push(checked_path(path)?);
        Ok(self)
    }

    pub(crate) fn cropped(mut self, record: &mut Record) -> Checked<Self> {
        let (start, end) = (record.time(&["start"])?, record.time(&["end"])?);
        if end.is_some_and(|end| end < start.unwrap_or(0.0)) {
            return Err("`end` is before `start`; correct them".into());
        }
        self.row.segment = Segment { start, end, reversed: false };
        Ok(self)
    }

    /// With the reply in the first of these fields that the record has. A model that refused has null there.
    pub(crate) fn replied(mut self, record: &mut Record, names: &[&str]) -> Checked<Self> {
        if let Some(name) = names.iter().find(|&&name| record.0.contains_key(name)) {
            self.reply = Some(record.text(&[name])?.unwrap_or_default().into());
        }
        Ok(self)
    }

    /// With what the authors' own judge said of the reply.
    pub(crate) fn judged(mut self, verdict: Option<bool>) -> Self {
        self.reply.iter_mut().for_each(|reply| reply.verdict = verdict);
        self
    }
}
