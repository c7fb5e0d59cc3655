//! The load tester behind `greenroom bench`. It drives a provider through the protocol code that serves users.
//!
//! A **run** has one or more **steps**, each at one load. A **turn** is one request, timed from when it was due
//! to be sent. A turn that does not end well is a **miss**. A step that the load generator itself distorted gets
//! no verdict.
//!
//! | Files | Job |
//! | --- | --- |
//! | `scenario`, `slo`, `script`, `distribution`, `parse` | Read what the person asked for |
//! | `workload`, `dataset` | Make the simulated users' messages |
//! | `setup`, `plan`, `step`, `schedule`, `user` | Run the steps, and start each conversation and turn on time |
//! | `turn_timer`, `turn_result`, `aggregator`, `turn_group`, `histogram`, `generator_load`, `metrics` | Measure |
//! | `verdict`, `baseline`, `report` | Judge the measurements, and show them |

mod aggregator;
mod baseline;
mod dataset;
mod distribution;
mod generator_load;
mod histogram;
mod metrics;
mod parse;
mod plan;
mod report;
mod scenario;
mod schedule;
mod script;
mod setup;
mod slo;
mod step;
mod turn_group;
mod turn_result;
mod turn_timer;
mod user;
mod verdict;
mod workload;

pub use baseline::Baseline;
pub use metrics::Progress;
pub use parse::share;
pub use scenario::Scenario;
pub use script::Script;
pub use setup::{Bench, Target};
pub use turn_result::TurnRecord;
pub use verdict::BenchOutcome;

#[cfg(test)]
mod tests;
