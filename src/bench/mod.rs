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
//! | `scenario`, `slo` | The run's settings, as a [`Scenario`], and the limits of the SLO |
//! | `script` | The [`Script`]: rules by which simulated users settle an agent's cards |
//! | `distribution`, `parse` | Read sizes and times that vary, and numbers, times and shares such as `10%` |
//! | `workload`, `dataset` | Make the simulated users' messages, or read them from a file |
//! | `setup` | [`Bench`], which is one run, and [`Target`], the provider or server under test |
//! | `plan`, `load_step` | Choose the load steps, and decide when each is over |
//! | `schedule`, `user` | Start each conversation on time, and send its turns |
//! | `turn_timer`, `turn_result` | Time one turn. A [`TurnRecord`] is its line in the `--records` file |
//! | `aggregator`, `turn_group`, `histogram` | Add up the turns of a load step |
//! | `generator_load` | Measure how busy the generator is |
//! | `metrics` | What a load step measured, and its [`Progress`] while it runs |
//! | `verdict` | Judge a load step. A [`BenchOutcome`] is a pass, a miss or no verdict |
//! | `baseline` | Compare the run with a [`Baseline`], the report of an earlier run |
//! | `report` | Show the result as JSON, terminal text or HTML |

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
