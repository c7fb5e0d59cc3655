//! `greenroom bench`: reads the flags and the scenario file, runs the load tester, and writes its reports.
//!
//! A *run* is one whole load test, and a *scenario file* gives its flags in TOML. The run's *verdict* is its
//! outcome, with the reasons: a pass, a miss (a failure), or "no verdict" if the measurements are too few or cannot
//! be trusted. The *baseline* is the report of an earlier run, to compare with.
//!
//! - `options` has the flags, and `file` reads the scenario file.
//! - `target` prepares the provider or server under test.
//! - `records` writes the file of `--records`, with one line of JSON for each turn.

mod file;
mod options;
mod records;
mod target;

use std::cell::RefCell;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::sockets::allow_many_sockets;
use super::terminal::printable;
use crate::bench::{Baseline, Bench, BenchOutcome, Progress};
pub use options::Options;
use records::RecordsFile;

/// The exit status for bad usage, and for a run that got no verdict.
const EXIT_NO_VERDICT: u8 = 2;
/// The fraction by which a metric may be worse than in the baseline, unless `--tolerance` is given.
const DEFAULT_TOLERANCE: f64 = 0.1;
/// How often progress is printed if stderr is not a terminal. A line each second would bury the result.
const SECONDS_BETWEEN_PROGRESS_LINES: u64 = 10;

pub async fn run(options: Options) -> ExitCode {
    match measure(options).await {
        Ok(BenchOutcome::Pass) => ExitCode::SUCCESS,
        Ok(BenchOutcome::Miss) => ExitCode::FAILURE,
        Ok(BenchOutcome::Invalid) => EXIT_NO_VERDICT.into(),
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            EXIT_NO_VERDICT.into()
        }
    }
}

/// Runs the load test, and writes its reports.
async fn measure(options: Options) -> anyhow::Result<BenchOutcome> {
    allow_many_sockets();
    // `tables` is what only a scenario file can give: `script`, the rules for settling an agent's cards, and
    // `request`, the headers and body fields to add to each request.
    let (options, tables) = match &options.file {
        Some(path) => file::merge(path)?,
        None => (options, file::ScenarioTables::default()),
    };
    options.scenario.check()?;
    let baseline = options.baseline.as_deref().map(Baseline::read).transpose()?;
    // Check the reports' paths now, so that a long run is not lost at its end.
    for path in options.json.iter().chain(&options.html) {
        File::options().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
    }
    let target = options.target.open(tables.request, options.scenario.max_users()).await?;
    let mut bench = Bench::new(target, options.scenario, tables.script)?;

    let records = match &options.records {
        Some(path) => Some(RecordsFile::create(path).with_context(|| cannot_write(path))?),
        None => None,
    };
    let records = Rc::new(RefCell::new(records));
    let records_for_turns = records.clone();
    bench.on_turn = Box::new(move |record| {
        if let Some(file) = records_for_turns.borrow_mut().as_mut() {
            file.append(record);
        }
    });
    bench.on_progress = Box::new(show_progress);
    // A load step is one stage of the run, at one number of users or one rate.
    bench.on_load_step = Box::new(|step| print_status(&format!("{}\n", printable(&step.to_string()))));
    cancel_on_signal(bench.interrupted.clone())?;

    let mut report = actix::spawn(async move { bench.run().await }).await?;
    if let Some(baseline) = baseline {
        baseline.compare(&mut report, options.tolerance.unwrap_or(DEFAULT_TOLERANCE));
    }
    say!("{}", printable(&report.to_string()));
    if let Some(path) = &options.json {
        std::fs::write(path, serde_json::to_string_pretty(&report)?).with_context(|| cannot_write(path))?;
    }
    if let Some(path) = &options.html {
        std::fs::write(path, report.html()).with_context(|| cannot_write(path))?;
    }
    if let Some(path) = &options.records
        && let Some(file) = records.take()
    {
        file.finish().with_context(|| cannot_write(path))?;
    }
    Ok(report.verdict.outcome)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Cancels `interrupted` at the first SIGTERM or Ctrl-C.
fn cancel_on_signal(interrupted: CancellationToken) -> std::io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    actix::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        interrupted.cancel();
    });
    Ok(())
}

fn show_progress(progress: &Progress) {
    if std::io::stderr().is_terminal() {
        print_status(&progress.to_string());
    } else if progress.elapsed.as_secs().is_multiple_of(SECONDS_BETWEEN_PROGRESS_LINES) {
        print_status(&format!("{progress}\n"));
    }
}

/// Writes `text` to stderr. On a terminal, it replaces the progress line.
fn print_status(text: &str) {
    let mut stderr = std::io::stderr();
    // A carriage return, and the ANSI code that erases the line.
    let erase_line = if stderr.is_terminal() { "\r\x1b[2K" } else { "" };
    let _ = write!(stderr, "{erase_line}{text}");
}
