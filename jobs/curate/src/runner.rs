//! Takes a step through all items, a block at a time on each rank, and assembles the output from the journal.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use reelproof_consult::{Answer, Panel, Question};
use reelproof_feed::{Inputs, Media, Tracker};
use reelproof_spec::{Curate, Reason, Result, Role, Step, Summary};
use reelproof_store::{Place, at_once};
use reelproof_team::Team;
use serde_json::json;

use crate::desk::{Answers, Desk, Halt, answer_key};
use crate::items::{Item, items};
use crate::journal::{Block, Counts, Journal};
use crate::output::{DATA_FILE, write_report};
use crate::{debias, steps};

/// A block's videos are on the disk together, and its items' requests in flight together. The journal counts in
/// blocks, so their size depends only on what the job's key does.
const BLOCK: usize = 256;
const SMALL_BLOCK: usize = 32;
const CLIPS_OPENED_AT_ONCE: usize = 8;
/// An item whose media can't be read, or whose request a server refuses.
const UNUSABLE: &str = "unusable";
const MOST_UNUSABLE_PERCENT: usize = 1;

pub struct Job<'a> {
    pub spec: &'a Curate,
    pub inputs: &'a Inputs,
    pub panel: &'a Panel<'a>,
    pub journal: Place,
}

/// The leader hands `publish` the folder with the output.
pub fn curate(
    job: &Job,
    team: &Team,
    tracker: &mut Tracker,
    publish: impl FnOnce(&Path, &Tracker) -> Result<Summary>,
) -> Result<Summary> {
    let (step, journal) = (job.spec.step(), Journal(job.journal.clone()));
    let items = items(step, job.inputs.examples.in_memory()?);
    let is_slow = matches!(step, Step::ColdStart(_)) || job.panel.advisers.values().any(|adviser| !adviser.is_remote());
    let numbered: Vec<_> = items.iter().enumerate().collect();
    let blocks: Vec<_> = numbered.chunks(if is_slow { SMALL_BLOCK } else { BLOCK }).enumerate().collect();
    if !matches!(step, Step::Debias(_)) {
        run_blocks(job, &journal, &blocks, team, tracker)?;
    }
    team.lead(|| {
        let (folder, mut counts, mut findings) = (tempfile::tempdir()?, Counts::default(), json!({}));
        let mut data = std::fs::File::create(folder.path().join(DATA_FILE))?;
        let mut append = |block: Block| {
            counts.add(block.counts);
            data.write_all(block.rows.as_bytes())
        };
        if let Step::Debias(settings) = step {
            let (block, balance) = debias::run(settings, &items, job.inputs.common.seed(), folder.path())?;
            (findings, ()) = (balance, append(block)?);
        } else {
            let gone = || Reason::StorageUnavailable.because(format!("{} was deleted; try again", job.journal.uri()));
            for (index, _) in &blocks {
                append(journal.block(*index)?.ok_or_else(gone)?)?;
            }
        }
        write_report(folder.path(), step, job.inputs, &counts, findings)?;
        tracker.report(items.len() as u64, items.len() as u64, counts.metrics(), false);
        publish(folder.path(), tracker)
    })
}

/// Items, each with its index among all.
type Items<'a> = &'a [(usize, &'a Item<'a>)];

fn run_blocks(
    job: &Job,
    journal: &Journal,
    blocks: &[(usize, Items)],
    team: &Team,
    tracker: &mut Tracker,
) -> Result<()> {
    let (total, mut counts) = (blocks.iter().map(|(_, items)| items.len()).sum::<usize>(), Counts::default());
    let progress = Mutex::new((tracker, 0.0));
    for round in blocks.chunks(team.ranks()) {
        let report = |requests: f64| {
            let (tracker, so_far) = &mut *progress.lock().unwrap_or_else(PoisonError::into_inner);
            let mut metrics = counts.metrics();
            *so_far += requests;
            metrics.insert("requests".into(), *so_far);
            tracker.report(counts.read as u64, total as u64, metrics, false);
            tracker.check_stop()
        };
        report(0.0)?;
        let run = |&(index, items): &(usize, Items)| match journal.block(index)? {
            Some(finished) => Ok((index, finished)),
            None => run_block(job, journal, (index, items), &|| report(1.0)).map(|block| (index, block)),
        };
        let own = team.patiently(|| round.get(team.rank()).map(run).transpose())?;
        team.exchange(own.as_ref().map(|(_, block)| block.counts.clone()))?
            .into_iter()
            .flatten()
            .for_each(|more| counts.add(more));
        if 100 * counts.dropped.get(UNUSABLE).unwrap_or(&0) > MOST_UNUSABLE_PERCENT * total {
            let first = counts.first_unusable.unwrap_or_default();
            return Err(Reason::InvalidData
                .because(format!("over {MOST_UNUSABLE_PERCENT}% of the rows are unusable; the first is {first}")));
        }
        team.patiently(|| own.iter().try_for_each(|(index, block)| journal.finish(*index, block)))?;
    }
    Ok(())
}

fn run_block(
    job: &Job,
    journal: &Journal,
    (index, items): (usize, Items),
    on_answer: &(dyn Fn() -> Result<()> + Sync),
) -> Result<Block> {
    let (step, mut answers) = (job.spec.step(), journal.answers(index)?);
    // Only a cold start reads a clip more than once.
    let open = |media: &Media| if matches!(step, Step::ColdStart(_)) { media.kept_open() } else { media.clone() };
    let items: Vec<_> = items.iter().map(|&(index, item)| (index, item, item[0].media.as_ref().map(open))).collect();
    loop {
        let results = at_once(CLIPS_OPENED_AT_ONCE, &items, |(index, examples, media)| {
            let (inputs, most_tokens) = (job.inputs, job.spec.max_new_tokens);
            Ok(steps::run(
                step,
                &Desk { inputs, index: *index, examples, media: media.as_ref(), most_tokens, answers: &answers },
            ))
        })?;
        let (mut block, mut wanted) = (Block::default(), BTreeMap::<Role, Vec<Question>>::new());
        for (result, (_, examples, _)) in results.into_iter().zip(&items) {
            match result {
                Ok(rows) => block.keep(&rows),
                Err(Halt::Dropped(reason)) => block.leave_out(reason),
                Err(Halt::Waiting(questions)) => {
                    questions.into_iter().for_each(|(role, question)| wanted.entry(role).or_default().push(question));
                }
                Err(Halt::Failed(failure)) if failure.reason == Reason::InvalidData => {
                    block.leave_out(UNUSABLE);
                    block.counts.first_unusable.get_or_insert(failure.at(examples[0].place()).message);
                }
                Err(Halt::Failed(failure)) => return Err(failure),
            }
        }
        if wanted.is_empty() {
            block
                .counts
                .first_unusable
                .iter()
                .for_each(|cause| tracing::warn!("a row is dropped as unusable: {cause}"));
            return Ok(block);
        }
        for (role, questions) in wanted {
            answers.extend(ask(job.panel, (role, &questions), |key, answer| {
                journal.record(index, key, answer).and_then(|()| on_answer())
            })?);
        }
    }
}

/// A failure that isn't one row's own ends the asking, so that an outage drops nothing.
fn ask(
    panel: &Panel,
    (role, questions): (Role, &[Question]),
    record: impl Fn(&str, &Answer) -> Result<()> + Sync,
) -> Result<Answers> {
    let answers = panel.ask_and_tell(role, questions, |question, answer| match answer {
        Ok(answer) => record(&answer_key(role, question), answer),
        Err(failure) if failure.reason == Reason::InvalidData => Ok(()),
        Err(failure) => Err(failure.reason.because(format!("{failure}; restore it, and the job goes on from here"))),
    })?;
    Ok(questions.iter().map(|question| answer_key(role, question)).zip(answers).collect())
}
