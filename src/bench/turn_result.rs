//! The result of one turn, the latencies that follow from it, and its line in `--records`.
//!
//! A *miss* is a turn that failed, timed out, or was cut short or empty. `ttft` is the time to first token, and
//! `itl` is the inter-token latency, the gap between tokens. A *stall* is the longest gap in a turn. A *load step*
//! is one stage of a load test, at one number of users or one rate.
//!
//! `--records` names a file that gets one line of JSON for each turn. `--slo` sets the limits that a load test must
//! meet.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::slo::Latency;
use crate::model::{TurnErrorKind, Usage};

/// Text or reasoning that arrived in one piece.
#[derive(Clone, Copy)]
pub struct Chunk {
    /// When the chunk arrived, on the turn's clock.
    pub at: Duration,
    /// At least 1. This is estimated from the text, and corrected at the end if the provider gives a count.
    pub tokens: u32,
}

/// Everything that was measured of one turn.
///
/// The durations are on the turn's clock, which starts at `due` and stops while an agent waits for a person.
pub struct TurnResult {
    /// The conversation's number within its load step, from 0.
    pub conversation: u64,
    /// The turn's position in its conversation, from 1.
    pub number: u32,
    /// When the turn was scheduled to start. It may have started later.
    pub due: Instant,
    pub end: TurnEnd,
    pub chunks: Vec<Chunk>,
    /// When the first text that is not reasoning arrived.
    pub first_answer: Option<Duration>,
    pub total_time: Duration,
    /// How long the turn's clock was stopped.
    pub waited: Duration,
    /// How many approvals and questions the agent raised.
    pub cards_asked: u32,
    /// How many of those cards the scenario file's rules allowed or replied to.
    pub cards_allowed: u32,
    pub usage: Usage,
}

pub enum TurnEnd {
    Completed,
    /// The simulated user cancelled the turn on purpose, as `--cancel` asks.
    Cancelled,
    Missed {
        cause: MissCause,
        message: String,
    },
}

/// Why a turn is a miss.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MissCause {
    /// The provider ended the answer early.
    Cut,
    /// The answer had no text, tool call or card.
    Empty,
    /// The turn ended during its reasoning, and `--slo` sets a limit on `first_answer`.
    NoAnswer,
    /// The turn timed out, or the run was interrupted.
    Unfinished,
    /// The call failed. The cause is named after the kind of error.
    #[serde(untagged)]
    Failed(TurnErrorKind),
}

impl MissCause {
    /// The name of this cause in the report.
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

/// The wait before a chunk, and how many tokens that chunk brought.
pub struct ChunkGap {
    pub time: Duration,
    pub tokens: u32,
}

/// One turn's value for each kind of [`Latency`].
pub struct TurnLatencies {
    first_token: Option<Duration>,
    first_answer: Option<Duration>,
    mean_inter_token: Option<Duration>,
    stall: Option<Duration>,
    total: Duration,
}

impl TurnLatencies {
    /// Returns `None` if the turn had too few chunks to have this latency.
    pub fn get(&self, latency: Latency) -> Option<Duration> {
        match latency {
            Latency::FirstToken => self.first_token,
            Latency::FirstAnswer => self.first_answer,
            Latency::InterToken => self.mean_inter_token,
            Latency::Stall => self.stall,
            Latency::Turn => Some(self.total),
        }
    }

    pub fn milliseconds(&self, latency: Latency) -> Option<f64> {
        self.get(latency).map(milliseconds)
    }
}

impl TurnResult {
    /// The gap before each chunk except the first.
    pub fn gaps(&self) -> impl Iterator<Item = ChunkGap> {
        self.chunks.array_windows().map(|[previous, chunk]| ChunkGap {
            time: chunk.at.saturating_sub(previous.at),
            tokens: chunk.tokens,
        })
    }

    pub fn latencies(&self) -> TurnLatencies {
        let mut gap_time = Duration::ZERO;
        let mut gap_tokens = 0u32;
        // The wait from the last chunk to the end of the turn counts as a stall too.
        let mut stall = self.chunks.last().map(|last| self.total_time.saturating_sub(last.at));
        for gap in self.gaps() {
            gap_time += gap.time;
            gap_tokens = gap_tokens.saturating_add(gap.tokens);
            stall = stall.max(Some(gap.time));
        }
        TurnLatencies {
            first_token: self.chunks.first().map(|chunk| chunk.at),
            first_answer: self.first_answer,
            mean_inter_token: gap_time.checked_div(gap_tokens),
            stall,
            total: self.total_time,
        }
    }

    /// The provider's count of output tokens, or else the estimate from the chunks. The count is capped, so that
    /// an absurd number from a provider cannot overflow a sum.
    pub fn output_tokens(&self) -> u64 {
        let tokens = self.usage.output_tokens.unwrap_or_else(|| total_tokens(&self.chunks));
        tokens.min(u32::MAX.into())
    }

    pub fn is_miss(&self) -> bool {
        matches!(self.end, TurnEnd::Missed { .. })
    }
}

/// One line of `--records`.
#[derive(Serialize)]
pub struct TurnRecord<'a> {
    /// The load step's position in the run, from 0.
    step: usize,
    conversation: u64,
    turn: u32,
    /// When the turn was scheduled to start, in seconds from the start of the load step.
    due_s: f64,
    /// Whether the turn was due before measuring began.
    warm_up: bool,
    status: &'static str,
    cause: Option<MissCause>,
    error: Option<&'a str>,
    ttft_ms: Option<f64>,
    first_answer_ms: Option<f64>,
    mean_itl_ms: Option<f64>,
    stall_ms: Option<f64>,
    turn_ms: Option<f64>,
    /// How long the turn waited for its cards to be settled.
    waited_ms: f64,
    chunks: usize,
    input_tokens: Option<u64>,
    output_tokens: u64,
    /// Whether `output_tokens` is an estimate, because the provider gave no count.
    estimated: bool,
}

impl<'a> TurnRecord<'a> {
    /// `due` is when the turn was due and `warm_up_end` is when measuring began, both from the start of `step`.
    pub(super) fn new(
        turn: &'a TurnResult,
        latencies: &TurnLatencies,
        step: usize,
        due: Duration,
        warm_up_end: Duration,
    ) -> Self {
        let mut record = Self {
            step,
            conversation: turn.conversation,
            turn: turn.number,
            due_s: milliseconds(due) / 1000.0,
            warm_up: due < warm_up_end,
            status: "completed",
            cause: None,
            error: None,
            ttft_ms: latencies.milliseconds(Latency::FirstToken),
            first_answer_ms: latencies.milliseconds(Latency::FirstAnswer),
            mean_itl_ms: latencies.milliseconds(Latency::InterToken),
            stall_ms: latencies.milliseconds(Latency::Stall),
            turn_ms: latencies.milliseconds(Latency::Turn),
            waited_ms: milliseconds(turn.waited),
            chunks: turn.chunks.len(),
            input_tokens: turn.usage.input_tokens,
            output_tokens: turn.output_tokens(),
            estimated: turn.usage.output_tokens.is_none(),
        };
        match &turn.end {
            TurnEnd::Completed => {}
            TurnEnd::Cancelled => record.status = "cancelled",
            TurnEnd::Missed { cause, message } => {
                record.status = "failed";
                record.cause = Some(*cause);
                record.error = Some(message);
            }
        }
        record
    }
}

pub fn total_tokens(chunks: &[Chunk]) -> u64 {
    chunks.iter().map(|chunk| u64::from(chunk.tokens)).sum()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
