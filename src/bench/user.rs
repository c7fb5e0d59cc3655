//! One simulated conversation. It sends each turn when that is due, decides how the turn ended, and keeps the
//! provider's real answers as the history of the next turn.
//!
//! A *load step* is one stage of a load test, at one number of users or one rate. A turn is *due* at the time when
//! it is scheduled to be sent. A *miss* is a turn that failed, timed out, or was cut short or empty. The *target*
//! is the provider or server under test.
//!
//! The *scenario* is the load test's settings, the *workload* makes its messages, and the *aggregator* adds up a load
//! step's turns. A *chunk* is text or reasoning that arrived in one piece.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::time::{Instant, timeout};

use super::load_step::LoadStep;
use super::setup::Bench;
use super::slo::Latency;
use super::turn_result::{MissCause, TurnEnd, TurnResult, total_tokens};
use super::turn_timer::TurnTimer;
use super::workload::{Prompt, RandomStream, seeded_random};
use crate::model::{Channel, HistoryMessage, Outcome, ProviderRequest, Role, Stop};
use crate::protocols::{CallOptions, Sink};

/// In a load step that is bounded by time, this pause keeps users from flooding a provider that fails at once.
const PAUSE_AFTER_MISS: Duration = Duration::from_millis(100);
/// A user who cancels a turn does so within this many chunks.
const MAX_CHUNKS_BEFORE_CANCEL: usize = 20;
/// How long an agent gets to stop a run, or to delete a session.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(20);
/// Replaces, in the history, an answer with no text, since strict servers refuse an empty message.
const EMPTY_ANSWER: &str = "…";
/// The estimate of an answer's tokens can be this many times too low.
const MAX_UNDERESTIMATE: u64 = 4;

/// Runs conversation `number`, whose first turn is due at `due`. Returns when the same user's next conversation
/// would be due.
pub async fn run_conversation(step: &LoadStep<'_>, number: u64, mut due: Instant) -> Instant {
    let bench = step.bench;
    let scenario = &bench.scenario;
    let target = &bench.target;
    // A backend that keeps the conversation in its own session is sent only the new message.
    let needs_history = !target.backend.capabilities().holds_transcript;
    // The unmeasured time is the ramp up to the load and the warm-up, at the start of the load step.
    let is_bounded_by_time = scenario.duration.is_some() || !scenario.unmeasured_time().is_zero();
    let mut request = ProviderRequest {
        model: target.model.clone(),
        system: bench.workload.system(number),
        ..ProviderRequest::default()
    };

    for index in 0..bench.workload.turns(number) {
        // Each turn has its own random numbers, so that a seed repeats the turn exactly.
        let stream = RandomStream::Turn { conversation: number, turn: index };
        let mut random = seeded_random(bench.seed, step.number, stream);
        if !step.allows_turn(index, due) || !step.wait_until(due).await {
            break;
        }
        let is_first_message = request.history.is_empty() && request.session.is_none();
        // The prefix is text that all conversations of the load step begin with.
        let prefix = if is_first_message { step.prefix.as_str() } else { "" };
        let Prompt { text, max_output_tokens } = bench.workload.prompt(number, index, prefix, &mut random);
        // The user's thinking time, between this turn's answer and the next message.
        let mut pause =
            scenario.think.as_ref().map_or(Duration::ZERO, |think| think.sample_time(&mut random));
        request.history.push(HistoryMessage::new(Role::User, text));

        step.aggregator.borrow_mut().turn_started();
        let planned = PlannedTurn { conversation: number, number: index + 1, due, max_output_tokens };
        let (result, answer) = run_turn(bench, &mut request, planned, &mut random).await;
        if needs_history && !result.is_miss() {
            let answer = if answer.trim().is_empty() { EMPTY_ANSWER.into() } else { answer.into() };
            request.history.push(HistoryMessage::new(Role::Assistant, answer));
        } else {
            request.history.pop();
        }
        step.record(&result);

        if is_bounded_by_time && result.is_miss() {
            pause = pause.max(PAUSE_AFTER_MISS);
        }
        due = Instant::now() + pause;
    }

    if !scenario.keep_sessions
        && let Some(agent) = target.backend.agent()
        && let Some(session) = request.session
    {
        let began = Instant::now();
        let deletion = timeout(CLEANUP_TIMEOUT, agent.forget(&target.http, &session)).await;
        if !matches!(deletion, Ok(Ok(()))) {
            step.aggregator.borrow_mut().session_left_behind();
        }
        // The time that the deletion took must not count as latency of the user's next turn.
        due += began.elapsed();
    }
    due
}

/// What is known of a turn before it is sent.
struct PlannedTurn {
    conversation: u64,
    /// The turn's position in its conversation, from 1.
    number: u32,
    due: Instant,
    max_output_tokens: Option<u32>,
}

/// Sends `request`, and returns the turn's measurements and the text of its answer.
async fn run_turn(
    bench: &Bench,
    request: &mut ProviderRequest,
    planned: PlannedTurn,
    random: &mut StdRng,
) -> (TurnResult, String) {
    // `cancel` is the fraction of turns that users cancel. `script` has their rules for settling an agent's cards.
    let will_cancel = random.random_bool(bench.scenario.cancel.unwrap_or(0.0));
    let cancel_after_chunks = will_cancel.then(|| random.random_range(1..=MAX_CHUNKS_BEFORE_CANCEL));
    let mut timer = TurnTimer::new(planned.due, cancel_after_chunks, &bench.script, random);

    let CallEnd { outcome, ended_at } =
        call_target(bench, request, planned.max_output_tokens, &mut timer).await;
    // Leave out the time that an agent took to stop its run.
    let total_time = timer.elapsed().saturating_sub(ended_at.elapsed());
    if let Some(session) = timer.session.take() {
        request.session = Some(session);
    }

    let usage = outcome.as_ref().map(|outcome| outcome.usage).unwrap_or_default();
    // An agent may give a final version of its answer, which replaces the streamed text.
    let final_text = outcome.as_ref().and_then(|outcome| outcome.text.clone());
    // An answer that was not streamed counts as one chunk, at the end of the turn.
    if timer.text.is_empty()
        && let Some(text) = &final_text
    {
        timer.write(Channel::Text, text);
    }
    let end = classify_end(bench, outcome, &timer, planned.max_output_tokens);
    timer.correct_token_counts(usage);
    let result = TurnResult {
        conversation: planned.conversation,
        number: planned.number,
        due: planned.due,
        end,
        total_time,
        waited: timer.waited(),
        first_answer: timer.first_answer,
        cards_asked: timer.cards_asked,
        cards_allowed: timer.cards_allowed(),
        chunks: timer.chunks,
        usage,
    };
    (result, final_text.unwrap_or(timer.text))
}

/// How and when a call to the target ended.
struct CallEnd {
    /// `None` if the load tester stopped the call: for a cancelling user, a timeout or an interruption.
    outcome: Option<Outcome>,
    /// When the call ended, or when it was told to stop.
    ended_at: Instant,
}

/// Calls the target, until the call ends or has to be stopped.
async fn call_target(
    bench: &Bench,
    request: &ProviderRequest,
    max_output_tokens: Option<u32>,
    timer: &mut TurnTimer<'_>,
) -> CallEnd {
    let target = &bench.target;
    let stop = timer.stop.clone();
    let timed_out = timer.wait_until(bench.turn_timeout());
    // `measuring` turns retries off, so that the call is exactly one request.
    let mut call =
        target.backend.call(&target.http, request, CallOptions::measuring(max_output_tokens), timer);
    let must_stop = pin!(async {
        tokio::select! {
            () = stop.cancelled() => {}
            () = bench.interrupted.cancelled() => {}
            () = timed_out => {}
        }
    });
    // `FuturesUnordered` polls a future only after that future was woken. Without it, every token would poll all
    // three conditions again.
    let mut must_stop = FuturesUnordered::from_iter([must_stop]);
    tokio::select! {
        biased;
        _ = must_stop.next() => {
            let ended_at = Instant::now();
            stop.cancel();
            // Dropping the call stops a model, but an agent has to be told.
            if bench.target_is_agent() {
                let _ = timeout(CLEANUP_TIMEOUT, call).await;
            }
            CallEnd { outcome: None, ended_at }
        }
        outcome = &mut call => CallEnd { outcome: Some(outcome), ended_at: Instant::now() },
    }
}

/// Decides whether a turn completed, was cancelled on purpose, or is a miss. `outcome` is as in [`CallEnd`].
fn classify_end(
    bench: &Bench,
    outcome: Option<Outcome>,
    timer: &TurnTimer<'_>,
    max_output_tokens: Option<u32>,
) -> TurnEnd {
    let missed = |cause, message: &str| TurnEnd::Missed { cause, message: message.into() };
    let Some(outcome) = outcome else {
        return if timer.user_has_cancelled() {
            TurnEnd::Cancelled
        } else if bench.interrupted.is_cancelled() {
            missed(MissCause::Unfinished, "The run was interrupted.")
        } else {
            missed(MissCause::Unfinished, "The turn did not end within --timeout.")
        };
    };

    // An answer that stops at the limit which the request set is the answer that was asked for.
    let output_tokens =
        outcome.usage.output_tokens.unwrap_or(MAX_UNDERESTIMATE * total_tokens(&timer.chunks));
    let reached_requested_limit =
        !bench.target_is_agent() && max_output_tokens.is_some_and(|limit| output_tokens >= limit.into());
    let is_empty = timer.chunks.is_empty() && !timer.has_tools && timer.cards_asked == 0;
    // Whether `--slo` limits the time to the first text after the reasoning, which a turn must then have.
    let needs_answer = bench.scenario.slo.iter().any(|limit| limit.latency() == Some(Latency::FirstAnswer));
    match outcome.end {
        Err(error) => TurnEnd::Missed { cause: MissCause::Failed(error.kind), message: error.message },
        Ok(Stop::Aborted) if timer.user_has_cancelled() => TurnEnd::Cancelled,
        Ok(Stop::Aborted) => missed(MissCause::Cut, "The run was cancelled on the provider's side."),
        Ok(Stop::Window) => {
            missed(MissCause::Cut, "The model's context window filled up. Use fewer or shorter turns.")
        }
        Ok(Stop::Length) if !reached_requested_limit => {
            missed(MissCause::Cut, "The provider cut the answer at a limit of its own.")
        }
        Ok(_) if is_empty => missed(MissCause::Empty, "The answer had no text."),
        Ok(_) if needs_answer && timer.first_answer.is_none() => {
            missed(MissCause::NoAnswer, "It ended before any answer. Raise --output-tokens.")
        }
        Ok(_) => TurnEnd::Completed,
    }
}
