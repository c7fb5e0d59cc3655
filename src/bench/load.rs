//! One step of load: who starts a conversation, and when.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, future};
use rand_distr::{Distribution, Exp1};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use super::figures::Figures;
use super::scenario::Arrivals;
use super::slo::Limit;
use super::tally::{Tally, Turn};
use super::user::converse;
use super::verdict::{Outcome, early_outcome};
use super::{Bench, generator_load, workload};

/// Bounds on a step of a search.
const FEWEST_TURNS: u64 = 20;
const LONGEST_STEP: Duration = Duration::from_mins(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// Each sends its next message once it has an answer.
    Users(u32),
    /// Conversations a second, on a schedule that no slow answer delays.
    Rate(f64),
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Users(1) => f.pad("1 user"),
            Self::Users(count) => f.pad(&format!("{count} users")),
            Self::Rate(rate) => f.pad(&format!("{rate} a second")),
        }
    }
}

/// What a step is for, which decides how long it goes on.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It runs as it was told to.
    Measure,
    /// It may pass on few samples, if none is over its limit.
    Scout,
    Confirm,
}

pub struct Step<'a> {
    pub bench: &'a Bench,
    pub number: usize,
    pub prefix: String,
    pub tally: RefCell<Tally>,
    load: Load,
    purpose: Purpose,
    began: Instant,
    conversations: Cell<u64>,
}

impl<'a> Step<'a> {
    pub async fn run(bench: &'a Bench, number: usize, load: Load, purpose: Purpose) -> Figures {
        let (began, prefix) =
            (Instant::now(), bench.workload.prefix(&mut workload::random(bench.seed, number, u64::MAX)));
        let tally = Tally::new(began, &bench.scenario);
        let step = Self {
            bench,
            number,
            prefix,
            tally: tally.into(),
            load,
            purpose,
            began,
            conversations: Cell::new(0),
        };
        let loading = async {
            match load {
                Load::Users(count) => step.users(count).await,
                Load::Rate(rate) => step.arrivals(rate).await,
            }
        };
        let generator_load = tokio::select! {
            generator_load = generator_load::during(loading) => generator_load,
            never = step.show_progress() => never,
        };
        step.tally.into_inner().figures(load, generator_load, bench.interrupted.is_cancelled())
    }

    /// Whether a conversation's turn, counted from 0, may start at `due`.
    pub fn admits(&self, due: Instant, turn: u32) -> bool {
        // A conversation that has arrived is seen through.
        let is_bounded = matches!(self.load, Load::Users(_)) && turn > 0;
        !is_bounded || self.end().is_none_or(|end| due < end) || self.lacks_samples()
    }

    /// `false` if the run has been interrupted.
    pub async fn wait_until(&self, due: Instant) -> bool {
        let interrupted = &self.bench.interrupted;
        if due > Instant::now() {
            interrupted.run_until_cancelled(sleep_until(due)).await;
        }
        !interrupted.is_cancelled()
    }

    pub fn record(&self, turn: Turn) {
        let record = self.tally.borrow_mut().add(self.number, &turn);
        (self.bench.on_turn)(&record);
    }

    fn end(&self) -> Option<Instant> {
        Some(self.began + self.bench.scenario.lead_in() + self.bench.scenario.duration?)
    }

    /// A step of a search goes on until it can be judged.
    fn lacks_samples(&self) -> bool {
        let (scenario, tally) = (&self.bench.scenario, self.tally.borrow());
        let most = scenario.slo.iter().map(Limit::samples_needed).fold(FEWEST_TURNS, u64::max);
        let outcomes: Vec<_> = scenario
            .slo
            .iter()
            .map(|limit| early_outcome(limit, tally.samples(limit), self.purpose))
            .collect();
        self.purpose != Purpose::Measure
            && (tally.turns.completed < FEWEST_TURNS
                || outcomes.contains(&Some(Outcome::Invalid)) && !outcomes.contains(&Some(Outcome::Miss)))
            && tally.turns.failed as f64 <= scenario.allow_failed.unwrap_or(0.0) * most as f64
            && self.began.elapsed() < scenario.lead_in() + LONGEST_STEP
    }

    fn next_conversation(&self) -> u64 {
        self.conversations.replace(self.conversations.get() + 1)
    }

    async fn users(&self, count: u32) {
        let user = async |index: u32, mut due: Instant| {
            // A user's own conversations are numbered alike, whichever user is quicker.
            for number in (u64::from(index)..).step_by(count as usize) {
                let was_early = due < self.began + self.bench.scenario.lead_in();
                due = converse(self, number, due).await;
                let goes_on = self.end().map_or(was_early, |end| due < end) || self.lacks_samples();
                if !goes_on || self.bench.interrupted.is_cancelled() {
                    break;
                }
            }
        };
        let ramp = self.bench.scenario.ramp.unwrap_or_default();
        let starts = (0..count).map(|index| self.began + ramp * index / count);
        // A user's first turn is timed from when it is started, since the others' connecting is not its wait.
        self.start_each(starts, usize::MAX, |_| user(self.next_conversation() as u32, Instant::now())).await;
    }

    async fn arrivals(&self, rate: f64) {
        let scenario = &self.bench.scenario;
        let (ramp, mut random) = (
            scenario.ramp.unwrap_or_default().as_secs_f64(),
            workload::random(self.bench.seed, self.number, u64::MAX - 1),
        );
        let gap = |count: &f64| match scenario.arrivals {
            Some(Arrivals::Poisson) => Some(count + Distribution::<f64>::sample(&Exp1, &mut random)),
            _ => Some(count + 1.0),
        };
        // During the ramp the rate rises evenly, so the count rises with the square of the time.
        let time = |count: f64| match count / rate {
            steady if steady < ramp / 2.0 => (2.0 * steady * ramp).sqrt(),
            steady => steady + ramp / 2.0,
        };
        let schedule = std::iter::successors(Some(0.0), gap)
            .map(|count| self.began + Duration::from_secs_f64(time(count)));
        let most = scenario.most_users() as usize;
        let schedule = schedule.take_while(|due| self.end().is_some_and(|end| *due < end));
        self.start_each(schedule, most, |due| converse(self, self.next_conversation(), due)).await;
    }

    /// Starts one at each time, or when fewer than `most` run, and waits for them all.
    async fn start_each<F: Future>(
        &self,
        times: impl Iterator<Item = Instant>,
        most: usize,
        start: impl Fn(Instant) -> F,
    ) {
        let mut running = FuturesUnordered::new();
        for due in times {
            while running.len() >= most {
                running.next().await;
            }
            let waiting = async {
                // Those that have been started get to send before the next one is.
                tokio::task::yield_now().await;
                self.wait_until(due).await
            };
            let serving = async {
                while running.next().await.is_some() {}
                future::pending().await
            };
            if !tokio::select! { biased; never = serving => never, go_on = waiting => go_on } {
                break;
            }
            running.push(start(due));
        }
        while running.next().await.is_some() {}
    }

    async fn show_progress<T>(&self) -> T {
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            (self.bench.on_progress)(&self.tally.borrow().progress(self.load));
        }
    }
}
