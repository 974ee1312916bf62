//! Lets TensorBoard follow a job that is running. A bucket has no appending, so each batch of steps is a new file.

use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use reelproof_spec::Metrics;
use reelproof_store::Place;

use crate::events::{FILE_PREFIX, events};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(15);
/// The interval grows with the job, so that a week of training leaves under a thousand files.
const FILES_A_LIFETIME: u32 = 100;

pub struct Curves {
    folder: Place,
    began: Instant,
    last: Instant,
    /// How many steps have been stored.
    known: usize,
    /// Gives the new count.
    in_flight: Option<JoinHandle<Option<usize>>>,
}

impl Curves {
    pub fn new(checkpoints: &Place) -> Self {
        let (folder, now) = (checkpoints.join("tensorboard"), Instant::now());
        Self { folder, began: now, last: now, known: 0, in_flight: None }
    }

    /// Never waits for the store.
    pub fn follow(&mut self, history: &[Metrics]) {
        let is_due = self.last.elapsed() >= SHORTEST_INTERVAL.max(self.began.elapsed() / FILES_A_LIFETIME);
        if is_due && self.in_flight.as_ref().is_none_or(JoinHandle::is_finished) {
            self.write(history);
        }
    }

    /// Completes the curves, if they were begun.
    pub fn finish(&mut self, history: &[Metrics]) {
        if self.in_flight.is_some() {
            self.write(history);
            self.settle();
        }
    }

    fn settle(&mut self) {
        self.known = self.in_flight.take().and_then(|writer| writer.join().ok()?).unwrap_or(self.known);
    }

    fn write(&mut self, history: &[Metrics]) {
        self.settle();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let (file, bytes, steps) =
            (self.folder.join(&format!("{FILE_PREFIX}.{now}")), events(history, self.known), history.len());
        self.in_flight = Some(std::thread::spawn(move || file.create(&bytes).ok().map(|_| steps)));
        self.last = Instant::now();
    }
}
