//! The settings of a run. Each field of [`Scenario`] is a flag, and also a key of the scenario file. The
//! fields' doc comments are the text of `--help`.
//!
//! A *run* is one whole load test. A *load step* is one stage of a load test, at one number of users or one rate. A
//! *sweep* runs a load step at each of several loads. A *search* (`--search`) tries load steps to find the
//! *capacity*: the most users that stay within the limits of `--slo`. A *miss* is a turn that counts as failed. In
//! a limit, `ttft` is the time to first token.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

use super::distribution::Distribution;
use super::parse;
use super::slo::SloLimit;

const MAX_USERS: u32 = 100_000;
/// The largest size, in tokens, that can be asked for as a message, an answer or a prefix.
const MAX_TOKENS: f64 = 2e6;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Scenario {
    /// Users at once; a list is a sweep. With --rate, the most conversations at once [default: 1]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_users, help_heading = "Load")]
    pub users: Vec<u32>,
    /// Start this many conversations a second, whether or not earlier ones have ended; a list is a sweep
    #[arg(long, value_name = "R", value_delimiter = ',', value_parser = parse_rate, help_heading = "Load")]
    pub rate: Vec<f64>,
    /// How --rate spaces them [default: constant]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Load")]
    pub arrivals: Option<Arrivals>,
    /// Find the most users within --slo, in MAX or LOW..MAX
    #[arg(long, value_name = "RANGE", value_parser = parse_search_range, help_heading = "Load")]
    pub search: Option<SearchRange>,
    /// Start turns for this long after the warm-up, such as 30 or 2m [default: one conversation for each user]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = "Load")]
    pub duration: Option<Duration>,
    /// Build up to the full load over this time, which is not measured
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Load")]
    pub ramp: Option<Duration>,
    /// Run at full load for this long before measuring
    #[arg(long, value_name = "TIME", value_parser = parse::duration, help_heading = "Load")]
    pub warm_up: Option<Duration>,
    /// A turn that has not ended by then is a miss [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration, help_heading = "Load")]
    pub timeout: Option<Duration>,

    /// Turns in each conversation [default: 1, or all of a data set's]
    #[arg(long, value_name = "T", value_parser = clap::value_parser!(u32).range(1..=1_000_000), help_heading = "Users")]
    pub turns: Option<u32>,
    /// Send exactly this as every message
    #[arg(long, value_name = "TEXT", value_parser = parse_prompt, help_heading = "Users")]
    pub prompt: Option<String>,
    /// Size of a made-up message. A SPREAD is N, LOW..HIGH, normal:MEAN,SD, lognormal:MEAN,SD or exp:MEAN [default: 128]
    #[arg(long, value_name = "SPREAD", value_parser = parse_sizes, help_heading = "Users")]
    pub prompt_tokens: Option<Distribution>,
    /// Limit on each answer [default: 128 for made-up messages, else none]
    #[arg(long, value_name = "SPREAD", value_parser = parse_sizes, help_heading = "Users")]
    pub output_tokens: Option<Distribution>,
    /// Begin every conversation with the same text of this size
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=MAX_TOKENS as i64), help_heading = "Users")]
    pub prefix_tokens: Option<u32>,
    /// Take conversations from a JSONL file
    #[arg(long, value_name = "FILE", help_heading = "Users")]
    pub dataset: Option<PathBuf>,
    /// Pause between an answer and the next message, such as 2s or exp:5s
    #[arg(long, value_name = "SPREAD", value_parser = Distribution::parse_times, help_heading = "Users")]
    pub think: Option<Distribution>,
    /// Share of turns that are cancelled within their first 20 chunks, such as 10%
    #[arg(long, value_name = "SHARE", value_parser = parse::share, help_heading = "Users")]
    pub cancel: Option<f64>,
    /// Repeat an earlier run's prompts, sizes and pauses [default: a new one]
    #[arg(long, value_name = "N", help_heading = "Users")]
    pub seed: Option<u32>,
    /// Leave agents' sessions and a greenroom server's conversations in place
    #[arg(long, help_heading = "Users")]
    pub keep_sessions: bool,

    /// A limit such as 'ttft_p99<500ms' or 'output_tokens_per_s>1000'. May be repeated
    #[arg(long, value_name = "LIMIT", value_delimiter = ',', help_heading = "Verdict")]
    pub slo: Vec<SloLimit>,
    /// Share of turns that may fail, such as 1% [default: none]
    #[arg(long, value_name = "SHARE", value_parser = parse::share, help_heading = "Verdict")]
    pub allow_failed: Option<f64>,
}

impl Scenario {
    /// Checks the rules between flags. Clap cannot, since a scenario file may give some of the flags.
    pub fn check(&self) -> anyhow::Result<()> {
        if self.rate.is_empty() {
            ensure!(self.arrivals.is_none(), "--arrivals needs --rate");
        } else {
            ensure!(self.duration.is_some(), "--rate needs --duration");
            ensure!(self.users.len() <= 1, "with --rate, --users is one number: the most at once");
        }
        if self.search.is_some() {
            ensure!(!self.slo.is_empty(), "--search needs --slo");
            ensure!(
                self.slo.iter().all(|limit| limit.latency().is_some()),
                "--search takes only limits on latency"
            );
            ensure!(
                self.rate.is_empty() && self.users.is_empty(),
                "--search chooses the load. Leave out --users and --rate"
            );
        }
        let prompt_sources = [self.prompt.is_some(), self.prompt_tokens.is_some(), self.dataset.is_some()];
        ensure!(
            prompt_sources.iter().filter(|is_given| **is_given).count() <= 1,
            "give only one of --prompt, --prompt-tokens and --dataset"
        );
        ensure!(
            self.prompt.is_none() || self.prefix_tokens.is_none(),
            "--prompt is sent exactly as given, so it takes no --prefix-tokens"
        );
        Ok(())
    }

    /// The time at the start of each load step that is not measured: the ramp, then the warm-up.
    pub fn unmeasured_time(&self) -> Duration {
        self.ramp.unwrap_or_default() + self.warm_up.unwrap_or_default()
    }

    /// The most conversations that can be in progress at once, in any load step.
    pub fn max_users(&self) -> u32 {
        let search_limit = self.search.map(|range| range.high);
        match self.users.iter().copied().chain(search_limit).max() {
            Some(users) => users,
            None if self.rate.is_empty() => 1,
            None => MAX_USERS,
        }
    }
}

/// How the conversations of a fixed rate are spaced in time.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Arrivals {
    // At equal gaps.
    Constant,
    // At random gaps, with the same average rate.
    Poisson,
}

/// The lowest and highest number of users that a capacity search tries.
#[derive(Clone, Copy, Debug)]
pub struct SearchRange {
    pub low: u32,
    pub high: u32,
}

/// Parses a distribution of sizes in tokens.
fn parse_sizes(text: &str) -> Result<Distribution, String> {
    Distribution::parse(text, |part| parse::number(part, MAX_TOKENS))
}

fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    let time = parse::duration(text)?;
    if time.is_zero() {
        return Err("it must be longer than 0".into());
    }
    Ok(time)
}

fn parse_users(text: &str) -> Result<u32, String> {
    match text.trim().parse() {
        Ok(count @ 1..=MAX_USERS) => Ok(count),
        _ => Err(format!("write a whole number from 1 to {MAX_USERS}")),
    }
}

/// Parses a number of conversations a second.
fn parse_rate(text: &str) -> Result<f64, String> {
    let rate = parse::number(text, 1e6)?;
    if rate < 1e-4 {
        return Err("it must be at least 0.0001".into());
    }
    Ok(rate)
}

fn parse_search_range(text: &str) -> Result<SearchRange, String> {
    let (low, high) = text.split_once("..").unwrap_or(("1", text));
    let range = SearchRange { low: parse_users(low)?, high: parse_users(high)? };
    if range.low > range.high {
        return Err("write the lower number first".into());
    }
    Ok(range)
}

fn parse_prompt(text: &str) -> Result<String, String> {
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    Ok(text.into())
}
