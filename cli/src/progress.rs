//! Standard error: a progress bar on a terminal, and a line now and then anywhere else.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use reelproof_crds::headline;
use reelproof_spec::Report;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const BETWEEN_LINES: Duration = Duration::from_secs(10);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_logging() {
    let lines = tracing_subscriber::fmt().with_writer(|| AboveBars).without_time().with_target(false).finish();
    lines.with(Targets::new().with_target("reelproof", Level::INFO)).init();
}

pub struct Bar {
    bar: ProgressBar,
    last_line: Mutex<Instant>,
}

impl Bar {
    /// A spinner, until there are steps to count.
    pub fn new(name: &str) -> Self {
        let bar = BARS.add(
            ProgressBar::new_spinner().with_style(style("{spinner} {prefix}")).with_finish(ProgressFinish::AndClear),
        );
        bar.set_prefix(name.to_owned());
        if io::stderr().is_terminal() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self { bar, last_line: Mutex::new(Instant::now()) }
    }

    pub fn count(&self, done: u64, total: u64, note: String) {
        if self.bar.length().is_none() {
            self.bar.set_style(style("{spinner} {prefix:12} {bar:30} {pos}/{len} {wide_msg}"));
        }
        let mut last_line = self.last_line.lock().unwrap_or_else(PoisonError::into_inner);
        if !io::stderr().is_terminal() && last_line.elapsed() >= BETWEEN_LINES {
            *last_line = Instant::now();
            tracing::info!("{}: {done}/{total} {note}", self.bar.prefix());
        }
        self.bar.set_length(total);
        self.bar.set_position(done);
        self.bar.set_message(note);
    }

    pub fn show(&self, Report { progress, metrics, .. }: &Report) {
        let left = progress.seconds_left.map(|seconds| format!("{} left", HumanDuration(Duration::from_secs(seconds))));
        self.count(
            progress.step,
            progress.total,
            headline(metrics).into_iter().chain(left).collect::<Vec<_>>().join(", "),
        );
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is a constant")
}
