//! Standard output.

use std::io::{self, BufWriter, ErrorKind, Write};

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    pub fn print(self, json: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        let shown = if self == Self::Json { serde_json::to_string_pretty(json)? } else { printable(&text()) };
        print_lines([shown])
    }
}

pub fn print_lines(lines: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
    print_with(|out| lines.into_iter().try_for_each(|line| writeln!(out, "{line}")))
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}

/// Without control characters, which a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// Columns padded to their widest cell.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column))).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn with_interval(score: f64, [low, high]: [f64; 2]) -> String {
    format!("{score:.2} ({low:.1} to {high:.1})")
}
