//! The counts and latency histograms of a set of turns.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. A *miss* is a turn that failed,
//! timed out, or was cut short or empty. A *good* turn is one that completed within every `--slo` limit on latency.
//! `ttft` is the time to first token, and `itl` is the inter-token latency, the gap between tokens.
//!
//! `FirstAnswer` is the time to the first token after any reasoning, `Stall` is the longest gap in a turn, and `Turn`
//! is the time to its end. A *coarse* histogram is exact to 1%, and takes less memory than a fine one.

use super::histogram::{LatencyHistogram, Precision};
use super::metrics::{Latencies, TurnCounts};
use super::slo::Latency;
use super::turn_result::{TurnEnd, TurnLatencies, TurnResult};

/// The totals of a set of turns: a whole load step, one interval of its time, or all the turns that have the same
/// position in their conversations.
pub struct TurnGroup {
    pub turns: TurnCounts,
    /// Indexed by [`Latency`].
    histograms: [LatencyHistogram; Latency::ALL.len()],
    pub output_tokens: u64,
}

impl TurnGroup {
    pub fn new(precision: Precision) -> Self {
        Self {
            turns: TurnCounts::default(),
            histograms: std::array::from_fn(|_| LatencyHistogram::new(precision)),
            output_tokens: 0,
        }
    }

    /// Returns one coarse group that has all the turns of `groups`.
    pub fn merged(groups: &[Self]) -> Self {
        let mut sum = Self::new(Precision::Coarse);
        for group in groups {
            sum.turns.merge(group.turns);
            sum.output_tokens += group.output_tokens;
            for latency in Latency::ALL {
                sum.histogram_mut(latency).merge(group.histogram(latency));
            }
        }
        sum
    }

    /// Counts a turn. A miss adds no latency, and a cancelled turn adds only the times to its first tokens.
    pub fn add(&mut self, turn: &TurnResult, latencies: &TurnLatencies, is_good: bool) {
        match turn.end {
            TurnEnd::Missed { .. } => self.turns.failed += 1,
            TurnEnd::Cancelled => {
                self.turns.cancelled += 1;
                self.add_samples(latencies, &[Latency::FirstToken, Latency::FirstAnswer]);
            }
            TurnEnd::Completed => {
                self.turns.completed += 1;
                self.turns.good += u64::from(is_good);
                let kinds = [Latency::FirstToken, Latency::FirstAnswer, Latency::Stall, Latency::Turn];
                self.add_samples(latencies, &kinds);
                // Inter-token latency has a sample for each token, not for each turn.
                // A gap is the wait before a chunk of text, and is shared equally among that chunk's tokens.
                for gap in turn.gaps() {
                    self.histogram_mut(Latency::InterToken).add(gap.time / gap.tokens, gap.tokens.into());
                }
            }
        }
    }

    fn add_samples(&mut self, latencies: &TurnLatencies, kinds: &[Latency]) {
        for &kind in kinds {
            if let Some(time) = latencies.get(kind) {
                self.histogram_mut(kind).add(time, 1);
            }
        }
    }

    pub fn histogram(&self, latency: Latency) -> &LatencyHistogram {
        &self.histograms[latency as usize]
    }

    fn histogram_mut(&mut self, latency: Latency) -> &mut LatencyHistogram {
        &mut self.histograms[latency as usize]
    }

    pub fn latencies(&self) -> Latencies {
        Latencies {
            ttft_ms: self.histogram(Latency::FirstToken).quantiles(),
            first_answer_ms: self.histogram(Latency::FirstAnswer).quantiles(),
            itl_ms: self.histogram(Latency::InterToken).quantiles(),
            stall_ms: self.histogram(Latency::Stall).quantiles(),
            turn_ms: self.histogram(Latency::Turn).quantiles(),
        }
    }
}
