//! Adds up the turns of one load step as they end. Memory does not grow with the number of turns.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. It begins with a *ramp* up to
//! that load and a *warm-up* at it, which are not measured. A turn is *due* at the time when it is scheduled to be
//! sent. A *miss* is a turn that failed, timed out, or was cut short or empty. A *good* turn is one that completed
//! within every `--slo` limit on latency, and *goodput* is good turns a second. `ttft` is the time to first token,
//! and `itl` is the inter-token latency, the gap between tokens.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::generator_load::GeneratorLoad;
use super::histogram::Precision;
use super::metrics::{
    CardCounts, IntervalMetrics, Latencies, Load, LoadStepMetrics, MissSummary, Progress, SloMeasurement,
    TokenCounts, TurnCounts, TurnNumberMetrics,
};
use super::scenario::Scenario;
use super::slo::{Latency, SloLimit, SloMetric, Statistic};
use super::turn_group::TurnGroup;
use super::turn_result::{TurnEnd, TurnLatencies, TurnRecord, TurnResult, total_tokens};
use crate::model::Usage;

/// When a load step outlasts this many intervals, they are merged in pairs, which doubles their length.
const MAX_INTERVALS: usize = 120;
const INITIAL_INTERVAL_LENGTH: Duration = Duration::from_secs(1);
/// Later turns of a conversation are counted together with the turn of this number.
const MAX_TURN_NUMBER: usize = 50;

/// The running totals of one load step. All durations in it count from the start of the load step.
pub struct Aggregator {
    began: Instant,
    /// When the ramp and the warm-up are over, and measuring begins.
    warm_up_end: Duration,
    /// When the last measured turn ended.
    last_turn_end: Duration,
    /// When the steady load ends, in a load step that has both a warm-up and a duration. Rates are measured until then.
    /// In any other load step they are measured until the last turn has ended.
    steady_end: Option<Duration>,
    /// The limits that `--slo` gives.
    limits: Vec<SloLimit>,
    turns_in_flight: u64,
    /// How many of the agent's sessions could not be deleted.
    sessions_left: u64,
    throughput: ThroughputCounts,
    /// All measured turns, which are those that were due after the warm-up.
    overall: TurnGroup,
    /// The turns of each interval, including those of the warm-up.
    intervals: Vec<TurnGroup>,
    interval_length: Duration,
    /// The measured turns, by their position in the conversation.
    by_turn_number: Vec<TurnGroup>,
    /// The measured turns that missed, by the name of their cause.
    misses: BTreeMap<String, MissSummary>,
    /// The tokens that the provider reported for the measured turns that did not miss.
    usage: Usage,
    /// How many of those turns had their output tokens counted by the provider, and how many estimated.
    token_counts: TokenCounts,
    /// How many cards the agent raised in measured turns, and how many were allowed or replied to.
    cards: CardCounts,
}

/// What arrived while rates were being measured. That includes the rest of turns that began in the warm-up.
#[derive(Default)]
struct ThroughputCounts {
    output_tokens: f64,
    completed_turns: u64,
    good_turns: u64,
}

/// How many samples there are of the metric that an `--slo` limit is set on, and how many of those are over the limit.
#[derive(Clone, Copy)]
pub struct SampleCounts {
    pub total: u64,
    pub over: u64,
}

impl Aggregator {
    pub fn new(began: Instant, scenario: &Scenario) -> Self {
        let warm_up_end = scenario.unmeasured_time();
        let steady_end = match scenario.duration {
            Some(duration) if !warm_up_end.is_zero() => Some(warm_up_end + duration),
            _ => None,
        };
        Self {
            began,
            warm_up_end,
            last_turn_end: warm_up_end,
            steady_end,
            limits: scenario.slo.clone(),
            turns_in_flight: 0,
            sessions_left: 0,
            throughput: ThroughputCounts::default(),
            overall: TurnGroup::new(Precision::Fine),
            intervals: Vec::new(),
            interval_length: INITIAL_INTERVAL_LENGTH,
            by_turn_number: Vec::new(),
            misses: BTreeMap::new(),
            usage: Usage::default(),
            token_counts: TokenCounts::default(),
            cards: CardCounts::default(),
        }
    }

    pub fn turn_started(&mut self) {
        self.turns_in_flight += 1;
    }

    /// Adds a turn that has ended, and returns its line for `--records`. `step` is the number of this load step.
    pub fn turn_ended<'a>(&mut self, step: usize, turn: &'a TurnResult) -> TurnRecord<'a> {
        self.turns_in_flight -= 1;
        let due = turn.due - self.began;
        let latencies = turn.latencies();
        let is_good = self.meets_latency_limits(&latencies);
        self.interval_at(due).add(turn, &latencies, is_good);
        if !turn.is_miss() {
            self.add_throughput(turn, due, is_good);
        }
        if due >= self.warm_up_end {
            self.add_measured_turn(turn, &latencies, is_good);
        }
        TurnRecord::new(turn, &latencies, step, due, self.warm_up_end)
    }

    /// Counts a session of the agent's that could not be deleted.
    pub fn session_left_behind(&mut self) {
        self.sessions_left += 1;
    }

    /// How the measured turns have ended so far.
    pub fn turns(&self) -> TurnCounts {
        self.overall.turns
    }

    /// The samples that `limit` has so far. For a limit on throughput, each completed turn is a sample.
    pub fn sample_counts(&self, limit: &SloLimit) -> SampleCounts {
        let Some(latency) = limit.latency() else {
            return SampleCounts { total: self.overall.turns.completed, over: 0 };
        };
        let histogram = self.overall.histogram(latency);
        SampleCounts { total: histogram.count(), over: histogram.count_over(limit.bound) }
    }

    pub fn progress(&self, load: Load) -> Progress {
        Progress {
            load,
            elapsed: self.began.elapsed(),
            running: self.turns_in_flight,
            turns: self.overall.turns,
            first_token_ms: self
                .overall
                .histogram(Latency::FirstToken)
                .milliseconds(Statistic::Percentile(50.0)),
        }
    }

    /// Turns the totals into the load step's metrics. `generator` is how busy the load tester itself was.
    pub fn finish(self, load: Load, generator: GeneratorLoad, was_interrupted: bool) -> LoadStepMetrics {
        let rate_window_end = match self.steady_end {
            Some(end) if was_interrupted => end.min(self.began.elapsed()),
            Some(end) => end,
            None => self.last_turn_end,
        };
        let rate_window = rate_window_end.saturating_sub(self.warm_up_end);
        let output_tokens_per_s = per_second(self.throughput.output_tokens.round() as u64, rate_window);
        let goodput = per_second(self.throughput.good_turns, rate_window);

        let mut slo = Vec::new();
        for limit in &self.limits {
            let value = match limit.metric {
                SloMetric::Latency(latency, statistic) => {
                    self.overall.histogram(latency).milliseconds(statistic)
                }
                SloMetric::TokenRate => Some(output_tokens_per_s),
                SloMetric::Goodput => Some(goodput),
            };
            let counts = self.sample_counts(limit);
            slo.push(SloMeasurement {
                limit: limit.to_string(),
                value,
                samples: counts.total,
                over: counts.over,
            });
        }

        // `first_answer` is the first token after any reasoning, and a stall is the longest gap in a turn.
        let Latencies { ttft_ms, first_answer_ms, itl_ms, stall_ms, turn_ms } = self.overall.latencies();
        LoadStepMetrics {
            load,
            seconds: (self.last_turn_end - self.warm_up_end).as_secs_f64(),
            turns: self.overall.turns,
            ttft_ms,
            first_answer_ms,
            itl_ms,
            stall_ms,
            turn_ms,
            input_tokens: self.usage.input_tokens.unwrap_or(0),
            cached_tokens: self.usage.cached_tokens.unwrap_or(0),
            output_tokens: self.overall.output_tokens,
            output_tokens_per_s,
            turns_per_s: per_second(self.throughput.completed_turns, rate_window),
            goodput,
            token_counts: self.token_counts,
            cards: self.cards,
            sessions_left: self.sessions_left,
            generator,
            slo,
            over_time: self.interval_metrics(),
            by_turn: self.turn_number_metrics(),
            misses: self.misses,
        }
    }

    /// Whether one turn is within every limit on latency, which makes it count towards goodput.
    fn meets_latency_limits(&self, latencies: &TurnLatencies) -> bool {
        self.limits.iter().all(|limit| {
            let measured = limit.latency().and_then(|latency| latencies.milliseconds(latency));
            measured.is_none_or(|milliseconds| limit.is_met_by(milliseconds))
        })
    }

    /// Counts a turn's tokens at the times when they arrived, and the turn itself at the time when it ended.
    fn add_throughput(&mut self, turn: &TurnResult, due: Duration, is_good: bool) {
        let rate_window = self.warm_up_end..self.steady_end.unwrap_or(Duration::MAX);
        let output_tokens = turn.output_tokens() as f64;
        let streamed_tokens = total_tokens(&turn.chunks) as f64;
        for chunk in &turn.chunks {
            // `chunk.at` leaves out the time that the turn waited for cards, so add that back.
            let arrived = due + chunk.at + turn.waited;
            self.interval_at(arrived).output_tokens += u64::from(chunk.tokens);
            if rate_window.contains(&arrived) {
                // Tokens that were counted but not streamed, such as hidden reasoning, are shared among the chunks.
                self.throughput.output_tokens += f64::from(chunk.tokens) * output_tokens / streamed_tokens;
            }
        }
        if matches!(turn.end, TurnEnd::Completed) && rate_window.contains(&self.began.elapsed()) {
            self.throughput.completed_turns += 1;
            self.throughput.good_turns += u64::from(is_good);
        }
    }

    /// Adds a turn that was due after the warm-up.
    fn add_measured_turn(&mut self, turn: &TurnResult, latencies: &TurnLatencies, is_good: bool) {
        self.last_turn_end = self.began.elapsed();
        self.overall.add(turn, latencies, is_good);
        let index = (turn.number as usize).min(MAX_TURN_NUMBER) - 1;
        group_at(&mut self.by_turn_number, index).add(turn, latencies, is_good);
        self.cards.asked += u64::from(turn.cards_asked);
        self.cards.allowed_or_answered += u64::from(turn.cards_allowed);

        if let TurnEnd::Missed { cause, message } = &turn.end {
            let summary = self
                .misses
                .entry(cause.name())
                .or_insert_with(|| MissSummary { count: 0, example: message.clone() });
            summary.count += 1;
            return;
        }
        self.overall.output_tokens += turn.output_tokens();
        self.usage = self.usage.plus(turn.usage);
        if turn.usage.output_tokens.is_some() {
            self.token_counts.from_provider += 1;
        } else {
            self.token_counts.estimated += 1;
        }
    }

    /// Returns the interval that contains `time`, after making the intervals longer if there would be too many.
    fn interval_at(&mut self, time: Duration) -> &mut TurnGroup {
        while time >= self.interval_length * MAX_INTERVALS as u32 {
            self.intervals = self.intervals.chunks(2).map(TurnGroup::merged).collect();
            self.interval_length *= 2;
        }
        let index = (time.as_secs() / self.interval_length.as_secs()) as usize;
        group_at(&mut self.intervals, index)
    }

    fn interval_metrics(&self) -> Vec<IntervalMetrics> {
        let mut metrics = Vec::new();
        let mut start = Duration::ZERO;
        for group in &self.intervals {
            // The last interval ends with the last turn, so it may be shorter than the others.
            let length = self
                .last_turn_end
                .saturating_sub(start)
                .clamp(Duration::from_millis(1), self.interval_length);
            metrics.push(IntervalMetrics {
                from_s: start.as_secs_f64(),
                seconds: length.as_secs_f64(),
                turns: group.turns,
                output_tokens_per_s: per_second(group.output_tokens, length),
                latencies: group.latencies(),
            });
            start += self.interval_length;
        }
        metrics
    }

    fn turn_number_metrics(&self) -> Vec<TurnNumberMetrics> {
        let mut metrics = Vec::new();
        for (index, group) in self.by_turn_number.iter().enumerate() {
            metrics.push(TurnNumberMetrics {
                turn: index + 1,
                turns: group.turns,
                latencies: group.latencies(),
            });
        }
        metrics
    }
}

/// Returns the group at `index`, after adding empty groups up to that index if needed.
fn group_at(groups: &mut Vec<TurnGroup>, index: usize) -> &mut TurnGroup {
    if groups.len() <= index {
        // There are many of these groups, so their histograms are coarse: exact to 1%, in a tenth of the memory.
        groups.resize_with(index + 1, || TurnGroup::new(Precision::Coarse));
    }
    &mut groups[index]
}

/// A rate, rounded to three decimals. It is 0 if no time has passed.
fn per_second(count: u64, time: Duration) -> f64 {
    if time.is_zero() {
        return 0.0;
    }
    (count as f64 / time.as_secs_f64() * 1000.0).round() / 1000.0
}
