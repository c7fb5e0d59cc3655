//! What a person can ask of a run. Each field is a flag, and a key of the scenario file.

use std::path::PathBuf;
use std::time::Duration;

use super::slo::Limit;
use super::spread::Spread;

const MAX_USERS: u32 = 100_000;
const MAX_TOKENS: f64 = 2e6;
const LONGEST: Duration = Duration::from_hours(7 * 24);

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Scenario {
    /// Users at once; a list is a sweep. With --rate, the most conversations at once [default: 1]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = users, help_heading = "Load")]
    pub users: Vec<u32>,
    /// Start this many conversations a second, whether or not earlier ones have ended; a list is a sweep
    #[arg(long, value_name = "R", value_delimiter = ',', value_parser = rate, help_heading = "Load")]
    pub rate: Vec<f64>,
    /// How --rate spaces them [default: constant]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Load")]
    pub arrivals: Option<Arrivals>,
    /// Find the most users within --slo, in MAX or LOW..MAX
    #[arg(long, value_name = "RANGE", value_parser = range, help_heading = "Load")]
    pub search: Option<(u32, u32)>,
    /// Start turns for this long after the warm-up, such as 30 or 2m [default: one conversation for each user]
    #[arg(long, value_name = "TIME", value_parser = positive, help_heading = "Load")]
    pub duration: Option<Duration>,
    /// Build up to the full load over this time, which is not measured
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Load")]
    pub ramp: Option<Duration>,
    /// Run at full load for this long before measuring
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Load")]
    pub warm_up: Option<Duration>,
    /// A turn that has not ended by then is a miss [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = positive, help_heading = "Load")]
    pub timeout: Option<Duration>,

    /// Turns in each conversation [default: 1, or all of a data set's]
    #[arg(long, value_name = "T", value_parser = clap::value_parser!(u32).range(1..=1_000_000), help_heading = "Users")]
    pub turns: Option<u32>,
    /// Send exactly this as every message
    #[arg(long, value_name = "TEXT", value_parser = words, help_heading = "Users")]
    pub prompt: Option<String>,
    /// Size of a made-up message. A SPREAD is N, LOW..HIGH, normal:MEAN,SD, lognormal:MEAN,SD or exp:MEAN [default: 128]
    #[arg(long, value_name = "SPREAD", value_parser = sizes, help_heading = "Users")]
    pub prompt_tokens: Option<Spread>,
    /// Limit on each answer [default: 128 for made-up messages, else none]
    #[arg(long, value_name = "SPREAD", value_parser = sizes, help_heading = "Users")]
    pub output_tokens: Option<Spread>,
    /// Begin every conversation with the same text of this size
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=MAX_TOKENS as i64), help_heading = "Users")]
    pub prefix_tokens: Option<u32>,
    /// Take conversations from a JSONL file
    #[arg(long, value_name = "FILE", help_heading = "Users")]
    pub dataset: Option<PathBuf>,
    /// Pause between an answer and the next message, such as 2s or exp:5s
    #[arg(long, value_name = "SPREAD", value_parser = times, help_heading = "Users")]
    pub think: Option<Spread>,
    /// Share of turns that are cancelled within their first 20 chunks, such as 10%
    #[arg(long, value_name = "SHARE", value_parser = share, help_heading = "Users")]
    pub cancel: Option<f64>,
    /// Repeat an earlier run's prompts, sizes and pauses [default: a new one]
    #[arg(long, value_name = "N", help_heading = "Users")]
    pub seed: Option<u32>,
    /// Leave agents' sessions and a greenroom server's conversations in place
    #[arg(long, help_heading = "Users")]
    pub keep_sessions: bool,

    /// A limit such as 'ttft_p99<500ms' or 'output_tokens_per_s>1000'. May be repeated
    #[arg(long, value_name = "LIMIT", value_delimiter = ',', help_heading = "Verdict")]
    pub slo: Vec<Limit>,
    /// Share of turns that may fail, such as 1% [default: none]
    #[arg(long, value_name = "SHARE", value_parser = share, help_heading = "Verdict")]
    pub allow_failed: Option<f64>,
}

impl Scenario {
    /// The rules between flags. They are not the parser's, since a file may give some of the flags.
    pub fn check(&self) -> anyhow::Result<()> {
        let (has_rate, searches, is_timed) =
            (!self.rate.is_empty(), self.search.is_some(), self.duration.is_some());
        let sources = [self.prompt.is_some(), self.prompt_tokens.is_some(), self.dataset.is_some()];
        let faults = [
            (has_rate && !is_timed, "--rate needs --duration"),
            (self.arrivals.is_some() && !has_rate, "--arrivals needs --rate"),
            (has_rate && self.users.len() > 1, "with --rate, --users is one number: the most at once"),
            (searches && self.slo.is_empty(), "--search needs --slo"),
            (
                searches && self.slo.iter().any(|limit| limit.latency().is_none()),
                "--search takes only limits on latency",
            ),
            (
                searches && (has_rate || !self.users.is_empty()),
                "--search chooses the load. Leave out --users and --rate",
            ),
            (
                sources.iter().filter(|given| **given).count() > 1,
                "give only one of --prompt, --prompt-tokens and --dataset",
            ),
            (
                self.prompt.is_some() && self.prefix_tokens.is_some(),
                "--prompt is sent exactly as given, so it takes no --prefix-tokens",
            ),
        ];
        faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(anyhow::anyhow!(fault)))
    }

    /// The stretch at the start that is not measured.
    pub fn lead_in(&self) -> Duration {
        self.ramp.unwrap_or_default() + self.warm_up.unwrap_or_default()
    }

    pub fn most_users(&self) -> u32 {
        let unlimited = if self.rate.is_empty() { 1 } else { MAX_USERS };
        self.users.iter().copied().chain(self.search.map(|(_, high)| high)).max().unwrap_or(unlimited)
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Arrivals {
    Constant,
    Poisson,
}

pub fn number(text: &str, most: f64) -> Result<f64, String> {
    let parsed = text.trim().parse().ok().filter(|number| (0.0..=most).contains(number));
    parsed.ok_or_else(|| format!("{:?} is not a number from 0 to {most}", text.trim()))
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = number(text, LONGEST.as_secs_f64()).map(Duration::from_secs_f64);
    let parsed = seconds.ok().or(humantime::parse_duration(&text.trim().to_lowercase()).ok());
    parsed
        .filter(|time| *time <= LONGEST)
        .ok_or_else(|| format!("{:?} is not a time of up to a week, such as 500ms, 30s or 2m", text.trim()))
}

/// `10%`, or `0.1`.
pub fn share(text: &str) -> Result<f64, String> {
    let parsed = match text.trim().strip_suffix('%') {
        Some(percent) => number(percent, 100.0).map(|percent| percent / 100.0),
        None => number(text, 1.0),
    };
    parsed.map_err(|_| "write a share from 0% to 100%".into())
}

pub fn times(text: &str) -> Result<Spread, String> {
    Spread::parse(text, |part| duration(part).map(|time| time.as_secs_f64()))
}

fn sizes(text: &str) -> Result<Spread, String> {
    Spread::parse(text, |part| number(part, MAX_TOKENS))
}

fn positive(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or("it must be longer than 0".into())
}

fn users(text: &str) -> Result<u32, String> {
    let parsed = text.trim().parse().ok().filter(|count| (1..=MAX_USERS).contains(count));
    parsed.ok_or(format!("write a whole number from 1 to {MAX_USERS}"))
}

fn rate(text: &str) -> Result<f64, String> {
    Some(number(text, 1e6)?).filter(|rate| *rate >= 1e-4).ok_or("it must be at least 0.0001".into())
}

fn range(text: &str) -> Result<(u32, u32), String> {
    let (low, high) = text.split_once("..").unwrap_or(("1", text));
    Some((users(low)?, users(high)?))
        .filter(|(low, high)| low <= high)
        .ok_or("write the lower number first".into())
}

fn words(text: &str) -> Result<String, String> {
    (!text.trim().is_empty()).then(|| text.into()).ok_or("it is empty".into())
}
