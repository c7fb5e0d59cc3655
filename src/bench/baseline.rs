//! Compares a run with an earlier one.

use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::figures::{Figures, Quantiles};
use super::report::Report;
use super::slo::{Latency, Statistic};
use super::verdict::Outcome;

/// Timers tick by the millisecond, so a smaller change in latency is noise.
const LEAST_MS: f64 = 2.0;

pub struct Baseline(Report);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub figure: String,
    pub before: f64,
    pub now: f64,
    pub regressed: bool,
}

impl Baseline {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let report: Report = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .with_context(|| format!("{} is not a report from --json", path.display()))?;
        anyhow::ensure!(
            report.verdict.outcome != Outcome::Invalid,
            "{} is of a run that got no verdict. Measure the baseline again",
            path.display()
        );
        Ok(Self(report))
    }

    /// A figure that is worse by more than the share `tolerance` is a miss.
    pub fn compare(&self, report: &mut Report, tolerance: f64) {
        let earlier = &self.0;
        if report.verdict.outcome == Outcome::Invalid {
            return;
        }
        if earlier.workload != report.workload {
            return report
                .verdict
                .note(Outcome::Invalid, format!("the baseline has another workload: {}", earlier.workload));
        }
        let fell = |figure, before: f64, now| Change {
            figure,
            before,
            now,
            regressed: now < before * (1.0 - tolerance),
        };
        if let (Some(before), Some(now)) = (&earlier.capacity, &report.capacity) {
            report.changes.push(fell("users within the SLO".into(), before.users.into(), now.users.into()));
        } else {
            for now in report.steps.iter().map(|step| &step.figures) {
                let Some(before) =
                    earlier.steps.iter().map(|step| &step.figures).rfind(|old| old.load == now.load)
                else {
                    return report
                        .verdict
                        .note(Outcome::Invalid, format!("the baseline has no step at {}", now.load));
                };
                report.changes.extend(latencies(before, now, tolerance));
                if before.turns.completed.min(now.turns.completed) >= Statistic::Mean.samples_needed() {
                    report.changes.push(fell(
                        format!("output_tokens_per_s at {}", now.load),
                        before.output_tokens_per_s,
                        now.output_tokens_per_s,
                    ));
                }
            }
        }
        if report.changes.is_empty() && report.verdict.outcome == Outcome::Pass {
            report
                .verdict
                .note(Outcome::Invalid, "there are too few samples to compare with the baseline".into());
        }
        for Change { figure, before, now, .. } in report.changes.iter().filter(|change| change.regressed) {
            report.verdict.note(Outcome::Miss, format!("{figure} went from {before:.1} to {now:.1}"));
        }
    }
}

fn latencies(before: &Figures, now: &Figures, tolerance: f64) -> Vec<Change> {
    let mut changes = Vec::new();
    let percentiles = |own: &Quantiles| [own.p50, own.p90, own.p99];
    for kind in [Latency::FirstToken, Latency::Gap, Latency::Turn] {
        let (old, new) = (before.latency(kind), now.latency(kind));
        for (percent, pair) in
            [50.0, 90.0, 99.0].into_iter().zip(percentiles(old).into_iter().zip(percentiles(new)))
        {
            if let ((Some(was), Some(is)), true) =
                (pair, old.samples.min(new.samples) >= Statistic::Percentile(percent).samples_needed())
            {
                let regressed = is > was + (was * tolerance).max(LEAST_MS);
                changes.push(Change {
                    figure: format!("{}_p{percent} at {}", kind.key(), now.load),
                    before: was,
                    now: is,
                    regressed,
                });
            }
        }
    }
    changes
}
