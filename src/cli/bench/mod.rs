mod file;
mod target;

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

use super::printable;
use crate::bench::{self, Baseline, Bench, Outcome, Progress, Scenario};

const INVALID: u8 = 2;
const DEFAULT_TOLERANCE: f64 = 0.1;
/// In a log, a line for each second would bury the result.
const SECONDS_BETWEEN_LINES: u64 = 10;

#[derive(clap::Parser)]
#[command(
    name = "greenroom bench",
    after_help = "Exit status: 0 for a pass, 1 for a miss, 2 for bad usage or no verdict."
)]
pub struct Options {
    /// A TOML file whose keys are these flags' names, with scripted approvals. Flags outrank it
    #[arg(value_name = "SCENARIO")]
    file: Option<PathBuf>,
    #[command(flatten)]
    target: target::Options,
    #[command(flatten)]
    scenario: Scenario,
    /// An earlier --json report. A figure that has got worse is a miss
    #[arg(long, value_name = "FILE", help_heading = "Verdict")]
    baseline: Option<PathBuf>,
    /// How much worse it may have got [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = bench::share, help_heading = "Verdict")]
    tolerance: Option<f64>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    json: Option<PathBuf>,
    /// Write it as one page, with charts
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    html: Option<PathBuf>,
    /// Write a line of JSON for each turn
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    records: Option<PathBuf>,
}

pub async fn run(options: Options) -> ExitCode {
    match measure(options).await {
        Ok(Outcome::Pass) => ExitCode::SUCCESS,
        Ok(Outcome::Miss) => ExitCode::FAILURE,
        Ok(Outcome::Invalid) => INVALID.into(),
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            INVALID.into()
        }
    }
}

async fn measure(options: Options) -> anyhow::Result<Outcome> {
    super::allow_many_sockets();
    let (options, tables) = match &options.file {
        Some(path) => file::merge(path)?,
        None => (options, file::Tables::default()),
    };
    options.scenario.check()?;
    let baseline = options.baseline.as_deref().map(Baseline::read).transpose()?;
    let unwritable = |path: &Path| format!("cannot write {}", path.display());
    // An hour's run must not end on a path that cannot be written.
    for path in options.json.iter().chain(&options.html) {
        File::options().append(true).create(true).open(path).with_context(|| unwritable(path))?;
    }
    let target = options.target.open(tables.request, options.scenario.most_users()).await?;
    let mut bench = Bench::new(target, options.scenario, tables.script)?;

    let records = options
        .records
        .as_deref()
        .map(|path| File::create(path).with_context(|| unwritable(path)))
        .transpose()?;
    let records = Rc::new(RefCell::new(records.map(|file| Ok(BufWriter::new(file)))));
    let lines = records.clone();
    bench.on_turn = Box::new(move |record| {
        let write = |mut file: BufWriter<File>| {
            serde_json::to_writer(&mut file, record)
                .map_err(Into::into)
                .and_then(|()| writeln!(file))
                .map(|()| file)
        };
        lines.replace(lines.take().map(|file: std::io::Result<_>| file.and_then(write)));
    });
    bench.on_progress = Box::new(show_progress);
    bench.on_step = Box::new(|step| show(&format!("{}\n", printable(&step.to_string()))));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let interrupted = bench.interrupted.clone();
    actix::spawn(async move {
        tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
        interrupted.cancel();
    });

    let bench = Rc::new(bench);
    let mut report = actix::spawn(async move { bench.run().await }).await?;
    baseline
        .inspect(|baseline| baseline.compare(&mut report, options.tolerance.unwrap_or(DEFAULT_TOLERANCE)));
    say!("{}", printable(&report.to_string()));
    for (path, text) in
        [(&options.json, serde_json::to_string_pretty(&report)?), (&options.html, report.html())]
    {
        path.iter().try_for_each(|path| std::fs::write(path, &text).with_context(|| unwritable(path)))?;
    }
    if let Some((path, file)) = options.records.zip(records.take()) {
        file.and_then(|mut file| file.flush()).with_context(|| unwritable(&path))?;
    }
    Ok(report.verdict.outcome)
}

fn show_progress(progress: &Progress) {
    match std::io::stderr().is_terminal() {
        true => show(&progress.to_string()),
        false if progress.elapsed.as_secs().is_multiple_of(SECONDS_BETWEEN_LINES) => {
            show(&format!("{progress}\n"))
        }
        false => {}
    }
}

/// On a terminal, in place of the last line.
fn show(text: &str) {
    let _ =
        write!(std::io::stderr(), "{}{text}", if std::io::stderr().is_terminal() { "\r\x1b[2K" } else { "" });
}
