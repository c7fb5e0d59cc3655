//! The limits of a service-level objective (SLO), such as `ttft_p99<500ms`, and what they can be set on.
//!
//! A turn is *due* at the time when it is scheduled to be sent. A *chunk* is text or reasoning that arrived in one
//! piece. A *sample* is one measured value.

use std::fmt;
use std::str::FromStr;

use super::parse;

/// How many samples must lie beyond a percentile before that percentile is trusted.
pub const TAIL_SAMPLES: u64 = 10;
/// How many samples a mean needs before it is trusted.
const SAMPLES_FOR_MEAN: u64 = 20;
/// The highest bound that a limit on throughput may have.
const MAX_THROUGHPUT_BOUND: f64 = 1e12;

/// The kinds of latency that are measured. Each is timed from when the turn was due, or between chunks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Latency {
    /// Time to first token (TTFT), whether of reasoning or of the answer.
    FirstToken,
    /// Time to the first token of the answer, after any reasoning.
    FirstAnswer,
    /// Inter-token latency (ITL): the gap before a chunk, divided by the tokens in that chunk.
    InterToken,
    /// The longest gap in a turn, between two chunks or after the last chunk.
    Stall,
    /// Time to the end of the turn.
    Turn,
}

impl Latency {
    pub const ALL: [Self; 5] =
        [Self::FirstToken, Self::FirstAnswer, Self::InterToken, Self::Stall, Self::Turn];

    /// The name in a limit. With `_ms` added, it is also the key in the JSON report.
    pub fn key(self) -> &'static str {
        match self {
            Self::FirstToken => "ttft",
            Self::FirstAnswer => "first_answer",
            Self::InterToken => "itl",
            Self::Stall => "stall",
            Self::Turn => "turn",
        }
    }

    /// The name in the report's table.
    pub fn label(self) -> &'static str {
        match self {
            Self::FirstToken => "First token",
            Self::FirstAnswer => "First answer token",
            Self::InterToken => "Gap between tokens",
            Self::Stall => "Worst stall",
            Self::Turn => "Whole turn",
        }
    }
}

/// A way to reduce many samples to one number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    /// The percentile with this number, such as 99.0 for p99.
    Percentile(f64),
    Mean,
    Max,
}

impl Statistic {
    /// How many samples this statistic needs to be trusted. For p99 that is 1,000.
    pub fn samples_needed(self) -> u64 {
        match self {
            Self::Percentile(percent) => (100.0 * TAIL_SAMPLES as f64 / (100.0 - percent)).round() as u64,
            Self::Mean => SAMPLES_FOR_MEAN,
            Self::Max => 1,
        }
    }
}

/// What a limit is set on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SloMetric {
    /// A latency in milliseconds, which must be under the bound.
    Latency(Latency, Statistic),
    /// Output tokens a second, which must be over the bound.
    TokenRate,
    /// Turns a second that met every latency limit, which must be over the bound.
    Goodput,
}

/// One limit, as `--slo` gives it.
#[derive(Clone, Debug)]
pub struct SloLimit {
    pub metric: SloMetric,
    /// The number in the limit, in the unit of `metric`.
    pub bound: f64,
    /// Whether a value equal to the bound meets the limit, as with `<=` and `>=`.
    inclusive: bool,
    /// The limit as the person wrote it, in lower case and without spaces.
    written: String,
}

impl SloLimit {
    /// The kind of latency that is limited, or `None` for a limit on throughput.
    pub fn latency(&self) -> Option<Latency> {
        if let SloMetric::Latency(kind, _) = self.metric { Some(kind) } else { None }
    }

    pub fn is_met_by(&self, value: f64) -> bool {
        let is_within = if self.latency().is_some() { value < self.bound } else { value > self.bound };
        is_within || (self.inclusive && value == self.bound)
    }

    /// How many samples it takes to judge this limit.
    pub fn samples_needed(&self) -> u64 {
        if let SloMetric::Latency(_, statistic) = self.metric { statistic.samples_needed() } else { 1 }
    }
}

impl FromStr for SloLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let usage = || {
            "write FIGURE_STAT<TIME, with ttft, first_answer, itl, stall or turn, and p50, p90, p99, mean or max; \
             or output_tokens_per_s>N, or goodput>N"
                .to_owned()
        };
        let written: String = text.to_lowercase().split_whitespace().collect();
        let operator_at = written.find(['<', '>']).ok_or_else(usage)?;
        let (name, comparison) = written.split_at(operator_at);
        let after_operator = &comparison[1..];
        let inclusive = after_operator.starts_with('=');
        let bound = after_operator.strip_prefix('=').unwrap_or(after_operator);

        if comparison.starts_with('>') {
            let metric = match name {
                "output_tokens_per_s" => SloMetric::TokenRate,
                "goodput" => SloMetric::Goodput,
                _ => return Err(usage()),
            };
            return Ok(Self {
                metric,
                bound: parse::number(bound, MAX_THROUGHPUT_BOUND)?,
                inclusive,
                written,
            });
        }
        if bound.parse::<f64>().is_ok() {
            return Err(format!("give {bound} its unit, as in {bound}ms"));
        }
        let metric = parse_latency_metric(name).ok_or_else(usage)?;
        let bound = parse::duration(bound)?.as_secs_f64() * 1000.0;
        Ok(Self { metric, bound, inclusive, written })
    }
}

/// Parses a name such as `ttft_p99` or `first_answer_mean`.
fn parse_latency_metric(name: &str) -> Option<SloMetric> {
    let (key, statistic) = name.rsplit_once('_')?;
    let statistic = match statistic {
        "mean" => Statistic::Mean,
        "max" => Statistic::Max,
        other => Statistic::Percentile(parse::number(other.strip_prefix('p')?, 99.999).ok()?),
    };
    let latency = Latency::ALL.into_iter().find(|latency| latency.key() == key)?;
    Some(SloMetric::Latency(latency, statistic))
}

impl fmt::Display for SloLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}
