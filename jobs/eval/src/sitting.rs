//! The ranks share out the questions in rounds, and keep count of what is answered and what had to be skipped.

use std::ops::Range;

use reelproof_benchmarks::{Prediction, Reply};
use reelproof_consult::{Endpoint, Panel};
use reelproof_feed::{Inputs, Tracker, Viewer};
use reelproof_model::Adapter;
use reelproof_spec::{Eval, Failure, Metrics, Reason, Result, Summary, Video};
use reelproof_store::Place;
use reelproof_team::Team;

use crate::journal::{self, Replies};
use crate::{Exam, judge, local, server};

/// Ranks hand in their answers after this many clips each, so none waits long and progress counts them all.
const CLIPS_IN_A_ROUND: usize = 24;

pub enum Subject<'a> {
    Model(Viewer<'a>, Option<&'a Adapter>),
    /// Connects to it, to show it videos in a given way.
    Server(&'a dyn Fn(&Video) -> Result<Endpoint>),
}

pub struct Job<'a> {
    pub spec: &'a Eval,
    pub inputs: &'a Inputs,
    pub exam: &'a Exam<'a>,
    pub subject: Subject<'a>,
    pub panel: &'a Panel<'a>,
    pub journal: Place,
}

/// This rank's groups of questions, round by round. A group's are about one clip.
pub(crate) type Rounds = Vec<Vec<Vec<usize>>>;

pub(crate) struct Sitting<'a, 'b> {
    pub job: &'a Job<'a>,
    pub team: &'a Team,
    pub tracker: &'a mut Tracker<'b>,
    pub replies: Vec<Option<Reply>>,
    /// This rank's, since the last round ended.
    fresh: Replies,
}

/// The leader hands `publish` every prediction.
pub fn evaluate(
    job: &Job,
    team: &Team,
    tracker: &mut Tracker,
    publish: impl FnOnce(Vec<Prediction>) -> Result<Summary>,
) -> Result<Summary> {
    let mut sitting = Sitting { job, team, tracker, replies: vec![None; job.exam.questions.len()], fresh: Vec::new() };
    let earlier = team.lead(|| journal::read(&job.journal))?;
    sitting.take(earlier);
    if let answered @ 1.. = sitting.replies.iter().flatten().count() {
        tracing::info!("resuming after {answered} questions");
    }
    sitting.show_progress(0);
    for (questions, video) in &job.exam.passes {
        match &job.subject {
            Subject::Model(viewer, adapter) => local::answer(
                &mut sitting,
                questions.clone(),
                Viewer { video: video.clone(), ..viewer.clone() },
                *adapter,
            )?,
            Subject::Server(connect) => server::answer(&mut sitting, questions.clone(), video, &connect(video)?)?,
        }
    }
    if job.spec.judge.is_some() {
        judge::judge(&mut sitting)?;
    }
    team.lead(|| {
        let summary = publish(job.exam.mark(sitting.replies.into_iter().map(Option::unwrap_or_default)))?;
        journal::remove(&job.journal).map(|()| summary)
    })
}

impl Sitting<'_, '_> {
    fn take(&mut self, replies: Replies) {
        for (index, reply) in replies {
            self.replies.get_mut(index).into_iter().for_each(|slot| *slot = Some(reply.clone()));
        }
    }

    /// Of the questions that have no reply yet, in groups of at most `most`.
    pub fn rounds(&self, questions: Range<usize>, most: usize) -> Rounds {
        let clip = |index: usize| (self.job.exam.questions[index].example.clip(), index);
        let mut open: Vec<_> = questions.filter(|&index| self.replies[index].is_none()).map(clip).collect();
        open.sort();
        let groups = open.chunk_by(|a, b| a.0.is_some() && a.0 == b.0).flat_map(|group| group.chunks(most));
        self.share_out(groups.map(|group| group.iter().map(|&(_, index)| index).collect()).collect())
    }

    pub fn share_out(&self, groups: Vec<Vec<usize>>) -> Rounds {
        let own =
            |round: &[Vec<usize>]| round.iter().skip(self.team.rank()).step_by(self.team.ranks()).cloned().collect();
        groups.chunks(CLIPS_IN_A_ROUND * self.team.ranks()).map(own).collect()
    }

    /// `begun` questions are on their way.
    pub fn show_progress(&mut self, begun: usize) {
        let fresh = self.fresh.iter().filter(|(index, _)| self.replies[*index].is_none()).count();
        let done = self.replies.iter().flatten().count() + fresh + begun;
        self.tracker.report(done as u64, self.replies.len() as u64, Metrics::new(), false);
    }

    pub fn record(&mut self, replies: Replies) -> Result<()> {
        journal::record(&self.job.journal, &replies)?;
        self.fresh.extend(replies);
        self.show_progress(0);
        Ok(())
    }

    /// A question's own fault makes it wrong; any other ends the attempt.
    pub fn skip(&self, index: usize, failure: Failure) -> Result<(usize, Reply)> {
        let place = self.job.exam.questions[index].example.place();
        let failure = if failure.message.starts_with(&place) { failure } else { failure.at(place) };
        match failure.reason {
            Reason::InvalidData => {
                Ok((index, Reply { skipped: Some(failure.message), ..self.replies[index].clone().unwrap_or_default() }))
            }
            _ => Err(failure),
        }
    }

    pub fn end_round(&mut self) -> Result<()> {
        let all: Replies = self.team.exchange(std::mem::take(&mut self.fresh))?.into_iter().flatten().collect();
        let mut causes: Vec<_> = all.iter().filter_map(|(_, reply)| reply.skipped.clone()).collect();
        causes.dedup();
        self.take(all);
        let (skipped, total) =
            (self.replies.iter().flatten().filter(|reply| reply.skipped.is_some()).count(), self.replies.len());
        match causes.first() {
            Some(cause) if 100.0 * skipped as f64 > self.job.spec.max_skipped_percent * total as f64 => Err(Reason::InvalidData.because(format!(
                "{cause}. That makes {skipped} of {total} questions unusable; mend them, or raise maxSkippedPercent to count them as wrong"
            ))),
            _ => {
                causes.iter().filter(|_| self.team.is_leader()).for_each(|cause| tracing::warn!("counted as wrong: {cause}"));
                Ok(())
            }
        }
    }
}
