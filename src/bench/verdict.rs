//! Judges a load step's metrics against the SLO. A load step passes, misses (fails), or gets no verdict.
//!
//! A *verdict* here is the judgement on a load step or on the whole run, and has nothing to do with cards. A *load
//! step* is one stage of a load test, at one number of users or one rate. A *sweep* runs a load step at each given
//! load, and a *search* tries loads to find the most users that pass. The SLO (service-level objective) is the set
//! of limits that `--slo` gives. A *sample* is one measured value. The *generator* is the load tester's own thread,
//! and its *lag* is how late its timers fire.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::aggregator::SampleCounts;
use super::histogram::Quantiles;
use super::metrics::{LoadStepMetrics, SloMeasurement};
use super::scenario::Scenario;
use super::slo::{Latency, SloLimit, SloMetric, Statistic, TAIL_SAMPLES};

/// Fragments of the system's error messages for a process that has run out of sockets or of local ports.
const OUT_OF_SOCKETS_MESSAGES: [&str; 2] = ["Too many open files", "assign requested address"];
/// The generator's lag counts as large if it is over a limit's bound divided by this.
const LARGE_LAG_DIVISOR: f64 = 10.0;

/// The result of a load step or a run. The variants are ordered from best to worst.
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

/// Why a load step is run. That decides how long the load step goes on, and how many samples a pass takes.
#[derive(Clone, Copy, PartialEq)]
pub enum LoadStepPurpose {
    /// A load step of a sweep. It runs for as long as the scenario says.
    Measure,
    /// A search's first load step at a load. It may pass on few samples, if none of them is over its limit.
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

    /// Judges a load step that ran to its end.
    pub fn of_load_step(metrics: &LoadStepMetrics, scenario: &Scenario, purpose: LoadStepPurpose) -> Self {
        if let Some(reason) = reason_to_distrust(metrics) {
            return Self::invalid(reason);
        }
        let mut missed = Vec::new();
        let mut undecided = Vec::new();

        let failed = metrics.turns.failed;
        let all = metrics.turns.all();
        // `allow_failed` is the fraction of turns that may fail. `misses` has the failed turns, by cause.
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

        // One sure miss fails the load step, even if other limits are undecided.
        if !missed.is_empty() {
            Self { outcome: BenchOutcome::Miss, reasons: missed }
        } else if !undecided.is_empty() {
            Self { outcome: BenchOutcome::Invalid, reasons: undecided }
        } else {
            Self::default()
        }
    }
}

/// Returns why a load step's metrics say nothing about the target, if that is so.
fn reason_to_distrust(metrics: &LoadStepMetrics) -> Option<String> {
    let is_out_of_sockets =
        |error: &str| OUT_OF_SOCKETS_MESSAGES.iter().any(|message| error.contains(message));
    if metrics.misses.values().any(|misses| is_out_of_sockets(&misses.example)) {
        return Some("the generator ran out of sockets. Raise `ulimit -n`, or use less load".into());
    }
    // `distortion` gives a reason if the generator lagged too much, or used all of its core.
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
    purpose: LoadStepPurpose,
) -> LimitResult {
    let value = measurement.value.unwrap_or_default();
    // `over` is how many of the samples are over the limit's bound, which is the number in the limit.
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
    if lag > limit.bound / LARGE_LAG_DIVISOR && limit.is_met_by(value - lag) {
        return LimitResult::Undecided(format!(
            "{limit} was {value:.1} ms, which the generator's own lag of {lag:.1} ms may explain"
        ));
    }
    let unit = if limit.latency().is_some() { " ms" } else { "" };
    LimitResult::Missed(format!("{limit} was {value:.1}{unit}"))
}

/// Judges a limit that has fewer samples than it needs. Returns `Invalid` if those samples do not decide it, and
/// `None` if it has enough.
pub fn early_outcome(
    limit: &SloLimit,
    samples: SampleCounts,
    purpose: LoadStepPurpose,
) -> Option<BenchOutcome> {
    if samples.total >= limit.samples_needed() {
        return None;
    }
    let is_percentile = matches!(limit.metric, SloMetric::Latency(_, Statistic::Percentile(_)));
    let outcome = match purpose {
        // A full set of samples may have `TAIL_SAMPLES` beyond the percentile. With more than that over the bound,
        // the percentile would be over the limit even if all the remaining samples were under it.
        LoadStepPurpose::Probe | LoadStepPurpose::Confirm if is_percentile && samples.over > TAIL_SAMPLES => {
            BenchOutcome::Miss
        }
        LoadStepPurpose::Probe if samples.total > 0 && samples.over == 0 => BenchOutcome::Pass,
        _ => BenchOutcome::Invalid,
    };
    Some(outcome)
}

/// How much of the value that `limit` is set on could be the generator's own lag.
fn relevant_lag_ms(limit: &SloLimit, lag: &Quantiles) -> f64 {
    let lag = match limit.metric {
        // A single pause of the generator shows in any maximum, and in the stall (the longest gap) of every turn
        // then in flight.
        SloMetric::Latency(Latency::Stall, _) | SloMetric::Latency(_, Statistic::Max) => lag.max,
        SloMetric::Latency(_, Statistic::Percentile(99.0..)) => lag.p99,
        SloMetric::Latency(..) => lag.p90,
        // These limits are on throughput: output tokens a second, and turns a second that met the latency limits.
        SloMetric::TokenRate | SloMetric::Goodput => None,
    };
    lag.unwrap_or(0.0)
}
