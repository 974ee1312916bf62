//! Marks saved replies: ours, or those in a benchmark's own published form.

use std::collections::{BTreeSet, HashMap, VecDeque};

use reelproof_data::{Checked, Found, Row, for_each_record, option_letter};
use reelproof_spec::{PromptStyle, Reason, Result};
use serde::Deserialize;

use crate::prediction::part_of;
use crate::{Description, Entry, Prediction, Reply, Variant, choose_subset};

/// One set of replies to a benchmark, marked.
pub struct Rescored {
    /// Its benchmark's label and its variant, if the file says.
    pub name: Option<String>,
    /// Whether the file is in the benchmark's own form.
    pub is_published: bool,
    pub predictions: Vec<Prediction>,
    /// Questions without a reply, which count as wrong.
    pub missing: usize,
    /// Replies to questions that the annotations lack, marked against the answers that are saved with them.
    pub unannotated: usize,
    /// Replies to questions that the annotations lack, with no answer beside them.
    pub ignored: usize,
    /// Questions that need a verdict, and have none.
    pub not_scored: usize,
}

struct Saved {
    id: String,
    question: Option<String>,
    reply: Reply,
    /// The question as the file of replies has it.
    row: Option<Row>,
}

/// In our own files, a benchmark's label and a variant.
type SetName = Option<(String, Variant)>;
type Set = (SetName, Vec<Saved>);

/// Ours, a record with only `id` and `output`, or NExT-QA's index under its key. None for any other record.
fn by_id(Found { keys, record, .. }: &mut Found) -> Checked<Option<(SetName, Saved)>> {
    if record.has("benchmark") && record.has("prompt") && record.has("output") {
        let fields = serde_json::Value::Object(record.0.clone());
        let (variant, reply) = (Variant::deserialize(&fields), Reply::deserialize(&fields));
        let (variant, reply) =
            variant.and_then(|variant| Ok((variant, reply?))).map_err(|error| format!("{error}; correct the line"))?;
        let saved = Saved { id: record.required(&["id"])?, question: record.text(&["question"])?, reply, row: None };
        return Ok(Some((Some((record.required(&["benchmark"])?, variant)), saved)));
    }
    if record.0.keys().any(|name| !["id", "output", "prediction", "response", "answer"].contains(&name.as_str())) {
        return Ok(None);
    }
    let index =
        record.0.get("prediction").and_then(|index| index.as_u64()).filter(|&index| index < 26 && keys.len() == 1);
    let output = match index {
        Some(index) => option_letter(index as usize).into(),
        None if ["output", "prediction", "response"].iter().all(|name| !record.0.contains_key(*name)) => {
            return Err("the row has no `output`; add the model's reply".into());
        }
        None => record.text(&["output", "prediction", "response"])?.unwrap_or_default(),
    };
    let id = keys.first().filter(|_| !record.has("id")).cloned().map_or_else(|| record.required(&["id"]), Ok)?;
    Ok(Some((None, Saved { id, question: None, reply: output.into(), row: None })))
}

fn read_sets(description: &Description, name: &str, bytes: &[u8]) -> Result<Vec<Set>> {
    let (mut sets, mut is_published) = (Vec::<Set>::new(), false);
    for_each_record(name, bytes, |mut found| {
        match if is_published { None } else { by_id(&mut found)? } {
            None => is_published = true,
            Some((key, saved)) => match sets.iter_mut().find(|(known, _)| *known == key) {
                Some((_, set)) => set.push(saved),
                None => sets.push((key, vec![saved])),
            },
        }
        Ok(())
    })?;
    if !is_published {
        return Ok(sets);
    }
    let located = description.locate_file(name.rsplit('/').next().unwrap_or(name), &|_| Ok(Vec::new()))?;
    let entries = description.read(&located, &mut |_| Ok((name.into(), bytes.to_vec())))?.into_iter().flatten();
    let saved =
        |Entry { row, reply }| Some(Saved { id: row.id.clone(), question: None, reply: reply?, row: Some(row) });
    Ok(vec![(None, entries.filter_map(saved).collect())])
}

/// A part of the benchmark counts if any of its questions has a reply; with `answered_only`, only those do.
fn join(
    description: &Description,
    rows: &[Row],
    (key, saved): Set,
    subset: Option<&str>,
    answered_only: bool,
) -> Result<Rescored> {
    let is_published = saved.iter().any(|one| one.row.is_some());
    let mut waiting = HashMap::<_, VecDeque<_>>::new();
    saved
        .into_iter()
        .enumerate()
        .for_each(|(index, one)| waiting.entry(one.id.clone()).or_default().push_back((index, one)));
    let mut take = |row: &Row| {
        let alike = waiting.get_mut(&row.id)?;
        let place =
            alike.iter().position(|(_, one)| one.question.as_ref().is_none_or(|asked| *asked == row.question))?;
        alike.remove(place).map(|(_, one)| one.reply)
    };
    let mut joined: Vec<_> = rows.iter().map(|row| (row.clone(), take(row))).collect();
    let part = |row: &Row| part_of(&row.notes.categories).to_owned();
    let answered: BTreeSet<_> = joined.iter().filter(|(_, reply)| reply.is_some()).map(|(row, _)| part(row)).collect();
    let unjudged = |(row, reply): &(Row, Option<Reply>)| {
        description.needs_judge(row)
            && reply.as_ref().is_none_or(|reply| {
                reply.verdict.is_none()
                    && reply.skipped.is_none()
                    && description.for_judge(row, &reply.output).is_some()
            })
    };
    joined.retain(|(row, reply)| reply.is_some() || (!answered_only && answered.contains(&part(row))));

    let mut rest: Vec<_> = waiting.into_values().flatten().collect();
    rest.sort_by_key(|(index, _)| *index);
    let (annotated, others) = (joined.len(), rest.len());
    joined.extend(rest.into_iter().filter_map(|(_, one)| Some((one.row?, Some(one.reply)))));
    let unannotated = joined.len() - annotated;
    subset
        .filter(|_| !joined.is_empty())
        .map_or(Ok(()), |subset| choose_subset(&mut joined, |(row, _)| row, subset))?;
    let all = joined.len();
    joined.retain(|one| !unjudged(one));

    let name = key.as_ref().map(|(label, variant)| format!("{label}.{variant}"));
    let (label, variant) = key.unwrap_or((String::new(), Variant { prompt: PromptStyle::Plain, frames: None }));
    Ok(Rescored {
        name,
        is_published,
        missing: joined.iter().filter(|(_, reply)| reply.is_none()).count(),
        unannotated,
        ignored: others - unannotated,
        not_scored: all - joined.len(),
        predictions: joined
            .into_iter()
            .map(|(row, reply)| description.predict(&label, variant, &row, reply.unwrap_or_default()))
            .collect(),
    })
}

/// Each set of replies in a file that is about these rows.
pub fn rescore(
    description: &Description,
    rows: &[Row],
    (name, bytes): (&str, &[u8]),
    subset: Option<&str>,
    answered_only: bool,
) -> Result<Vec<Rescored>> {
    let sets =
        read_sets(description, name, bytes)?.into_iter().map(|set| join(description, rows, set, subset, answered_only));
    let sets = sets.collect::<Result<Vec<_>>>()?.into_iter();
    let (sets, others): (Vec<_>, Vec<_>) = sets.partition(|set| !set.predictions.is_empty());
    let problem = match others.iter().any(|set| set.not_scored > 0) {
        true => "its replies all need a judge, and have no verdicts; run an evaluation with `judge`",
        false => {
            "it has no reply to any of these questions; check the benchmark, and that the ids are the annotations'"
        }
    };
    if sets.is_empty() { Err(Reason::InvalidData.because(problem).at(name)) } else { Ok(sets) }
}
