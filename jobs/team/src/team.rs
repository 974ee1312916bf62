//! Messages among all ranks.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use reelproof_kernels::gpu::Nccl;
use reelproof_spec::{Failure, Reason, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::link::Link;

pub struct Team {
    rank: usize,
    ranks: usize,
    /// The leader's to every follower, in order; a follower's to the leader.
    links: Vec<Link>,
    pub(crate) patience: Duration,
    pub(crate) nccl: Option<Nccl>,
}

pub(crate) fn crashed(error: impl std::fmt::Display) -> Failure {
    Reason::WorkerCrashed.because(error)
}

impl Team {
    pub(crate) const BETWEEN_BUSY_SIGNALS: Duration = Duration::from_millis(250);

    pub(crate) fn new(rank: usize, ranks: usize, links: Vec<Link>, patience: Duration) -> Self {
        Self { rank, ranks, links, patience, nccl: None }
    }

    pub fn alone() -> Self {
        Self::new(0, 1, Vec::new(), Duration::MAX)
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    pub fn is_leader(&self) -> bool {
        self.rank == 0
    }

    /// The next payload on a link. While one follower is busy, the leader tells the others to wait.
    fn receive(&self, link: &Link) -> Result<Vec<u8>> {
        loop {
            match link.receive()? {
                Some(payload) => return Ok(payload),
                None if self.is_leader() => self.links.iter().for_each(Link::send_busy),
                None => {}
            }
        }
    }

    /// Every rank hands in a payload, the leader turns them all into a reply for each, and each gets its own.
    pub(crate) fn confer(
        &self,
        own: Vec<u8>,
        answer: impl FnOnce(Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Vec<u8>> {
        if self.links.len() + 1 < self.ranks.min(2) {
            return Err(Reason::Interrupted.because("the ranks have parted"));
        }
        if !self.is_leader() {
            self.links[0].send(&own);
            return self.receive(&self.links[0]);
        }
        let theirs = self.links.iter().map(|link| self.receive(link));
        let mut replies = answer([Ok(own)].into_iter().chain(theirs).collect::<Result<_>>()?)?;
        // One reply stands for all.
        for (link, rank) in self.links.iter().zip(1..) {
            link.send(replies.get(rank).unwrap_or(&replies[0]));
        }
        Ok(replies.swap_remove(0))
    }

    /// Every rank's value, in the order of the ranks.
    pub fn exchange<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        if self.ranks == 1 {
            return Ok(vec![own]);
        }
        let as_a_list = |all: Vec<Vec<u8>>| Ok(vec![[b"[", &all.join(&b',')[..], b"]"].concat()]);
        serde_json::from_slice(&self.confer(serde_json::to_vec(&own).map_err(crashed)?, as_a_list)?).map_err(crashed)
    }

    /// Does work that may rightly take any time, such as a download, and waits for all ranks to finish theirs.
    pub fn patiently<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let ((working, ended), links) = (channel::<()>(), &self.links);
        let result = std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(Self::BETWEEN_BUSY_SIGNALS) == Err(RecvTimeoutError::Timeout) {
                    links.iter().for_each(Link::send_busy);
                }
            });
            let _working = working;
            work()
        })?;
        self.exchange(()).map(|_| result)
    }

    /// The leader does the work, patiently, and every rank gets its result.
    pub fn lead<T: Serialize + DeserializeOwned>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let own =
            self.patiently(|| Vec::from_iter(self.is_leader().then(work)).into_iter().collect::<Result<Vec<T>>>())?;
        self.exchange(own)?.swap_remove(0).pop().ok_or_else(|| crashed("the leader sent no result"))
    }

    /// Makes the other ranks' next call fail in the same way, so that all save and give the one cause.
    pub fn abandon(&mut self, failure: &Failure) {
        self.links.drain(..).for_each(|link| link.send_failure(failure));
    }
}
