//! The `reelproof` command line, which is also the worker in pods.

mod ask;
mod check;
mod completions;
mod demo;
mod export;
mod frames;
mod gc;
mod init;
mod kubectl;
mod local_runs;
mod logs;
mod output;
mod progress;
mod report;
mod rows;
mod run;
mod schema;
mod score;
mod status;
mod worker;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::{CommandFactory, Parser, Subcommand};
use reelproof_spec::{Failure, Reason};
use signal_hook::consts::TERM_SIGNALS;

use crate::output::Output;

#[global_allocator]
static ALLOCATOR: reelproof_model::Allocator = reelproof_model::Allocator;

/// Post-trains video-language models to reason from what they see.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  reelproof demo                       # train and evaluate on clips that it makes
  reelproof init --data questions.csv  # write run.yaml for your own videos
  reelproof check run.yaml
  reelproof run run.yaml"
)]
struct Arguments {
    /// How results are printed. Progress and logs go to standard error.
    #[arg(short, long, global = true, default_value = "text")]
    output: Output,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Init(init::Init),
    Run(run::Run),
    Check(check::Check),
    Rows(Box<rows::Rows>),
    Frames(frames::Frames),
    Ask(ask::Ask),
    Score(score::Score),
    Status(status::Status),
    Logs(logs::Logs),
    Report(report::Report),
    Gc(gc::Gc),
    Export(export::Export),
    Schema(schema::Schema),
    Completions(completions::Completions),
    #[command(hide = true)]
    Worker(worker::Worker),
}

fn main() -> ExitCode {
    reelproof_model::keep_freed_memory();
    let Arguments { output, command } = Arguments::parse();
    progress::start_logging();
    let result = match command {
        Command::Demo(demo) => demo.run(output),
        Command::Init(init) => init.run(output),
        Command::Schema(schema) => schema.run(),
        Command::Completions(completions) => completions.run(Arguments::command()),
        Command::Run(run) => run.run(output),
        Command::Rows(rows) => rows.run(output),
        Command::Frames(frames) => frames.run(output),
        Command::Ask(ask) => ask.run(output),
        Command::Check(check) => check.run(output),
        Command::Score(score) => score.run(output),
        Command::Report(report) => report.run(output),
        Command::Status(status) => status.run(output),
        Command::Logs(logs) => logs.run(),
        Command::Gc(gc) => gc.run(output),
        Command::Export(export) => export.run(output),
        Command::Worker(worker) => worker.run(),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {}", output::printable(&format!("{error:#}")));
    error.downcast_ref::<Failure>().map_or(1, |failure| failure.reason.exit_code()).into()
}

/// The first signal sets the flag, so that work can be saved. One that finds it set ends the process.
fn stop_flag(already_set: bool) -> std::io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(already_set));
    for &signal in TERM_SIGNALS {
        signal_hook::flag::register_conditional_shutdown(signal, Reason::INTERRUPTED_EXIT.into(), flag.clone())?;
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}
