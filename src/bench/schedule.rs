//! Runs one load step, by starting its conversations at the right times: for a fixed number of users, or at a fixed
//! rate. The conversations are futures that one task polls together.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. With a number of users it is a
//! *closed loop*: each user waits for an answer before sending again. With a rate it is an *open loop*:
//! conversations start, or *arrive*, however slow the answers are. The *ramp* is the time over which the load
//! builds up. Something is *due* at the time when it is scheduled to start.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, future};
use rand::RngExt;
use rand_distr::Exp1;
use tokio::time::{Instant, sleep};

use super::generator_load;
use super::load_step::LoadStep;
use super::metrics::{Load, LoadStepMetrics};
use super::scenario::Arrivals;
use super::setup::Bench;
use super::user::run_conversation;
use super::verdict::LoadStepPurpose;
use super::workload::{RandomStream, seeded_random};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// Runs load step `number` of `bench` until its last turn has ended, and returns what was measured.
///
/// `bench` is the whole load test. `purpose` says whether the load step is part of a search for the most users, in
/// which case it may go on until it has enough measurements.
pub async fn run_load_step(
    bench: &Bench,
    number: usize,
    load: Load,
    purpose: LoadStepPurpose,
) -> LoadStepMetrics {
    let step = LoadStep::begin(bench, number, load, purpose);
    let conversations = async {
        match load {
            Load::Users(count) => run_closed_loop(&step, count).await,
            Load::Rate(rate) => run_open_loop(&step, rate).await,
        }
    };
    // The generator load is how busy the load tester's own thread is. The aggregator has the turns' totals.
    let generator_load = tokio::select! {
        generator_load = generator_load::measure_during(conversations) => generator_load,
        never = report_progress(&step) => match never {},
    };
    step.aggregator.into_inner().finish(load, generator_load, bench.interrupted.is_cancelled())
}

/// Starts `user_count` users, spread evenly over the ramp.
async fn run_closed_loop(step: &LoadStep<'_>, user_count: u32) {
    let ramp = step.bench.scenario.ramp.unwrap_or_default();
    let start_times = (0..user_count).map(|index| step.began + ramp * index / user_count);
    // A user's first turn is timed from when that user really starts. The time that the load tester spends on
    // connecting the earlier users is not the provider's latency.
    start_on_schedule(step, start_times, usize::MAX, |index, _| {
        run_user(step, index, user_count, Instant::now())
    })
    .await;
}

/// Runs one user's conversations, one after another. `index` is the user's number, from 0.
async fn run_user(step: &LoadStep<'_>, index: u64, user_count: u32, mut due: Instant) {
    // The numbers of a user's conversations do not depend on how fast the other users are, so a seed repeats them.
    for conversation in (index..).step_by(user_count as usize) {
        let next_due = run_conversation(step, conversation, due).await;
        if !step.allows_another_conversation(due, next_due) {
            break;
        }
        due = next_due;
    }
}

/// Starts `rate` conversations a second until the load step's end, however slow the answers are.
async fn run_open_loop(step: &LoadStep<'_>, rate: f64) {
    let scenario = &step.bench.scenario;
    let ramp = scenario.ramp.unwrap_or_default();
    let mut random = seeded_random(step.bench.seed, step.number, RandomStream::Arrivals);
    // An arrival's position is the number of arrivals that are expected before it.
    let positions = std::iter::successors(Some(0.0), |position| {
        // The gaps between Poisson arrivals are exponentially distributed. `Exp1` has a mean of 1.
        let gap: f64 = if scenario.arrivals == Some(Arrivals::Poisson) { random.sample(Exp1) } else { 1.0 };
        Some(position + gap)
    });
    let start_times = positions
        .map(|position| step.began + arrival_time(position, rate, ramp))
        .take_while(|due| step.end().is_some_and(|end| *due < end));
    let max_running = scenario.max_users() as usize;
    start_on_schedule(step, start_times, max_running, |number, due| run_conversation(step, number, due))
        .await;
}

/// The time by which `position` arrivals are expected, if the rate rises evenly from 0 to `rate` during `ramp`.
fn arrival_time(position: f64, rate: f64, ramp: Duration) -> Duration {
    let ramp = ramp.as_secs_f64();
    let time_at_full_rate = position / rate;
    // During the ramp, the count rises with the square of the time. The whole ramp has half the arrivals that the
    // full rate would have.
    let seconds = if time_at_full_rate < ramp / 2.0 {
        (2.0 * time_at_full_rate * ramp).sqrt()
    } else {
        time_at_full_rate + ramp / 2.0
    };
    Duration::from_secs_f64(seconds)
}

/// Starts a future at each of `start_times`, and waits for all of them to end. A start is delayed while
/// `max_running` futures are running. `start` gets the future's number, from 0, and the time when it was due.
async fn start_on_schedule<F: Future>(
    step: &LoadStep<'_>,
    start_times: impl Iterator<Item = Instant>,
    max_running: usize,
    start: impl Fn(u64, Instant) -> F,
) {
    let mut running = FuturesUnordered::new();
    for (number, due) in (0..).zip(start_times) {
        while running.len() >= max_running {
            running.next().await;
        }
        let wait_until_due = async {
            // Let the futures that have started send their requests before the next future starts.
            tokio::task::yield_now().await;
            step.wait_until(due).await
        };
        // Keeps the started futures going during the wait. It never ends, so only the wait ends the `select!`.
        let poll_running = async {
            while running.next().await.is_some() {}
            future::pending::<Infallible>().await
        };
        let may_start = tokio::select! {
            biased;
            never = poll_running => match never {},
            may_start = wait_until_due => may_start,
        };
        if !may_start {
            break;
        }
        running.push(start(number, due));
    }
    while running.next().await.is_some() {}
}

async fn report_progress(step: &LoadStep<'_>) -> Infallible {
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let progress = step.aggregator.borrow().progress(step.load);
        (step.bench.on_progress)(&progress);
    }
}
