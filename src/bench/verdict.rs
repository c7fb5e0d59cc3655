//! Whether a step passed, missed, or cannot be judged.

use serde::{Deserialize, Serialize};

use super::figures::Figures;
use super::scenario::Scenario;
use super::slo::Figure;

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

    pub fn of(figures: &Figures, scenario: &Scenario, interrupted: bool) -> Self {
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
            let (is_latency, lag) =
                (matches!(limit.figure, Figure::Latency(..)), figures.generator.lag_ms.p90.unwrap_or(0.0));
            match measured.value.filter(|_| measured.samples >= limit.samples_needed()) {
                None => unsure.push(format!(
                    "{limit} needs {} samples, and has {}. Run more turns",
                    limit.samples_needed(),
                    measured.samples
                )),
                Some(value) if limit.admits(value) => {}
                Some(value) if is_latency && limit.admits(value - lag) && lag > limit.bound / 10.0 => unsure
                    .push(format!(
                        "{limit} was {value:.1} ms, which the generator's own lag of {lag:.1} ms may explain"
                    )),
                Some(value) => {
                    missed.push(format!("{limit} was {value:.1}{}", if is_latency { " ms" } else { "" }))
                }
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
