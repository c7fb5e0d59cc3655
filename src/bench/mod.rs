//! The load tester. It drives a provider through the protocol code that serves users.
//!
//! A turn is one request, timed from when it was due. Whatever does not end well is a miss, and a
//! run that the generator itself distorted gets no verdict.

mod baseline;
mod dataset;
mod figures;
mod generator_load;
mod load;
mod plan;
mod report;
mod scenario;
mod script;
mod slo;
mod spread;
mod stopwatch;
mod tally;
mod user;
mod verdict;
mod workload;

use std::sync::Arc;

pub use baseline::Baseline;
pub use plan::Bench;
pub use scenario::{Scenario, share};
pub use script::Script;
pub use tally::Progress;
pub use verdict::Outcome;

use crate::protocols::{Backend, http};

/// What is under load.
pub struct Target {
    /// For the report. It holds no secret.
    pub name: String,
    pub backend: Arc<dyn Backend>,
    pub http: http::Client,
    pub model: Arc<str>,
}

#[cfg(test)]
mod tests;
