//! Judges a step's metrics against the SLO. A step passes, misses, or gets no verdict.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::aggregator::SampleCounts;
use super::histogram::Quantiles;
use super::metrics::{SloMeasurement, StepMetrics};
use super::scenario::Scenario;
use super::slo::{Latency, SloLimit, SloMetric, Statistic, TAIL_SAMPLES};

/// Parts of the system's error messages for a process that has run out of sockets or of local ports.
const OUT_OF_SOCKETS_MESSAGES: [&str; 2] = ["Too many open files", "assign requested address"];

/// The result of a step or a run. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BenchOutcome {
    #[default]
    Pass,
    Miss,
    /// No verdict: there are too few samples, or the measurements cannot be trusted.
    Invalid,
}

impl fmt::Display for BenchOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Miss => "miss",
            Self::Invalid => "no verdict",
        })
    }
}

/// Why a step is run. That decides how long the step goes on, and how many samples a pass takes.
#[derive(Clone, Copy, PartialEq)]
pub enum StepPurpose {
    /// A step of a sweep. It runs for as long as the scenario says.
    Measure,
    /// A search's first step at a load. It may pass on few samples, if none of them is over its limit.
    Probe,
    /// A search's repeat of a load that has passed. It passes only on a full set of samples.
    Confirm,
}

/// An outcome, with the sentences that explain it. The default is a pass.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BenchVerdict {
    pub outcome: BenchOutcome,
    pub reasons: Vec<String>,
}

impl BenchVerdict {
    pub fn invalid(reason: String) -> Self {
        Self { outcome: BenchOutcome::Invalid, reasons: vec![reason] }
    }

    /// Adds `reason`, and takes on `outcome` if that is worse than the outcome so far.
    pub fn add_reason(&mut self, outcome: BenchOutcome, reason: String) {
        self.outcome = self.outcome.max(outcome);
        self.reasons.push(reason);
    }

    /// Judges a step that ran to its end.
    pub fn of_step(metrics: &StepMetrics, scenario: &Scenario, purpose: StepPurpose) -> Self {
        if let Some(reason) = reason_to_distrust(metrics) {
            return Self::invalid(reason);
        }
        let mut missed = Vec::new();
        let mut undecided = Vec::new();

        let failed = metrics.turns.failed;
        let all = metrics.turns.all();
        if failed as f64 / all as f64 > scenario.allow_failed.unwrap_or(0.0) {
            let causes: Vec<_> =
                metrics.misses.iter().map(|(cause, misses)| format!("{} {cause}", misses.count)).collect();
            missed.push(format!("{failed} of {all} turns failed: {}", causes.join(", ")));
        }
        for (limit, measurement) in scenario.slo.iter().zip(&metrics.slo) {
            match judge_limit(limit, measurement, &metrics.generator.lag_ms, purpose) {
                LimitResult::Met => {}
                LimitResult::Missed(reason) => missed.push(reason),
                LimitResult::Undecided(reason) => undecided.push(reason),
            }
        }

        // One sure miss fails the step, even if other limits are undecided.
        if !missed.is_empty() {
            Self { outcome: BenchOutcome::Miss, reasons: missed }
        } else if !undecided.is_empty() {
            Self { outcome: BenchOutcome::Invalid, reasons: undecided }
        } else {
            Self::default()
        }
    }
}

/// Returns why a step's metrics say nothing about the target, if that is so.
fn reason_to_distrust(metrics: &StepMetrics) -> Option<String> {
    let is_out_of_sockets =
        |error: &str| OUT_OF_SOCKETS_MESSAGES.iter().any(|message| error.contains(message));
    if metrics.misses.values().any(|misses| is_out_of_sockets(&misses.example)) {
        return Some("the generator ran out of sockets. Raise `ulimit -n`, or use less load".into());
    }
    if let Some(reason) = metrics.generator.distortion() {
        return Some(reason);
    }
    if metrics.turns.all() == 0 {
        return Some("no turn started after the warm-up. Make --duration longer".into());
    }
    None
}

/// How one limit of the SLO fared, with the reason if it was not met.
enum LimitResult {
    Met,
    Missed(String),
    Undecided(String),
}

fn judge_limit(
    limit: &SloLimit,
    measurement: &SloMeasurement,
    generator_lag: &Quantiles,
    purpose: StepPurpose,
) -> LimitResult {
    let value = measurement.value.unwrap_or_default();
    let counts = SampleCounts { total: measurement.samples, over: measurement.over };
    match early_outcome(limit, counts, purpose) {
        Some(BenchOutcome::Invalid) => {
            let needed = limit.samples_needed();
            let reason = format!("{limit} needs {needed} samples, and has {}. Run more turns", counts.total);
            return LimitResult::Undecided(reason);
        }
        Some(BenchOutcome::Pass) => return LimitResult::Met,
        None if limit.is_met_by(value) => return LimitResult::Met,
        Some(BenchOutcome::Miss) | None => {}
    }

    // Do not blame the target for a miss that a large lag of the generator could have caused.
    let lag = relevant_lag_ms(limit, generator_lag);
    if lag > limit.bound / 10.0 && limit.is_met_by(value - lag) {
        return LimitResult::Undecided(format!(
            "{limit} was {value:.1} ms, which the generator's own lag of {lag:.1} ms may explain"
        ));
    }
    let unit = if limit.latency().is_some() { " ms" } else { "" };
    LimitResult::Missed(format!("{limit} was {value:.1}{unit}"))
}

/// Judges a limit that has fewer samples than it needs. Returns `None` if it has enough.
pub fn early_outcome(limit: &SloLimit, samples: SampleCounts, purpose: StepPurpose) -> Option<BenchOutcome> {
    if samples.total >= limit.samples_needed() {
        return None;
    }
    let is_percentile = matches!(limit.metric, SloMetric::Latency(_, Statistic::Percentile(_)));
    let outcome = match purpose {
        // The percentile would be over the limit even if all the remaining samples were under it.
        StepPurpose::Probe | StepPurpose::Confirm if is_percentile && samples.over > TAIL_SAMPLES => {
            BenchOutcome::Miss
        }
        StepPurpose::Probe if samples.total > 0 && samples.over == 0 => BenchOutcome::Pass,
        _ => BenchOutcome::Invalid,
    };
    Some(outcome)
}

/// How much of the value that `limit` is set on could be the generator's own lag.
fn relevant_lag_ms(limit: &SloLimit, lag: &Quantiles) -> f64 {
    let lag = match limit.metric {
        // A single pause of the generator shows in any maximum, and in the stall of every turn then in flight.
        SloMetric::Latency(Latency::Stall, _) | SloMetric::Latency(_, Statistic::Max) => lag.max,
        SloMetric::Latency(_, Statistic::Percentile(99.0..)) => lag.p99,
        SloMetric::Latency(..) => lag.p90,
        SloMetric::TokenRate | SloMetric::Goodput => None,
    };
    lag.unwrap_or(0.0)
}
