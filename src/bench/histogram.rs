//! Latency histograms, and the percentiles that the report shows of them.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::slo::Statistic;

/// The summary of a histogram, in milliseconds. The times are null if there is no sample.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Quantiles {
    pub p50: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    pub mean: Option<f64>,
    pub samples: u64,
}

/// How exact a histogram is. A fine histogram takes about ten times the memory of a coarse one.
#[derive(Clone, Copy)]
pub enum Precision {
    /// To 0.1%.
    Fine,
    /// To 1%.
    Coarse,
}

/// A histogram of times, kept in microseconds. Its size depends on the range of the times, not on their number.
#[derive(Clone)]
pub struct LatencyHistogram(Histogram<u64>);

impl LatencyHistogram {
    pub fn new(precision: Precision) -> Self {
        let significant_digits = match precision {
            Precision::Fine => 3,
            Precision::Coarse => 2,
        };
        Self(Histogram::new(significant_digits).expect("up to five digits are allowed"))
    }

    /// Adds `count` samples of the same `time`.
    pub fn add(&mut self, time: Duration, count: u64) {
        // The histogram grows to fit any value, so this cannot fail.
        let _ = self.0.record_n(time.as_micros() as u64, count);
    }

    /// Adds all the samples of `other`.
    pub fn merge(&mut self, other: &Self) {
        let _ = self.0.add(&other.0);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// Counts the samples that are in a higher bucket than the bucket that holds `milliseconds`.
    pub fn count_over(&self, milliseconds: f64) -> u64 {
        let next_bucket = self.0.next_non_equivalent((milliseconds * 1000.0) as u64);
        self.0.count_between(next_bucket, u64::MAX)
    }

    /// The value of `statistic`, or `None` if there is no sample.
    pub fn milliseconds(&self, statistic: Statistic) -> Option<f64> {
        if self.0.is_empty() {
            return None;
        }
        // The library gives the top of a bucket, which would overstate every time.
        let middle_of_bucket = |top| self.0.median_equivalent(top) as f64;
        let micros = match statistic {
            Statistic::Percentile(percent) => middle_of_bucket(self.0.value_at_percentile(percent)),
            Statistic::Mean => self.0.mean(),
            Statistic::Max => middle_of_bucket(self.0.max()),
        };
        Some(micros.round() / 1000.0)
    }

    pub fn quantiles(&self) -> Quantiles {
        Quantiles {
            p50: self.milliseconds(Statistic::Percentile(50.0)),
            p90: self.milliseconds(Statistic::Percentile(90.0)),
            p99: self.milliseconds(Statistic::Percentile(99.0)),
            max: self.milliseconds(Statistic::Max),
            mean: self.milliseconds(Statistic::Mean),
            samples: self.count(),
        }
    }
}
