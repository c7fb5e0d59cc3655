//! What one step measured, as the JSON has it. `docs/bench.md` defines each figure.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::generator_load::GeneratorLoad;
use super::load::Load;
use super::slo::{Latency, Statistic};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub load: Load,
    pub seconds: f64,
    pub turns: Turns,
    /// By cause.
    pub misses: BTreeMap<String, Misses>,
    pub ttft_ms: Quantiles,
    pub first_answer_ms: Quantiles,
    pub itl_ms: Quantiles,
    pub stall_ms: Quantiles,
    pub turn_ms: Quantiles,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub output_tokens_per_s: f64,
    pub turns_per_s: f64,
    /// Turns a second that were within every limit on latency.
    pub goodput: f64,
    pub token_counts: TokenCounts,
    pub requests: Requests,
    pub sessions_left: u64,
    pub generator: GeneratorLoad,
    pub slo: Vec<Measured>,
    pub over_time: Vec<Slice>,
    pub by_turn: Vec<Depth>,
}

impl Figures {
    pub fn latency(&self, latency: Latency) -> &Quantiles {
        [&self.ttft_ms, &self.first_answer_ms, &self.itl_ms, &self.stall_ms, &self.turn_ms][latency as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turns {
    pub completed: u64,
    /// Every kind of miss.
    pub failed: u64,
    /// By the simulated user.
    pub cancelled: u64,
    /// Of the completed ones, those within every limit on latency.
    pub good: u64,
}

impl Turns {
    pub fn all(&self) -> u64 {
        self.completed + self.failed + self.cancelled
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Misses {
    pub count: u64,
    pub example: String,
}

/// How many turns' output was counted in each way.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TokenCounts {
    pub from_provider: u64,
    pub estimated: u64,
}

/// An agent's approvals and questions.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Requests {
    pub asked: u64,
    pub allowed_or_answered: u64,
}

/// What a limit of the SLO is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measured {
    pub limit: String,
    pub value: Option<f64>,
    pub samples: u64,
    /// How many of those are over the limit.
    pub over: u64,
}

/// Turns belong to the slice in which they were due, and tokens to that in which they arrived.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub from_s: f64,
    pub seconds: f64,
    pub turns: Turns,
    pub output_tokens_per_s: f64,
    #[serde(flatten)]
    pub latencies: Latencies,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Depth {
    /// The last also stands for all later ones.
    pub turn: usize,
    pub turns: Turns,
    #[serde(flatten)]
    pub latencies: Latencies,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latencies {
    pub ttft_ms: Quantiles,
    pub first_answer_ms: Quantiles,
    pub itl_ms: Quantiles,
    pub stall_ms: Quantiles,
    pub turn_ms: Quantiles,
}

/// Null where there is no sample.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Quantiles {
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    pub samples: u64,
}

/// Times in microseconds. Its size depends on their range, not their number.
#[derive(Clone)]
pub struct Samples(Histogram<u64>);

impl Default for Samples {
    fn default() -> Self {
        Self::with_digits(3)
    }
}

impl Samples {
    pub fn with_digits(digits: u8) -> Self {
        Self(Histogram::new(digits).expect("up to five digits are allowed"))
    }

    pub fn add(&mut self, time: Duration, count: u64) {
        // It grows to fit, so it refuses nothing.
        let _ = self.0.record_n(time.as_micros() as u64, count);
    }

    pub fn merge(&mut self, other: &Self) {
        let _ = self.0.add(&other.0);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn count_over(&self, milliseconds: f64) -> u64 {
        self.0.count_between(self.0.next_non_equivalent((milliseconds * 1000.0) as u64), u64::MAX)
    }

    pub fn milliseconds(&self, statistic: Statistic) -> Option<f64> {
        let middle = |top| self.0.median_equivalent(top) as f64;
        let micros = match statistic {
            Statistic::Percentile(percent) => middle(self.0.value_at_percentile(percent)),
            Statistic::Mean => self.0.mean(),
            Statistic::Max => middle(self.0.max()),
        };
        (!self.0.is_empty()).then(|| micros.round() / 1000.0)
    }

    pub fn quantiles(&self) -> Quantiles {
        let [p50, p90, p99] =
            [50.0, 90.0, 99.0].map(|percent| self.milliseconds(Statistic::Percentile(percent)));
        let [max, mean] = [Statistic::Max, Statistic::Mean].map(|statistic| self.milliseconds(statistic));
        Quantiles { p50, p90, p99, max, mean, samples: self.count() }
    }
}
