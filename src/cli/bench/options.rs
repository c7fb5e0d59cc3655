//! The flags of `greenroom bench`. The fields' doc comments are the text of `--help`.
//!
//! In that text, a *miss* is a load test that failed its limits, and *no verdict* is one whose measurements are too
//! few or cannot be trusted. A *figure* is a metric, and a *share* is a fraction such as `10%`.

use std::path::PathBuf;

use super::target;
use crate::bench::{self, Scenario};

#[derive(clap::Parser)]
#[command(
    name = "greenroom bench",
    after_help = "Exit status: 0 for a pass, 1 for a miss, 2 for bad usage or no verdict."
)]
pub struct Options {
    /// A TOML file whose keys are these flags' names, with scripted approvals. Flags outrank it
    #[arg(value_name = "SCENARIO")]
    pub(super) file: Option<PathBuf>,
    #[command(flatten)]
    // The flags that choose the provider or server under test.
    pub(super) target: target::Options,
    #[command(flatten)]
    // The flags for the load, the simulated users' behaviour, and the limits to meet.
    pub(super) scenario: Scenario,
    /// An earlier --json report. A figure that has got worse is a miss
    #[arg(long, value_name = "FILE", help_heading = "Verdict")]
    pub(super) baseline: Option<PathBuf>,
    /// How much worse it may have got [default: 10%]
    #[arg(long, value_name = "SHARE", value_parser = bench::share, help_heading = "Verdict")]
    pub(super) tolerance: Option<f64>,
    /// Write the report as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(super) json: Option<PathBuf>,
    /// Write it as one page, with charts
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(super) html: Option<PathBuf>,
    /// Write a line of JSON for each turn
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(super) records: Option<PathBuf>,
}
