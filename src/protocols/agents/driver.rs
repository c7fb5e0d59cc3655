//! Runs turns on any [`Agent`]. An agent runs commands, so the order of work matters:
//!
//! 1. The session is opened, and any run that an earlier turn left behind is stopped.
//! 2. The session is stored, marked as running. Only then is the prompt sent.
//! 3. A prompt is sent again only if the agent has certainly not taken it.
//! 4. Unless the agent itself says that the turn is over, it is told to stop.
//! 5. A step that breaks the approval policy stops the run and fails the turn. The *policy* is the operator's
//!    `deny` and `ask` rules, and a step breaks it by running under such a rule without an approval.

use std::time::Duration;

use futures_util::future::{self, LocalBoxFuture};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::agent::Agent;
use super::attempt::AttemptError;
use super::backend::{AgentBackend, AgentOptions, DEFAULT_MODEL, TitleResult};
use super::decision::{Undelivered, VerdictDelivery};
use super::session_locks::{SessionGuard, SessionLocks};
use super::turn::{CardEvent, RunEnd, Turn};
use crate::model::{
    Capabilities, Outcome, ProviderRequest, Session, StatusUpdate, Stop, TurnError, TurnErrorKind, Verdict,
};
use crate::protocols::error::{ProviderError, Retry};
use crate::protocols::http::{Client, Error as HttpError};
use crate::protocols::llm::correction::overflow;
use crate::protocols::llm::negotiate::Retries;
use crate::protocols::{Backend, CallOptions, Sink};

/// How long an agent may take to stop a run.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// The [`Backend`] for an agent protocol.
pub struct AgentDriver<A> {
    agent: A,
    options: AgentOptions,
    session_locks: SessionLocks,
}

/// A session that is locked, stored as running, and ready for its prompt.
struct OpenSession<R> {
    /// The protocol's state for this turn: its [`Agent::Run`].
    run: R,
    _guard: Option<SessionGuard>,
}

impl<A: Agent> AgentDriver<A> {
    /// Wraps `agent` in a driver, and returns that as a backend.
    pub fn boxed(agent: A, options: AgentOptions) -> Box<dyn Backend> {
        Box::new(Self { agent, options, session_locks: SessionLocks::default() })
    }

    /// The form of `error` that may be shown or logged.
    fn redacted(&self, error: &ProviderError) -> TurnError {
        error.to_turn_error(|text| self.agent.redact(text))
    }

    /// Runs the turn, with further attempts for as long as the agent has not taken the prompt. [`Stop`] is why the
    /// answer ended, and `Stop::Aborted` means that it was cancelled.
    async fn run_turn(
        &self,
        turn: &Turn<'_>,
        options: CallOptions,
        cancel: &CancellationToken,
    ) -> Result<Stop, ProviderError> {
        let mut retries = Retries::new(options);
        let mut has_replaced_session = false;
        loop {
            let mut error = match self.attempt(turn, cancel).await {
                Ok(stop) => return Ok(stop),
                Err(AttemptError::Reported(error) | AttemptError::Broken(error)) => return Err(error),
                Err(AttemptError::NotTaken(error)) => error,
                // A benchmark allows no corrected second attempt, so the session is not replaced.
                Err(AttemptError::SessionLost) if options.skips_corrections => {
                    let message = "The agent no longer has the session";
                    return Err(ProviderError::new(TurnErrorKind::Upstream, message));
                }
                Err(AttemptError::SessionLost) if has_replaced_session => {
                    let message = "The agent lost the session that it had just made";
                    return Err(ProviderError::new(TurnErrorKind::Upstream, message));
                }
                Err(AttemptError::SessionLost) => {
                    has_replaced_session = true;
                    turn.status_update(session_lost());
                    turn.forget_session();
                    continue;
                }
            };
            // `next` gives the pause and what to tell the user, or `None` if the error is not to be retried.
            let Some((wait, status_update)) = retries.next(&mut error, |error| self.redacted(error)) else {
                return Err(error);
            };
            turn.status_update(status_update);
            if cancel.run_until_cancelled(sleep(wait)).await.is_none() {
                return Ok(Stop::Aborted);
            }
        }
    }

    /// Opens the session and runs the prompt once.
    async fn attempt(&self, turn: &Turn<'_>, cancel: &CancellationToken) -> Result<Stop, AttemptError> {
        let Some(opened) = cancel.run_until_cancelled(self.open_session(turn)).await else {
            return Ok(Stop::Aborted);
        };
        let session = opened?;
        // From here on cards may be shown, and the time for which the agent is silent counts.
        turn.begin();
        // A verdict on its way is delivered even if the run ends first, so that the stored decision is true.
        // `run_prompt` must be polled first, since nothing wakes `deliver_verdicts` for a new card or the run's end.
        let running = self.run_prompt(&session.run, turn, cancel);
        let delivering = self.deliver_verdicts(&session.run, turn);
        let (result, ()) = future::join(running, delivering).await;
        result
    }

    /// Locks the session, stops any leftover run, opens the session in the agent, and stores it as running.
    async fn open_session(&self, turn: &Turn<'_>) -> Result<OpenSession<A::Run>, AttemptError> {
        // `Session::run` is set from just before a prompt until its run is known to be over.
        let stored = turn.session();
        // A cancelled turn may still be stopping its run. The lock keeps that stop from hitting this run.
        let mut guard = self.session_locks.lock(stored.as_ref()).await;
        if let Some(session) = &stored
            && session.run.is_some()
        {
            self.stop(turn.http, session, None).await.map_err(AttemptError::NotTaken)?;
        }
        let run = match self.agent.open(turn).await {
            Ok(run) => run,
            // `open` sends no prompt, so the agent cannot be at work.
            Err(AttemptError::Broken(error)) => return Err(AttemptError::NotTaken(error)),
            Err(other) => return Err(other),
        };
        let is_new_session = stored.is_none_or(|stored| stored.id != turn.session_id());
        if is_new_session {
            guard = self.session_locks.lock(turn.session().as_ref()).await;
        }
        // The run's id is empty, since the agent has not named the run yet.
        turn.mark_running("").await?;
        Ok(OpenSession { run, _guard: guard })
    }

    /// Sends the prompt, follows the run, and leaves the agent stopped.
    async fn run_prompt(
        &self,
        run: &A::Run,
        turn: &Turn<'_>,
        cancel: &CancellationToken,
    ) -> Result<Stop, AttemptError> {
        // `None` means that greenroom interrupted the run: the turn was cancelled, or a step broke the policy.
        let result = match self.agent.prompt(run, turn).await {
            Ok(()) => tokio::select! {
                biased;
                () = cancel.cancelled() => None,
                result = self.agent.follow(run, turn) => Some(result),
                () = turn.policy_broken() => None,
                // The agent has been silent for too long, or has sent too much.
                error = turn.limit_exceeded() => Some(Err(error.into())),
            },
            Err(error) => Some(Err(error)),
        };
        // Withdraws the open cards, which also ends `deliver_verdicts`.
        turn.close();
        let end = match result {
            Some(Ok(stop)) if stop != Stop::Aborted => RunEnd::Completed,
            _ => RunEnd::Incomplete,
        };
        // If a step broke the policy, this starts writing its audit entry. `recorded` waits for that write.
        let violation = turn.record_violation(end);
        match &result {
            // `Broken` means that the agent may still be at work. After `Reported` or `NotTaken` it is not.
            None | Some(Err(AttemptError::Broken(_))) => self.stop_current_run(run, turn).await,
            // There is no session left to stop or to mark as idle.
            Some(Err(AttemptError::SessionLost)) => {}
            Some(Err(_)) => turn.mark_idle(RunEnd::Incomplete).await,
            // `Completed` records that the session has the system prompt, which is so even after an abort.
            Some(Ok(_)) => turn.mark_idle(RunEnd::Completed).await,
        }
        if let Some(violation) = violation {
            violation.recorded.await;
            return Err(AttemptError::Reported(violation.error));
        }
        result.unwrap_or(Ok(Stop::Aborted))
    }

    /// Takes each verdict to the agent, until the turn closes.
    async fn deliver_verdicts(&self, run: &A::Run, turn: &Turn<'_>) {
        while let Some(CardEvent { id, delivery }) = turn.next_card_event().await {
            let Some(VerdictDelivery { verdict, receipt }) = delivery else {
                // Nobody will decide this card, and nobody waits to hear whether the denial arrives.
                let _ = self.agent.deliver_verdict(run, turn, &id, Verdict::Deny).await;
                continue;
            };
            let delivered = self.agent.deliver_verdict(run, turn, &id, verdict).await;
            // `Gone` means that the agent no longer waits. After any other failure the card stays open.
            if matches!(delivered, Ok(()) | Err(Undelivered::Gone)) {
                turn.withdraw(&id);
            }
            let redacted = delivered.map_err(|undelivered| match undelivered {
                Undelivered::Gone => Undelivered::Gone,
                Undelivered::Invalid(reason) => Undelivered::Invalid(self.agent.redact(&reason)),
                Undelivered::Failed(reason) => Undelivered::Failed(self.agent.redact(&reason)),
            });
            let _ = receipt.send(redacted);
        }
    }

    /// Stops this turn's run. If that fails, the session stays marked as running.
    async fn stop_current_run(&self, run: &A::Run, turn: &Turn<'_>) {
        let session = turn.session().unwrap_or_default();
        match self.stop(turn.http, &session, Some(run)).await {
            Ok(()) => turn.mark_idle(RunEnd::Incomplete).await,
            Err(error) => {
                let error = self.redacted(&error);
                tracing::warn!(%error, "the agent may still be running; the next turn stops it");
            }
        }
    }

    /// Calls [`Agent::stop`] with a time limit.
    async fn stop(
        &self,
        http: &Client,
        session: &Session,
        run: Option<&A::Run>,
    ) -> Result<(), ProviderError> {
        match timeout(STOP_TIMEOUT, self.agent.stop(http, session, run)).await {
            Ok(result) => result,
            Err(_) => {
                let error = ProviderError::new(TurnErrorKind::Network, "The agent did not stop its last run");
                Err(ProviderError { retry: Retry::Never, ..error })
            }
        }
    }
}

impl<A: Agent> Backend for AgentDriver<A> {
    fn client(&self) -> Result<Client, HttpError> {
        self.agent.client()
    }

    fn capabilities(&self) -> Capabilities {
        A::CAPABILITIES
    }

    fn agent(&self) -> Option<&dyn AgentBackend> {
        Some(self)
    }

    fn call<'a>(
        &'a self,
        http: &'a Client,
        request: &'a ProviderRequest,
        options: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome> {
        Box::pin(async move {
            let cancel = sink.stop_signal();
            let redact = |text: &str| self.agent.redact(text);
            let turn = Turn::new(http, request, sink, &redact, A::CAPABILITIES, self.options);
            let result = self.run_turn(&turn, options, &cancel).await;
            // Set if the error says that the prompt is too large for the model's context window.
            let overflow = result.as_ref().err().and_then(overflow);
            let outcome = turn.into_outcome(result.map_err(|error| self.redacted(&error)));
            Outcome { overflow, ..outcome }
        })
    }

    fn models<'a>(&'a self, http: &'a Client) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
        Box::pin(async move {
            let mut models = self.agent.models(http).await.map_err(|error| self.redacted(&error))?;
            if models.is_empty() {
                // The agent offers no choice of model.
                return Ok(None);
            }
            models.insert(0, DEFAULT_MODEL.to_owned());
            Ok(Some(models))
        })
    }
}

impl<A: Agent> AgentBackend for AgentDriver<A> {
    fn health<'a>(&'a self, http: &'a Client) -> LocalBoxFuture<'a, Result<(), TurnError>> {
        Box::pin(async move { self.agent.health(http).await.map_err(|error| self.redacted(&error)) })
    }

    fn title<'a>(
        &'a self,
        http: &'a Client,
        session: &'a str,
        title: &'a str,
    ) -> LocalBoxFuture<'a, TitleResult> {
        Box::pin(async move {
            match self.agent.title(http, session, title).await {
                Ok(()) => TitleResult::Replied,
                Err(error) if error.is_transport() => TitleResult::Unreachable,
                Err(error) => {
                    tracing::info!(error = %self.redacted(&error), "the agent refused a title");
                    TitleResult::Replied
                }
            }
        })
    }

    fn abandon<'a>(&'a self, http: &'a Client, session: &'a Session) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            let _guard = self.session_locks.lock(Some(session)).await;
            if let Err(error) = self.stop(http, session, None).await {
                let error = self.redacted(&error);
                tracing::warn!(%error, "a run left behind could not be stopped; the next turn stops it");
            }
        })
    }

    fn forget<'a>(
        &'a self,
        http: &'a Client,
        session: &'a Session,
    ) -> LocalBoxFuture<'a, Result<(), TurnError>> {
        Box::pin(async move {
            // A run that is still going, or being stopped, would write the session again.
            let _guard = self.session_locks.lock(Some(session)).await;
            if session.run.is_some()
                && let Err(error) = self.stop(http, session, None).await
            {
                let error = self.redacted(&error);
                tracing::warn!(%error, "a run could not be stopped before its session was deleted");
            }
            self.agent.forget(http, session).await.map_err(|error| self.redacted(&error))
        })
    }

    fn close(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.agent.close())
    }
}

/// The notice for an answer that was written without the agent's memory of the conversation.
pub fn session_lost() -> StatusUpdate {
    StatusUpdate::Notice(
        "The agent no longer has this conversation's session. A new one starts, without its memory.".into(),
    )
}
