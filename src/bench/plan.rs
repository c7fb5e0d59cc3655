//! Chooses the load steps of a run, and makes its report. A run is a sweep over the given loads, or a search for the
//! most users that stay within the SLO.
//!
//! A *run* is one whole load test. A *load step* is one stage of a load test, at one number of users or one rate. A
//! *sweep* runs a load step at each load in turn. The SLO (service-level objective) is the set of limits that
//! `--slo` gives. The *capacity* is the number of users that a search finds. The run's *verdict* is its outcome,
//! with the reasons: a pass, a miss (a failure), or "no verdict" if the measurements are too few or cannot be
//! trusted. Each load step has a verdict of its own.

use std::collections::BTreeMap;

use super::metrics::Load;
use super::report::{Capacity, LoadStepReport, Report};
use super::scenario::{Arrivals, SearchRange};
use super::schedule::run_load_step;
use super::setup::Bench;
use super::verdict::{BenchOutcome, BenchVerdict, LoadStepPurpose};

/// A search stops narrowing once it knows the capacity to within the capacity divided by this: 5%.
const SEARCH_PRECISION: u32 = 20;

impl Bench {
    /// Runs every load step, and returns the report.
    pub async fn run(&self) -> Report {
        let mut steps = Vec::new();
        let (verdict, capacity) = match self.scenario.search {
            Some(range) => self.search(range, &mut steps).await,
            None => (self.sweep(&mut steps).await, None),
        };
        if let Some(agent) = self.target.backend.agent() {
            // Ends whatever the backend keeps open, such as the agent's process.
            agent.close().await;
        }

        // The report leads with the metrics of the load step that confirmed the capacity, or else of the last load
        // step. Both a sweep and a search run at least one.
        let capacity_load = capacity.as_ref().map(|capacity| Load::Users(capacity.users));
        let confirming_step = steps.iter().rposition(|step| Some(step.metrics.load) == capacity_load);
        let headline_step = confirming_step.unwrap_or(steps.len() - 1);
        Report {
            version: env!("CARGO_PKG_VERSION").into(),
            finished_at: jiff::Timestamp::now(),
            target: self.target.name.clone(),
            model: self.target.model.to_string(),
            workload: self.describe_workload(),
            seed: self.seed,
            verdict,
            capacity,
            // The differences from a baseline report, which are filled in later if one is given.
            changes: Vec::new(),
            metrics: steps[headline_step].metrics.clone(),
            steps,
        }
    }

    /// Describes the messages and the users' behaviour. An earlier report can serve as `--baseline` only if it has
    /// the same description.
    fn describe_workload(&self) -> String {
        let scenario = &self.scenario;
        // An agent takes no limit on the length of its answers.
        let limits_output = !self.target_is_agent();
        let mut parts = vec![self.workload.describe(limits_output)];
        if let Some(think) = &scenario.think {
            parts.push(format!("pauses of {think}"));
        }
        if let Some(share) = scenario.cancel {
            parts.push(format!("{}% cancelled", share * 100.0));
        }
        if scenario.arrivals == Some(Arrivals::Poisson) {
            parts.push("Poisson arrivals".into());
        }
        if !scenario.rate.is_empty()
            && let Some(max_users) = scenario.users.first()
        {
            parts.push(format!("at most {max_users} at once"));
        }
        if scenario.search.is_some() {
            parts.extend(scenario.slo.iter().map(|limit| format!("within {limit}")));
        }
        parts.join(", ")
    }

    /// Runs one load step, adds its report to `steps`, and returns its verdict.
    async fn add_load_step(
        &self,
        load: Load,
        purpose: LoadStepPurpose,
        steps: &mut Vec<LoadStepReport>,
    ) -> BenchVerdict {
        let metrics = run_load_step(self, steps.len(), load, purpose).await;
        let verdict = if self.interrupted.is_cancelled() {
            BenchVerdict::invalid("the run was interrupted".into())
        } else {
            BenchVerdict::of_load_step(&metrics, &self.scenario, purpose)
        };
        let report = LoadStepReport { verdict: verdict.clone(), metrics };
        (self.on_load_step)(&report);
        steps.push(report);
        verdict
    }

    /// Runs a load step at each load of the scenario. The sweep passes if every load step passes.
    async fn sweep(&self, steps: &mut Vec<LoadStepReport>) -> BenchVerdict {
        let loads = if !self.scenario.rate.is_empty() {
            self.scenario.rate.iter().copied().map(Load::Rate).collect()
        } else if !self.scenario.users.is_empty() {
            self.scenario.users.iter().copied().map(Load::Users).collect()
        } else {
            vec![Load::Users(1)]
        };
        let mut overall = BenchVerdict::default();
        for &load in &loads {
            // `Measure` runs the load step for as long as the scenario, which is the run's settings, says.
            let verdict = self.add_load_step(load, LoadStepPurpose::Measure, steps).await;
            for reason in verdict.reasons {
                let reason = if loads.len() > 1 { format!("at {load}, {reason}") } else { reason };
                overall.add_reason(verdict.outcome, reason);
            }
            if self.interrupted.is_cancelled() {
                return overall;
            }
        }
        // One sure miss fails the sweep, even if another load step has no verdict.
        if steps.iter().any(|step| step.verdict.outcome == BenchOutcome::Miss) {
            overall.outcome = BenchOutcome::Miss;
        }
        overall
    }

    /// Searches for the capacity. A load step with no verdict ends the search, and no capacity is returned.
    async fn search(
        &self,
        range: SearchRange,
        steps: &mut Vec<LoadStepReport>,
    ) -> (BenchVerdict, Option<Capacity>) {
        let mut search =
            CapacitySearch { range, passes: BTreeMap::new(), lowest_miss: None, miss_reasons: Vec::new() };
        while let Some(users) = search.next_users() {
            let load = Load::Users(users);
            let has_passed = search.passes.contains_key(&users);
            // A probe may pass on few samples. Confirming a load takes a full set of them.
            let purpose = if has_passed { LoadStepPurpose::Confirm } else { LoadStepPurpose::Probe };
            let mut verdict = self.add_load_step(load, purpose, steps).await;
            match verdict.outcome {
                BenchOutcome::Pass => *search.passes.entry(users).or_default() += 1,
                BenchOutcome::Miss => {
                    search.passes.remove(&users);
                    search.lowest_miss = Some(users);
                    search.miss_reasons = verdict.reasons;
                }
                // `Invalid` is "no verdict".
                BenchOutcome::Invalid => {
                    for reason in &mut verdict.reasons {
                        *reason = format!("at {load}, {reason}");
                    }
                    return (verdict, None);
                }
            }
        }
        let capacity = search.into_capacity();
        let outcome = if capacity.users > 0 { BenchOutcome::Pass } else { BenchOutcome::Miss };
        (BenchVerdict { outcome, reasons: vec![capacity.to_string()] }, Some(capacity))
    }
}

/// The state of a search. It doubles the users until a load step misses, bisects between the highest pass and the
/// lowest miss, and then repeats the highest pass. The capacity is the highest load that has passed twice.
struct CapacitySearch {
    range: SearchRange,
    /// How often each number of users has passed. A number is removed if it later misses.
    passes: BTreeMap<u32, u32>,
    lowest_miss: Option<u32>,
    /// Why the load step at `lowest_miss` missed.
    miss_reasons: Vec<String>,
}

impl CapacitySearch {
    /// The number of users for the next load step, or `None` if the search is over.
    fn next_users(&self) -> Option<u32> {
        let Some((&highest_pass, &times_passed)) = self.passes.last_key_value() else {
            // Either the search has just begun, or even the lowest load has missed.
            return if self.lowest_miss.is_none() { Some(self.range.low) } else { None };
        };
        let acceptable_gap = (highest_pass / SEARCH_PRECISION).max(1);
        match self.lowest_miss {
            None if highest_pass < self.range.high => Some((highest_pass * 2).min(self.range.high)),
            Some(miss) if miss - highest_pass > acceptable_gap => Some(highest_pass.midpoint(miss)),
            // The search has narrowed enough. Repeat the highest pass to confirm it.
            _ if times_passed == 1 => Some(highest_pass),
            _ => None,
        }
    }

    fn into_capacity(self) -> Capacity {
        let users = self.passes.keys().next_back().copied().unwrap_or(0);
        Capacity { users, lowest_miss: self.lowest_miss, miss_reasons: self.miss_reasons }
    }
}
