//! The state that all simulated users of one load step share, and the rules for when that load step is over.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. It begins with a *ramp* up to
//! that load and a *warm-up* at it, which are not measured. A *search* (`--search`) tries load steps to find the
//! *capacity*: the most users that stay within the limits of `--slo`. Each limit needs a certain number of
//! *samples*, or measured values, before it can be judged.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::aggregator::Aggregator;
use super::metrics::Load;
use super::setup::Bench;
use super::slo::SloLimit;
use super::turn_result::TurnResult;
use super::verdict::{BenchOutcome, LoadStepPurpose, early_outcome};
use super::workload::{RandomStream, seeded_random};

/// A load step of a search runs for at least this many completed turns.
const MIN_SEARCH_TURNS: u64 = 20;
/// A load step of a search stops after this much measured time, even if it has too few samples.
const MAX_SEARCH_LOAD_STEP_TIME: Duration = Duration::from_mins(30);

/// A load step in progress.
pub struct LoadStep<'a> {
    /// The whole load test. Its `scenario` is the settings, and its `workload` makes the messages.
    pub bench: &'a Bench,
    /// The load step's position in the run, from 0.
    pub number: usize,
    pub load: Load,
    pub began: Instant,
    /// The text with which every conversation of this load step begins. It is empty without `--prefix-tokens`.
    pub prefix: String,
    /// The totals of the turns that have ended.
    pub aggregator: RefCell<Aggregator>,
    /// Whether this is a search's first try at its load, a search's repeat of it, or not part of a search.
    purpose: LoadStepPurpose,
}

impl<'a> LoadStep<'a> {
    /// Starts the load step's clock.
    pub fn begin(bench: &'a Bench, number: usize, load: Load, purpose: LoadStepPurpose) -> Self {
        let began = Instant::now();
        let prefix = bench.workload.prefix(&mut seeded_random(bench.seed, number, RandomStream::Prefix));
        let aggregator = RefCell::new(Aggregator::new(began, &bench.scenario));
        Self { bench, number, load, began, prefix, aggregator, purpose }
    }

    /// When `--duration` is over, if it was given.
    pub fn end(&self) -> Option<Instant> {
        let duration = self.bench.scenario.duration?;
        Some(self.warm_up_end() + duration)
    }

    /// Whether a conversation may start its turn number `index`, counted from 0, at the time `due`.
    pub fn allows_turn(&self, index: u32, due: Instant) -> bool {
        // A conversation always has its first turn. At a fixed rate, it has all of its turns.
        if index == 0 || matches!(self.load, Load::Rate(_)) {
            return true;
        }
        self.end().is_none_or(|end| due < end) || self.needs_more_samples()
    }

    /// Whether a user may start another conversation at `due`, after one that was due at `previous_due`.
    pub fn allows_another_conversation(&self, previous_due: Instant, due: Instant) -> bool {
        if self.bench.interrupted.is_cancelled() {
            return false;
        }
        let is_scheduled = match self.end() {
            Some(end) => due < end,
            // Without a duration, each user has one conversation that begins after the warm-up.
            None => previous_due < self.warm_up_end(),
        };
        is_scheduled || self.needs_more_samples()
    }

    /// Waits until `due`. Returns false, at once, if the run is interrupted.
    pub async fn wait_until(&self, due: Instant) -> bool {
        let interrupted = &self.bench.interrupted;
        if due > Instant::now() {
            interrupted.run_until_cancelled(sleep_until(due)).await;
        }
        !interrupted.is_cancelled()
    }

    /// Adds a turn that has ended to the totals, and reports it.
    pub fn record(&self, turn: &TurnResult) {
        let record = self.aggregator.borrow_mut().turn_ended(self.number, turn);
        (self.bench.on_turn)(&record);
    }

    fn warm_up_end(&self) -> Instant {
        self.began + self.bench.scenario.unmeasured_time()
    }

    /// Whether this is a load step of a search that cannot be judged yet, and so must go on past its usual end.
    fn needs_more_samples(&self) -> bool {
        // `Measure` is the purpose of every load step that is not part of a search.
        if self.purpose == LoadStepPurpose::Measure
            || Instant::now() >= self.warm_up_end() + MAX_SEARCH_LOAD_STEP_TIME
        {
            return false;
        }
        let scenario = &self.bench.scenario;
        let aggregator = self.aggregator.borrow();
        let turns = aggregator.turns();

        // `allow_failed` is the fraction of turns that may fail.
        // With this many failures, the load step would fail even after a full set of samples.
        let samples_needed =
            scenario.slo.iter().map(SloLimit::samples_needed).fold(MIN_SEARCH_TURNS, u64::max);
        let failures_allowed = scenario.allow_failed.unwrap_or(0.0) * samples_needed as f64;
        if turns.failed as f64 > failures_allowed {
            return false;
        }
        if turns.completed < MIN_SEARCH_TURNS {
            return true;
        }
        let mut has_undecided_limit = false;
        for limit in &scenario.slo {
            // `Invalid` means that the limit cannot be judged yet, and `None` that it has all of its samples.
            match early_outcome(limit, aggregator.sample_counts(limit), self.purpose) {
                Some(BenchOutcome::Miss) => return false,
                Some(BenchOutcome::Invalid) => has_undecided_limit = true,
                Some(BenchOutcome::Pass) | None => {}
            }
        }
        has_undecided_limit
    }
}
