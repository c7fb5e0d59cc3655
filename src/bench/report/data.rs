//! The report as plain data. `--json` writes these types and `--baseline` reads them, so their JSON names must
//! not change. That is why some fields have another name in JSON.
//!
//! A *run* is one whole load test. A *load step* is one stage of a load test, at one number of users or one rate.
//! The run's *verdict* is its outcome, with the reasons: a pass, a miss (a failure), or "no verdict" if the
//! measurements are too few or cannot be trusted. Each load step has a verdict of its own. A *search* (`--search`)
//! tries load steps to find the *capacity*: the most users that stay within the limits of `--slo`. The *baseline*
//! is the report of an earlier run.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::bench::metrics::{Load, LoadStepMetrics};
use crate::bench::verdict::BenchVerdict;

/// The result of a whole run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// The version of greenroom that made the report.
    pub version: String,
    pub finished_at: jiff::Timestamp,
    /// The name of the provider or server that was tested.
    pub target: String,
    pub model: String,
    /// A description of what the users sent, and how they behaved.
    pub workload: String,
    /// The seed of the run's random choices. `--seed` repeats them.
    pub seed: u32,
    pub verdict: BenchVerdict,
    /// Set if the run was a search that reached its end.
    pub capacity: Option<Capacity>,
    /// The comparison with the baseline, if there is one.
    pub changes: Vec<BaselineChange>,
    /// The metrics of the load step that confirmed the capacity, or else of the last load step.
    #[serde(flatten)]
    pub metrics: LoadStepMetrics,
    pub steps: Vec<LoadStepReport>,
}

/// The metrics of one load step, with the verdict on them.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoadStepReport {
    pub verdict: BenchVerdict,
    #[serde(flatten)]
    pub metrics: LoadStepMetrics,
}

/// The result of a search.
#[derive(Debug, Serialize, Deserialize)]
pub struct Capacity {
    /// The most users that passed twice, or 0 if the lowest load missed.
    pub users: u32,
    /// The fewest users that missed, if any load step missed.
    #[serde(rename = "broke_at")]
    pub lowest_miss: Option<u32>,
    /// Why the load step at `lowest_miss` missed.
    #[serde(rename = "broken")]
    pub miss_reasons: Vec<String>,
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let capacity = Load::Users(self.users);
        let reasons = self.miss_reasons.join("; ");
        match self.lowest_miss.map(Load::Users) {
            Some(miss) if self.users == 0 => write!(f, "even at {miss}, {reasons}"),
            Some(miss) => {
                write!(f, "the capacity is {capacity}, confirmed by a repeat. At {miss}, {reasons}")
            }
            None => write!(f, "the capacity is at least {capacity}, where the search ends"),
        }
    }
}

/// One metric, in the baseline and in this run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselineChange {
    #[serde(rename = "figure")]
    pub metric: String,
    pub before: f64,
    pub now: f64,
    /// Whether the metric has got worse by more than `--tolerance`.
    pub regressed: bool,
}
