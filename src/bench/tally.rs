//! Sums turns up as they end. Its memory does not grow with their number.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::figures::{
    Depth, Figures, Latencies, Measured, Misses, Requests, Samples, Slice, TokenCounts, Turns,
};
use super::generator_load::GeneratorLoad;
use super::load::Load;
use super::scenario::Scenario;
use super::slo::{Figure, Latency, Limit, Statistic};
use super::stopwatch::Chunk;
use crate::model::{TurnErrorKind, Usage};

/// When there would be more, each two become one.
const MAX_SLICES: usize = 120;
const FIRST_SLICE: Duration = Duration::from_secs(1);
const MAX_DEPTHS: usize = 50;

pub struct Turn {
    pub conversation: u64,
    /// From 1.
    pub number: u32,
    pub due: Instant,
    pub end: End,
    pub chunks: Vec<Chunk>,
    pub first_answer: Option<Duration>,
    pub whole: Duration,
    pub waited: Duration,
    pub asked: u32,
    pub allowed: u32,
    pub usage: Usage,
}

pub enum End {
    Completed,
    Cancelled,
    Missed(Cause, String),
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Cut,
    Empty,
    NoAnswer,
    Unfinished,
    #[serde(untagged)]
    Failed(TurnErrorKind),
}

/// One line of `--records`.
#[derive(Serialize)]
pub struct Record<'a> {
    step: usize,
    conversation: u64,
    turn: u32,
    due_s: f64,
    warm_up: bool,
    status: &'static str,
    cause: Option<Cause>,
    error: Option<&'a str>,
    ttft_ms: Option<f64>,
    first_answer_ms: Option<f64>,
    mean_itl_ms: Option<f64>,
    stall_ms: Option<f64>,
    turn_ms: Option<f64>,
    waited_ms: f64,
    chunks: usize,
    input_tokens: Option<u64>,
    output_tokens: u64,
    estimated: bool,
}

pub struct Progress {
    pub load: Load,
    pub elapsed: Duration,
    pub running: u64,
    pub turns: Turns,
    pub first_token_ms: Option<f64>,
}

/// The turns of a whole step, a stretch of time, or one depth of conversation.
#[derive(Clone)]
struct Group {
    turns: Turns,
    latencies: [Samples; 5],
    tokens: u64,
}

/// What arrived while rates were measured, from turns of the warm-up too.
#[derive(Default)]
struct Flow {
    tokens: f64,
    completed: u64,
    good: u64,
}

pub struct Tally {
    pub running: u64,
    pub sessions_left: u64,
    pub turns: Turns,
    began: Instant,
    warm_up: Duration,
    ended: Duration,
    /// Set if the load is steady until then. If not, rates are over the whole run.
    window_end: Option<Duration>,
    flow: Flow,
    limits: Vec<Limit>,
    all: Group,
    slices: Vec<Group>,
    slice: Duration,
    depths: Vec<Group>,
    misses: BTreeMap<String, Misses>,
    usage: Usage,
    token_counts: TokenCounts,
    requests: Requests,
}

impl Turn {
    fn gaps(&self) -> impl Iterator<Item = (Duration, u32)> {
        self.chunks.array_windows().map(|[before, chunk]| (chunk.at.saturating_sub(before.at), chunk.tokens))
    }

    /// In the order of [`Latency::ALL`], with the mean gap.
    fn latencies(&self) -> [Option<Duration>; 5] {
        let (time, tokens) =
            self.gaps().fold((Duration::ZERO, 0u32), |sum, gap| (sum.0 + gap.0, sum.1.saturating_add(gap.1)));
        let tail = self.chunks.last().map(|last| self.whole.saturating_sub(last.at));
        let stall = self.gaps().map(|(gap, _)| gap).chain(tail).max();
        [
            self.chunks.first().map(|chunk| chunk.at),
            self.first_answer,
            time.checked_div(tokens),
            stall,
            Some(self.whole),
        ]
    }
}

impl Group {
    fn new(digits: u8) -> Self {
        Self {
            turns: Turns::default(),
            latencies: std::array::from_fn(|_| Samples::with_digits(digits)),
            tokens: 0,
        }
    }

    fn add(&mut self, turn: &Turn, latencies: &[Option<Duration>; 5], is_good: bool) {
        let counted: &[_] = match turn.end {
            End::Missed(..) => return self.turns.failed += 1,
            End::Cancelled => {
                self.turns.cancelled += 1;
                &[Latency::FirstToken, Latency::FirstAnswer]
            }
            End::Completed => {
                (self.turns.completed, self.turns.good) =
                    (self.turns.completed + 1, self.turns.good + u64::from(is_good));
                turn.gaps().for_each(|(gap, tokens)| {
                    self.latencies[Latency::Gap as usize].add(gap / tokens, tokens.into())
                });
                &[Latency::FirstToken, Latency::FirstAnswer, Latency::Stall, Latency::Turn]
            }
        };
        for &kind in counted {
            latencies[kind as usize].into_iter().for_each(|time| self.latencies[kind as usize].add(time, 1));
        }
    }

    fn merged(mut self, other: &Self) -> Self {
        let (own, theirs) = (&mut self.turns, other.turns);
        (own.completed, own.failed) = (own.completed + theirs.completed, own.failed + theirs.failed);
        (own.cancelled, own.good) = (own.cancelled + theirs.cancelled, own.good + theirs.good);
        self.latencies.iter_mut().zip(&other.latencies).for_each(|(own, theirs)| own.merge(theirs));
        Self { tokens: self.tokens + other.tokens, ..self }
    }

    fn latencies(&self) -> Latencies {
        let [ttft_ms, first_answer_ms, itl_ms, stall_ms, turn_ms] =
            self.latencies.each_ref().map(Samples::quantiles);
        Latencies { ttft_ms, first_answer_ms, itl_ms, stall_ms, turn_ms }
    }
}

impl Tally {
    pub fn new(began: Instant, scenario: &Scenario) -> Self {
        let (warm_up, limits) = (scenario.lead_in(), scenario.slo.clone());
        Self {
            running: 0,
            sessions_left: 0,
            flow: Flow::default(),
            window_end: scenario.duration.filter(|_| !warm_up.is_zero()).map(|duration| warm_up + duration),
            turns: Turns::default(),
            began,
            warm_up,
            ended: warm_up,
            limits,
            all: Group::new(3),
            slices: Vec::new(),
            slice: FIRST_SLICE,
            depths: Vec::new(),
            misses: BTreeMap::new(),
            usage: Usage::default(),
            token_counts: TokenCounts::default(),
            requests: Requests::default(),
        }
    }

    pub fn add<'a>(&mut self, step: usize, turn: &'a Turn) -> Record<'a> {
        let (due, latencies) = (turn.due - self.began, turn.latencies());
        let [ttft_ms, first_answer_ms, mean_itl_ms, stall_ms, turn_ms] =
            latencies.map(|time| time.map(milliseconds));
        let streamed: u64 = turn.chunks.iter().map(|chunk| u64::from(chunk.tokens)).sum();
        // No provider's word may overflow a sum.
        let output_tokens = turn.usage.output_tokens.unwrap_or(streamed).min(u32::MAX.into());
        let (status, cause, error) = match &turn.end {
            End::Completed => ("completed", None, None),
            End::Cancelled => ("cancelled", None, None),
            End::Missed(cause, message) => ("failed", Some(*cause), Some(&**message)),
        };
        self.running -= 1;
        let record = Record {
            step,
            conversation: turn.conversation,
            turn: turn.number,
            due_s: milliseconds(due) / 1000.0,
            warm_up: due < self.warm_up,
            status,
            cause,
            error,
            ttft_ms,
            first_answer_ms,
            mean_itl_ms,
            stall_ms,
            turn_ms,
            waited_ms: milliseconds(turn.waited),
            chunks: turn.chunks.len(),
            input_tokens: turn.usage.input_tokens,
            output_tokens,
            estimated: turn.usage.output_tokens.is_none(),
        };

        let is_within = |limit: &Limit| {
            limit
                .latency()
                .and_then(|kind| latencies[kind as usize])
                .is_none_or(|time| limit.admits(milliseconds(time)))
        };
        let is_good = self.limits.iter().all(is_within);
        self.slice_at(due).add(turn, &latencies, is_good);
        let window = self.warm_up..self.window_end.unwrap_or(Duration::MAX);
        for chunk in turn.chunks.iter().filter(|_| cause.is_none()) {
            let at = due + chunk.at + turn.waited;
            self.slice_at(at).tokens += u64::from(chunk.tokens);
            if window.contains(&at) {
                self.flow.tokens += f64::from(chunk.tokens) * output_tokens as f64 / streamed as f64;
            }
        }
        if matches!(turn.end, End::Completed) && window.contains(&self.began.elapsed()) {
            (self.flow.completed, self.flow.good) =
                (self.flow.completed + 1, self.flow.good + u64::from(is_good));
        }
        if !record.warm_up {
            self.count(turn, &record, &latencies, is_good);
        }
        record
    }

    fn count(&mut self, turn: &Turn, record: &Record, latencies: &[Option<Duration>; 5], is_good: bool) {
        let depth = (turn.number as usize).min(MAX_DEPTHS);
        self.depths.resize_with(self.depths.len().max(depth), || Group::new(2));
        [&mut self.all, &mut self.depths[depth - 1]]
            .into_iter()
            .for_each(|group| group.add(turn, latencies, is_good));
        (self.turns, self.ended) = (self.all.turns, self.began.elapsed());
        self.requests.asked += u64::from(turn.asked);
        self.requests.allowed_or_answered += u64::from(turn.allowed);
        if let End::Missed(cause, message) = &turn.end {
            let name = serde_json::json!(cause).as_str().unwrap_or_default().to_owned();
            self.misses.entry(name).or_insert_with(|| Misses { count: 0, example: message.clone() }).count +=
                1;
            return;
        }
        (self.all.tokens, self.usage) = (self.all.tokens + record.output_tokens, self.usage.plus(turn.usage));
        *if record.estimated {
            &mut self.token_counts.estimated
        } else {
            &mut self.token_counts.from_provider
        } += 1;
    }

    fn slice_at(&mut self, time: Duration) -> &mut Group {
        while time >= self.slice * MAX_SLICES as u32 {
            self.slices =
                self.slices.chunks(2).map(|pair| pair.iter().fold(Group::new(2), Group::merged)).collect();
            self.slice *= 2;
        }
        let index = (time.as_secs() / self.slice.as_secs()) as usize;
        self.slices.resize_with(self.slices.len().max(index + 1), || Group::new(2));
        &mut self.slices[index]
    }

    /// How many there are for `limit`, and how many of those are over it.
    pub fn samples(&self, limit: &Limit) -> (u64, u64) {
        let samples = limit.latency().map(|kind| &self.all.latencies[kind as usize]);
        samples
            .map_or((self.turns.completed, 0), |samples| (samples.count(), samples.count_over(limit.bound)))
    }

    pub fn progress(&self, load: Load) -> Progress {
        let first_token_ms =
            self.all.latencies[Latency::FirstToken as usize].milliseconds(Statistic::Percentile(50.0));
        Progress {
            load,
            elapsed: self.began.elapsed(),
            running: self.running,
            turns: self.turns,
            first_token_ms,
        }
    }

    pub fn figures(self, load: Load, generator: GeneratorLoad, was_interrupted: bool) -> Figures {
        let seconds = (self.ended - self.warm_up).as_secs_f64();
        let rate = |count: u64, seconds: f64| {
            if seconds > 0.0 { (count as f64 / seconds * 1000.0).round() / 1000.0 } else { 0.0 }
        };
        let cut_at = if was_interrupted { self.began.elapsed() } else { Duration::MAX };
        let window =
            self.window_end.map_or(seconds, |end| end.min(cut_at).saturating_sub(self.warm_up).as_secs_f64());
        let (output_tokens_per_s, goodput) =
            (rate(self.flow.tokens.round() as u64, window), rate(self.flow.good, window));
        let measure = |limit: &Limit| {
            let value = match limit.figure {
                Figure::Latency(kind, statistic) => self.all.latencies[kind as usize].milliseconds(statistic),
                Figure::TokenRate => Some(output_tokens_per_s),
                Figure::Goodput => Some(goodput),
            };
            let (samples, over) = self.samples(limit);
            Measured { limit: limit.to_string(), value, samples, over }
        };
        let slice = |(index, group): (usize, &Group)| {
            let from = self.slice * index as u32;
            let seconds =
                self.ended.saturating_sub(from).clamp(Duration::from_millis(1), self.slice).as_secs_f64();
            let (turns, latencies) = (group.turns, group.latencies());
            Slice {
                from_s: from.as_secs_f64(),
                seconds,
                turns,
                output_tokens_per_s: rate(group.tokens, seconds),
                latencies,
            }
        };
        let depth =
            |(group, turn): (&Group, usize)| Depth { turn, turns: group.turns, latencies: group.latencies() };
        let Latencies { ttft_ms, first_answer_ms, itl_ms, stall_ms, turn_ms } = self.all.latencies();
        Figures {
            load,
            seconds,
            turns: self.turns,
            ttft_ms,
            first_answer_ms,
            itl_ms,
            stall_ms,
            turn_ms,
            input_tokens: self.usage.input_tokens.unwrap_or(0),
            cached_tokens: self.usage.cached_tokens.unwrap_or(0),
            output_tokens: self.all.tokens,
            output_tokens_per_s,
            turns_per_s: rate(self.flow.completed, window),
            goodput,
            token_counts: self.token_counts,
            requests: self.requests,
            sessions_left: self.sessions_left,
            generator,
            slo: self.limits.iter().map(measure).collect(),
            over_time: self.slices.iter().enumerate().map(slice).collect(),
            by_turn: self.depths.iter().zip(1..).map(depth).collect(),
            misses: self.misses,
        }
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
