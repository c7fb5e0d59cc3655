//! The limits of a service level, such as `ttft_p99<500ms`.

use std::fmt;
use std::str::FromStr;

use super::scenario::{duration, number};

/// How many samples must lie beyond a percentile.
pub const TAIL: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Latency {
    FirstToken,
    FirstAnswer,
    Gap,
    Stall,
    Turn,
}

impl Latency {
    pub const ALL: [Self; 5] = [Self::FirstToken, Self::FirstAnswer, Self::Gap, Self::Stall, Self::Turn];

    /// In a limit, and before `_ms` in the JSON.
    pub fn key(self) -> &'static str {
        ["ttft", "first_answer", "itl", "stall", "turn"][self as usize]
    }

    pub fn label(self) -> &'static str {
        ["First token", "First answer token", "Gap between tokens", "Worst stall", "Whole turn"]
            [self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Percentile(f64),
    Mean,
    Max,
}

impl Statistic {
    /// A percentile rests on the samples beyond it.
    pub fn samples_needed(self) -> u64 {
        match self {
            Self::Percentile(percent) => (100.0 * TAIL as f64 / (100.0 - percent)).round() as u64,
            Self::Mean => 20,
            Self::Max => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    /// In milliseconds, to be under the bound. The others are to be over it.
    Latency(Latency, Statistic),
    TokenRate,
    Goodput,
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub figure: Figure,
    pub bound: f64,
    inclusive: bool,
    written: String,
}

impl Limit {
    pub fn latency(&self) -> Option<Latency> {
        if let Figure::Latency(kind, _) = self.figure { Some(kind) } else { None }
    }

    pub fn admits(&self, value: f64) -> bool {
        let is_within = if self.latency().is_some() { value < self.bound } else { value > self.bound };
        is_within || self.inclusive && value == self.bound
    }

    pub fn samples_needed(&self) -> u64 {
        if let Figure::Latency(_, statistic) = self.figure { statistic.samples_needed() } else { 1 }
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            "write FIGURE_STAT<TIME, with ttft, first_answer, itl, stall or turn, and p50, p90, p99, mean or max; \
             or output_tokens_per_s>N, or goodput>N"
                .to_owned()
        };
        let written: String = text.to_lowercase().split_whitespace().collect();
        let (name, rest) = written.split_at(written.find(['<', '>']).ok_or_else(wrong)?);
        let (inclusive, bound) =
            rest[1..].strip_prefix('=').map_or((false, &rest[1..]), |bound| (true, bound));
        let (figure, bound) = match (name, rest.starts_with('<')) {
            ("output_tokens_per_s", false) => (Figure::TokenRate, number(bound, 1e12)?),
            ("goodput", false) => (Figure::Goodput, number(bound, 1e12)?),
            (_, true) if bound.parse::<f64>().is_ok() => {
                return Err(format!("give {bound} its unit, as in {bound}ms"));
            }
            (_, true) => (latency(name).ok_or_else(wrong)?, duration(bound)?.as_secs_f64() * 1000.0),
            _ => return Err(wrong()),
        };
        Ok(Self { figure, bound, inclusive, written })
    }
}

fn latency(name: &str) -> Option<Figure> {
    let (key, statistic) = name.rsplit_once('_')?;
    let statistic = match statistic {
        "mean" => Statistic::Mean,
        "max" => Statistic::Max,
        other => Statistic::Percentile(number(other.strip_prefix('p')?, 99.999).ok()?),
    };
    Some(Figure::Latency(Latency::ALL.into_iter().find(|latency| latency.key() == key)?, statistic))
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}
