//! Whether a step passed, missed, or cannot be judged.

use serde::{Deserialize, Serialize};

use super::figures::{Figures, Quantiles};
use super::load::Purpose;
use super::scenario::Scenario;
use super::slo::{Figure, Latency, Limit, Statistic, TAIL};

/// What the system says when this process, not the provider, has run out of sockets.
const OWN_FAULTS: [&str; 2] = ["Too many open files", "assign requested address"];

/// The worse comes later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Pass,
    Miss,
    Invalid,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub reasons: Vec<String>,
}

impl Verdict {
    pub fn note(&mut self, outcome: Outcome, reason: String) {
        self.outcome = self.outcome.max(outcome);
        self.reasons.push(reason);
    }

    pub fn of(figures: &Figures, scenario: &Scenario, purpose: Purpose, interrupted: bool) -> Self {
        let own_fault = figures
            .misses
            .values()
            .find(|misses| OWN_FAULTS.iter().any(|words| misses.example.contains(words)));
        let distortion = [
            interrupted.then(|| "the run was interrupted".into()),
            own_fault.map(|_| "the generator ran out of sockets. Raise `ulimit -n`, or use less load".into()),
            figures.generator.distortion(),
            (figures.turns.all() == 0)
                .then(|| "no turn started after the warm-up. Make --duration longer".into()),
        ];
        if let Some(reason) = distortion.into_iter().flatten().next() {
            return Self { outcome: Outcome::Invalid, reasons: vec![reason] };
        }

        let (mut missed, mut unsure) = (Vec::new(), Vec::new());
        let (failed, all) = (figures.turns.failed, figures.turns.all());
        if failed as f64 / all as f64 > scenario.allow_failed.unwrap_or(0.0) {
            let causes: Vec<_> =
                figures.misses.iter().map(|(cause, misses)| format!("{} {cause}", misses.count)).collect();
            missed.push(format!("{failed} of {all} turns failed: {}", causes.join(", ")));
        }
        for (limit, measured) in scenario.slo.iter().zip(&figures.slo) {
            let (lag, unit) = (
                lag_for(limit, &figures.generator.lag_ms),
                if limit.latency().is_some() { " ms" } else { "" },
            );
            let (value, samples) = (measured.value.unwrap_or_default(), measured.samples);
            match early_outcome(limit, (samples, measured.over), purpose) {
                Some(Outcome::Invalid) => unsure.push(format!(
                    "{limit} needs {} samples, and has {samples}. Run more turns",
                    limit.samples_needed()
                )),
                Some(Outcome::Pass) => {}
                None if limit.admits(value) => {}
                _ if lag > limit.bound / 10.0 && limit.admits(value - lag) => unsure.push(format!(
                    "{limit} was {value:.1} ms, which the generator's own lag of {lag:.1} ms may explain"
                )),
                _ => missed.push(format!("{limit} was {value:.1}{unit}")),
            }
        }
        // One sure miss settles it, whatever else is unknown.
        match (missed.is_empty(), unsure.is_empty()) {
            (false, _) => Self { outcome: Outcome::Miss, reasons: missed },
            (true, false) => Self { outcome: Outcome::Invalid, reasons: unsure },
            (true, true) => Self::default(),
        }
    }
}

/// What can be said of `limit` while it has too few samples. `None` once it has enough.
pub fn early_outcome(limit: &Limit, (samples, over): (u64, u64), purpose: Purpose) -> Option<Outcome> {
    let is_percentile = matches!(limit.figure, Figure::Latency(_, Statistic::Percentile(_)));
    (samples < limit.samples_needed()).then_some(match purpose {
        // However well the rest went, the percentile would be over.
        Purpose::Scout | Purpose::Confirm if is_percentile && over > TAIL => Outcome::Miss,
        Purpose::Scout if samples > 0 && over == 0 => Outcome::Pass,
        _ => Outcome::Invalid,
    })
}

/// One pause of the generator shows in a worst case, and in the worst stall of every turn then running.
fn lag_for(limit: &Limit, lag: &Quantiles) -> f64 {
    let lag = match limit.figure {
        Figure::Latency(Latency::Stall, _) | Figure::Latency(_, Statistic::Max) => lag.max,
        Figure::Latency(_, Statistic::Percentile(99.0..)) => lag.p99,
        Figure::Latency(..) => lag.p90,
        Figure::TokenRate | Figure::Goodput => None,
    };
    lag.unwrap_or(0.0)
}
