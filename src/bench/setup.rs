//! What a run is given: its target, scenario and script, and the callbacks through which it reports.
//!
//! [`Bench::run`] is in `plan.rs`, which chooses the load steps and makes the report.
//!
//! A *run* is one whole load test. A *load step* is one stage of a load test, at one number of users or one rate.
//! The *scenario* is the run's settings, and the *script* is the rules by which simulated users settle an agent's
//! cards.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::metrics::Progress;
use super::report::LoadStepReport;
use super::scenario::Scenario;
use super::script::Script;
use super::turn_result::TurnRecord;
use super::workload::Workload;
use crate::protocols::{Backend, http};

const DEFAULT_TURN_TIMEOUT: Duration = Duration::from_secs(300);

/// The provider, agent or greenroom server that is put under load.
pub struct Target {
    /// The name in the report. It must contain no secret.
    pub name: String,
    pub backend: Arc<dyn Backend>,
    pub http: http::Client,
    pub model: Arc<str>,
}

/// One run of the load tester. All of its work happens on one thread.
pub struct Bench {
    pub(super) target: Target,
    pub(super) scenario: Scenario,
    pub(super) script: Script,
    /// Makes the messages that the simulated users send.
    pub(super) workload: Workload,
    /// The seed of every random choice in the run.
    pub(super) seed: u32,
    /// Cancel this token to end the run early. The run still gives a report.
    pub interrupted: CancellationToken,
    /// Called when a turn has ended.
    pub on_turn: Box<dyn Fn(&TurnRecord)>,
    /// Called once a second.
    pub on_progress: Box<dyn Fn(&Progress)>,
    /// Called when a load step has ended.
    pub on_load_step: Box<dyn Fn(&LoadStepReport)>,
}

impl Bench {
    /// Prepares a run whose callbacks do nothing. Fails if the scenario's data set cannot be read.
    pub fn new(target: Target, scenario: Scenario, script: Script) -> anyhow::Result<Self> {
        Ok(Self {
            workload: Workload::new(&scenario)?,
            seed: scenario.seed.unwrap_or_else(rand::random),
            target,
            scenario,
            script,
            interrupted: CancellationToken::new(),
            on_turn: Box::new(|_| ()),
            on_progress: Box::new(|_| ()),
            on_load_step: Box::new(|_| ()),
        })
    }

    pub(super) fn turn_timeout(&self) -> Duration {
        self.scenario.timeout.unwrap_or(DEFAULT_TURN_TIMEOUT)
    }

    pub(super) fn target_is_agent(&self) -> bool {
        self.target.backend.agent().is_some()
    }
}
