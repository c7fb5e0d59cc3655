//! The load tester behind `greenroom bench`. It drives a provider through the protocol code that serves users.
//!
//! The load tester has terms of its own:
//!
//! - A **run** is one whole load test. It has one or more **load steps**, each at one number of users or one rate.
//! - A **turn** is one call, timed from when it was **due**, that is, scheduled to be sent.
//! - The **SLO** (service-level objective) is the set of limits that `--slo` gives.
//! - A **miss** is a turn that failed, or a load step or run that broke the SLO or had too many such turns.
//! - The **run's verdict** is a pass or a miss, and each load step has a verdict too. There is no verdict if the
//!   samples are too few, or if the **generator**, which is the load tester's own thread, was overloaded.
//!
//! | Files | Job |
//! | --- | --- |
//! | `scenario`, `slo`, `script`, `distribution`, `parse` | Read what the person asked for |
//! | `workload`, `dataset` | Make the simulated users' messages |
//! | `setup`, `plan`, `load_step`, `schedule`, `user` | Run the load steps, and start each turn on time |
//! | `turn_timer`, `turn_result`, `aggregator`, `turn_group`, `histogram`, `generator_load`, `metrics` | Measure |
//! | `verdict`, `baseline`, `report` | Judge the measurements, and show them |

mod aggregator;
mod baseline;
mod dataset;
mod distribution;
mod generator_load;
mod histogram;
mod load_step;
mod metrics;
mod parse;
mod plan;
mod report;
mod scenario;
mod schedule;
mod script;
mod setup;
mod slo;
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
