//! One simulated conversation: its turns, with the real answers as their history.

use std::pin::pin;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use tokio::time::{Instant, timeout};

use super::load::Step;
use super::slo::Latency;
use super::stopwatch::Stopwatch;
use super::tally::{Cause, End, Turn};
use super::workload::{self, Prompt};
use crate::model::{Channel, HistoryMessage, Outcome, ProviderRequest, Role, Stop};
use crate::protocols::{CallOptions, Sink};

/// Keeps a user with time on its hands from hammering a provider that refuses at once.
const PAUSE_AFTER_MISS: Duration = Duration::from_millis(100);
const LATEST_CANCEL: usize = 20;
/// How long an agent gets to stop its run, and then to delete its session.
const TIDYING: Duration = Duration::from_secs(20);
/// Strict servers refuse an empty message.
const NO_ANSWER: &str = "…";

/// Returns when the user is ready for more.
pub async fn converse(step: &Step<'_>, number: u64, mut due: Instant) -> Instant {
    let (bench, target) = (step.bench, &step.bench.target);
    let capabilities = target.backend.capabilities();
    let mut request = ProviderRequest {
        model: target.model.clone(),
        system: bench.workload.system(number),
        ..ProviderRequest::default()
    };
    for index in 0..bench.workload.turns(number) {
        // Each turn has its own stream, so that how one went cannot change what the next says.
        let mut random = workload::random(bench.seed, step.number, number << 20 | u64::from(index));
        if !step.admits(due, index) || !step.wait_until(due).await {
            break;
        }
        let prefix = if request.history.is_empty() && request.session.is_none() { &*step.prefix } else { "" };
        let Prompt { text, ceiling } = bench.workload.prompt(number, index, prefix, &mut random);
        let think = bench.scenario.think.as_ref().map_or(Duration::ZERO, |think| think.time(&mut random));
        request.history.push(HistoryMessage::new(Role::User, text));

        step.tally.borrow_mut().running += 1;
        let (turn, answer) = take_turn(step, &mut request, ceiling, due, &mut random).await;
        match answer.filter(|_| !capabilities.holds_transcript) {
            Some(answer) => request.history.push(HistoryMessage::new(Role::Assistant, answer.into())),
            None => drop(request.history.pop()),
        }
        let is_timed = bench.scenario.duration.is_some() || !bench.scenario.lead_in().is_zero();
        let pause =
            if is_timed && matches!(turn.end, End::Missed(..)) { PAUSE_AFTER_MISS } else { Duration::ZERO };
        step.record(Turn { conversation: number, number: index + 1, ..turn });
        due = Instant::now() + think.max(pause);
    }
    if let Some((agent, session)) =
        target.backend.agent().zip(request.session).filter(|_| !bench.scenario.keep_sessions)
    {
        let began = Instant::now();
        if !matches!(timeout(TIDYING, agent.forget(&target.http, &session)).await, Ok(Ok(()))) {
            step.tally.borrow_mut().sessions_left += 1;
        }
        due += began.elapsed();
    }
    due
}

/// The answer is `None` if the turn is to be left out of the history.
async fn take_turn(
    step: &Step<'_>,
    request: &mut ProviderRequest,
    ceiling: Option<u32>,
    due: Instant,
    random: &mut StdRng,
) -> (Turn, Option<String>) {
    let (bench, target) = (step.bench, &step.bench.target);
    let cancels = random.random_bool(bench.scenario.cancel.unwrap_or(0.0));
    let cancel_after_chunks = if cancels { random.random_range(1..=LATEST_CANCEL) } else { usize::MAX };
    let mut watch = Stopwatch::new(due, cancel_after_chunks, &bench.script, random);
    let (is_agent, stop, overdue) =
        (target.backend.agent().is_some(), watch.stop.clone(), watch.after(bench.timeout()));

    let (outcome, stopped_at) = {
        let mut call =
            target.backend.call(&target.http, request, CallOptions::measuring(ceiling), &mut watch);
        let interruption = pin!(async {
            tokio::select! {
                () = stop.cancelled() => {}
                () = bench.interrupted.cancelled() => {}
                () = overdue => {}
            }
        });
        // In a set they are polled only when woken, and not with every token.
        let mut race = futures_util::stream::FuturesUnordered::from_iter([interruption]);
        tokio::select! {
            biased;
            _ = futures_util::StreamExt::next(&mut race) => {
                let stopped_at = Instant::now();
                stop.cancel();
                if is_agent {
                    let _ = timeout(TIDYING, call).await;
                }
                (None, stopped_at)
            }
            outcome = &mut call => (Some(outcome), Instant::now()),
        }
    };
    let whole = watch.elapsed().saturating_sub(stopped_at.elapsed());
    request.session = watch.session.take().or(request.session.take());

    let Outcome { usage, text, end, .. } = outcome.clone().unwrap_or(Ok(Stop::Aborted).into());
    if let Some(text) = text.as_ref().filter(|_| watch.text.is_empty()) {
        watch.write(Channel::Text, text);
    }
    let missed = |cause, message: &str| End::Missed(cause, message.into());
    // A guess at the count can be several times too low.
    let falls_short = |asked: u32| usage.output_tokens.unwrap_or(4 * watch.tokens()) < asked.into();
    let wants_answer = bench.scenario.slo.iter().any(|limit| limit.latency() == Some(Latency::FirstAnswer));
    let end = match end {
        Err(failure) => End::Missed(Cause::Failed(failure.kind), failure.message),
        Ok(Stop::Aborted) if watch.gave_up() => End::Cancelled,
        Ok(Stop::Aborted) if outcome.is_some() => {
            missed(Cause::Cut, "The run was cancelled on the provider's side.")
        }
        Ok(Stop::Aborted) if bench.interrupted.is_cancelled() => {
            missed(Cause::Unfinished, "The run was interrupted.")
        }
        Ok(Stop::Aborted) => missed(Cause::Unfinished, "The turn did not end within --timeout."),
        Ok(Stop::Window) => {
            missed(Cause::Cut, "The model's context window filled up. Use fewer or shorter turns.")
        }
        // A stop at our own limit is the answer that was asked for.
        Ok(Stop::Length) if is_agent || ceiling.is_none_or(falls_short) => {
            missed(Cause::Cut, "The provider cut the answer at a limit of its own.")
        }
        Ok(_) if watch.chunks.is_empty() && !watch.has_tools && watch.asked == 0 => {
            missed(Cause::Empty, "The answer had no text.")
        }
        Ok(_) if wants_answer && watch.first_answer.is_none() => {
            missed(Cause::NoAnswer, "It ended before any answer. Raise --output-tokens.")
        }
        Ok(_) => End::Completed,
    };
    watch.apportion(usage);
    let said = text.unwrap_or(std::mem::take(&mut watch.text));
    let answer = (!matches!(end, End::Missed(..)))
        .then(|| if said.trim().is_empty() { NO_ANSWER.into() } else { said });
    let turn = Turn {
        conversation: 0,
        number: 0,
        due,
        end,
        whole,
        waited: watch.waited(),
        first_answer: watch.first_answer,
        asked: watch.asked,
        allowed: watch.allowed(),
        chunks: watch.chunks,
        usage,
    };
    (turn, answer)
}
