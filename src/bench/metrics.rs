//! What one load step measured, as plain data. These types are the JSON report, so their field names must not
//! change. `docs/bench.md` defines each metric.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. A turn is *due* at the time when
//! it is scheduled to be sent. A *miss* is a turn that failed, timed out, or was cut short or empty. A *good* turn
//! is one that completed within every `--slo` limit on latency, and *goodput* is good turns a second. The SLO
//! (service-level objective) is the set of limits that `--slo` gives.
//!
//! A load step begins with a *ramp* up to its load and a *warm-up* at it. The *scenario* is the load test's settings.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::generator_load::GeneratorLoad;
use super::histogram::Quantiles;
use super::slo::Latency;

/// The load of one load step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// A closed loop: this many users, each of whom sends the next message after getting an answer.
    Users(u32),
    /// An open loop: this many conversations start each second, however slow the answers are.
    Rate(f64),
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Users(1) => f.pad("1 user"),
            Self::Users(count) => f.pad(&format!("{count} users")),
            Self::Rate(rate) => f.pad(&format!("{rate} a second")),
        }
    }
}

/// The measurements of one load step. Turns that were due during the ramp or the warm-up count only towards the
/// rates and `over_time`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadStepMetrics {
    pub load: Load,
    /// The time from the end of the warm-up to the end of the last turn.
    pub seconds: f64,
    pub turns: TurnCounts,
    /// The failed turns, by the name of their cause.
    pub misses: BTreeMap<String, MissSummary>,
    /// Time to first token, whether of reasoning or of the answer.
    pub ttft_ms: Quantiles,
    /// Time to the first token after any reasoning.
    pub first_answer_ms: Quantiles,
    /// Inter-token latency: the gap between tokens.
    pub itl_ms: Quantiles,
    /// The longest gap in each turn.
    pub stall_ms: Quantiles,
    /// Time to the end of the turn.
    pub turn_ms: Quantiles,
    pub input_tokens: u64,
    /// The input tokens that the provider reported as read from its prompt cache.
    pub cached_tokens: u64,
    pub output_tokens: u64,
    pub output_tokens_per_s: f64,
    pub turns_per_s: f64,
    /// Turns a second that met every limit on latency.
    pub goodput: f64,
    pub token_counts: TokenCounts,
    /// The JSON report calls cards `requests`.
    #[serde(rename = "requests")]
    pub cards: CardCounts,
    /// How many of the agent's sessions could not be deleted.
    pub sessions_left: u64,
    /// How busy the load tester itself was.
    pub generator: GeneratorLoad,
    /// One entry for each limit of the scenario, in the same order.
    pub slo: Vec<SloMeasurement>,
    pub over_time: Vec<IntervalMetrics>,
    pub by_turn: Vec<TurnNumberMetrics>,
}

impl LoadStepMetrics {
    pub fn latency(&self, latency: Latency) -> &Quantiles {
        match latency {
            Latency::FirstToken => &self.ttft_ms,
            Latency::FirstAnswer => &self.first_answer_ms,
            Latency::InterToken => &self.itl_ms,
            Latency::Stall => &self.stall_ms,
            Latency::Turn => &self.turn_ms,
        }
    }
}

/// How many turns ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnCounts {
    pub completed: u64,
    /// Misses of every cause.
    pub failed: u64,
    /// Turns that the simulated user cancelled on purpose.
    pub cancelled: u64,
    /// Completed turns that met every limit on latency.
    pub good: u64,
}

impl TurnCounts {
    pub fn all(&self) -> u64 {
        self.completed + self.failed + self.cancelled
    }

    pub fn merge(&mut self, other: Self) {
        self.completed += other.completed;
        self.failed += other.failed;
        self.cancelled += other.cancelled;
        self.good += other.good;
    }
}

/// The misses that have one cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MissSummary {
    pub count: u64,
    /// The message of the first of them.
    pub example: String,
}

/// For how many turns the provider counted the output tokens, and for how many they were estimated.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TokenCounts {
    pub from_provider: u64,
    pub estimated: u64,
}

/// How many approvals and questions an agent raised, and how many of them the scenario file's rules did not deny.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CardCounts {
    pub asked: u64,
    pub allowed_or_answered: u64,
}

/// The measurement that one limit of the SLO is judged by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SloMeasurement {
    /// The limit as it was written, such as `ttft_p99<500ms`.
    pub limit: String,
    /// The measured value of what is limited, or `None` if there is no sample.
    pub value: Option<f64>,
    pub samples: u64,
    /// How many of the samples are over the limit.
    pub over: u64,
}

/// The measurements of one interval of a load step's time. A turn belongs to the interval in which it was due, and
/// a token to the interval in which it arrived.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IntervalMetrics {
    /// When the interval begins, in seconds from the start of the load step.
    pub from_s: f64,
    pub seconds: f64,
    pub turns: TurnCounts,
    pub output_tokens_per_s: f64,
    #[serde(flatten)]
    pub latencies: Latencies,
}

/// The measurements of all the turns that had the same position in their conversations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TurnNumberMetrics {
    /// The position, from 1. Turns past the highest position that is tracked are counted with that position.
    pub turn: usize,
    pub turns: TurnCounts,
    #[serde(flatten)]
    pub latencies: Latencies,
}

/// The summary of each kind of [`Latency`]. The fields mean the same as in [`LoadStepMetrics`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latencies {
    pub ttft_ms: Quantiles,
    pub first_answer_ms: Quantiles,
    pub itl_ms: Quantiles,
    pub stall_ms: Quantiles,
    pub turn_ms: Quantiles,
}

/// A load step's state while it runs, for the progress line.
pub struct Progress {
    pub load: Load,
    pub elapsed: Duration,
    /// How many turns are in flight.
    pub running: u64,
    pub turns: TurnCounts,
    /// The median time to first token so far.
    pub first_token_ms: Option<f64>,
}
