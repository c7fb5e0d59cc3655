//! Compares a run with the report of an earlier run, so that a regression can fail a CI job.
//!
//! The earlier run is the *baseline*. A *load step* is one stage of a load test, at one number of users or one
//! rate. The run's *verdict* is its outcome, with the reasons: a pass, a miss (a failure), or "no verdict" if the
//! measurements are too few or cannot be trusted. "No verdict" is [`BenchOutcome::Invalid`].
//!
//! A report's `workload` describes what the simulated users sent, and its `changes` are the rows of the comparison:
//! one metric each, before and now.

use std::path::Path;

use anyhow::{Context, ensure};

use super::metrics::LoadStepMetrics;
use super::report::{BaselineChange, Report};
use super::slo::{Latency, Statistic};
use super::verdict::BenchOutcome;

/// Timers tick once a millisecond, so a smaller change in latency than this is noise.
const MIN_LATENCY_CHANGE_MS: f64 = 2.0;

/// The report of an earlier run that got a verdict.
pub struct Baseline(Report);

impl Baseline {
    /// Reads a file that `--json` wrote.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        // Some editors put a byte order mark at the start of a file.
        let report: Report = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} is not a report from --json", path.display()))?;
        ensure!(
            report.verdict.outcome != BenchOutcome::Invalid,
            "{} is of a run that got no verdict. Measure the baseline again",
            path.display()
        );
        Ok(Self(report))
    }

    /// Adds the comparison to `report`, and updates the run's verdict. A metric that has got worse by more than the
    /// fraction `tolerance` makes the run a miss. A run that cannot be compared gets no verdict.
    pub fn compare(&self, report: &mut Report, tolerance: f64) {
        let baseline = &self.0;
        let verdict = &mut report.verdict;
        if verdict.outcome == BenchOutcome::Invalid {
            return;
        }
        if baseline.workload != report.workload {
            let reason = format!("the baseline has another workload: {}", baseline.workload);
            verdict.add_reason(BenchOutcome::Invalid, reason);
            return;
        }

        // Two runs with `--search` are compared only by their capacity: the most users that met the `--slo`
        // limits.
        if let (Some(before), Some(now)) = (&baseline.capacity, &report.capacity) {
            let metric = "users within the SLO".into();
            report.changes.push(higher_is_better(metric, before.users.into(), now.users.into(), tolerance));
        } else {
            for step in &report.steps {
                let load = step.metrics.load;
                let Some(before) = baseline.steps.iter().rfind(|before| before.metrics.load == load) else {
                    verdict.add_reason(BenchOutcome::Invalid, format!("the baseline has no step at {load}"));
                    return;
                };
                report.changes.extend(compare_load_steps(&before.metrics, &step.metrics, tolerance));
            }
        }

        if report.changes.is_empty() && verdict.outcome == BenchOutcome::Pass {
            let reason = "there are too few samples to compare with the baseline".into();
            verdict.add_reason(BenchOutcome::Invalid, reason);
        }
        for BaselineChange { metric, before, now, regressed } in &report.changes {
            if *regressed {
                verdict.add_reason(BenchOutcome::Miss, format!("{metric} went from {before:.1} to {now:.1}"));
            }
        }
    }
}

/// Compares two load steps at the same load, in each metric for which both have enough samples.
fn compare_load_steps(
    before: &LoadStepMetrics,
    now: &LoadStepMetrics,
    tolerance: f64,
) -> Vec<BaselineChange> {
    let load = now.load;
    let mut changes = Vec::new();
    // The time to first token, the gap between tokens, and the time of a whole turn.
    for latency in [Latency::FirstToken, Latency::InterToken, Latency::Turn] {
        let old = before.latency(latency);
        let new = now.latency(latency);
        let samples = old.samples.min(new.samples);
        let percentiles = [(50.0, old.p50, new.p50), (90.0, old.p90, new.p90), (99.0, old.p99, new.p99)];
        for (percent, old_ms, new_ms) in percentiles {
            let (Some(old_ms), Some(new_ms)) = (old_ms, new_ms) else { continue };
            if samples < Statistic::Percentile(percent).samples_needed() {
                continue;
            }
            let allowed_rise = (old_ms * tolerance).max(MIN_LATENCY_CHANGE_MS);
            changes.push(BaselineChange {
                metric: format!("{}_p{percent} at {load}", latency.key()),
                before: old_ms,
                now: new_ms,
                regressed: new_ms > old_ms + allowed_rise,
            });
        }
    }
    if before.turns.completed.min(now.turns.completed) >= Statistic::Mean.samples_needed() {
        let metric = format!("output_tokens_per_s at {load}");
        changes.push(higher_is_better(
            metric,
            before.output_tokens_per_s,
            now.output_tokens_per_s,
            tolerance,
        ));
    }
    changes
}

/// Compares a metric that regresses by falling.
fn higher_is_better(metric: String, before: f64, now: f64, tolerance: f64) -> BaselineChange {
    BaselineChange { metric, before, now, regressed: now < before * (1.0 - tolerance) }
}
