//! Follows a run to its end: by its events, or by its status once their stream has broken. Meanwhile it
//! reads the steps' arguments and output from the stored session.
//!
//! The *stored session* is Hermes's own transcript, and a *stored call* is a tool call in it.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::api::Api;
use super::approval_queue::{ApprovalQueue, Completion};
use super::cards;
use super::run::Run;
use super::steps::Step;
use super::stored_calls::{Lookup, SHELL_TOOL, StoredCall, find_waiting_call};
use super::wire::{
    ApprovalDecision, ApprovalRequest, Event, RunResult, RunState, ToolCompleted, ToolStarted,
};
use crate::model::{Channel, Choice, StatusUpdate, Stop, ToolStatus, TurnErrorKind, Usage};
use crate::protocols::agents::attempt::AttemptError;
use crate::protocols::agents::http::Streamed;
use crate::protocols::agents::reconnect::retry_transient;
use crate::protocols::agents::turn::Turn;
use crate::protocols::error::ProviderError;

/// The tool through which Hermes starts a subagent.
const SUBAGENT_TOOL: &str = "delegate_task";
/// The pause between two reads of a run's status.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long one read of the stored session may take. The events, or the end of the turn, wait for it.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long after a step's event its details are read. Hermes stores a result only after it has sent the
/// event, and each read fetches the whole session, so steps that come close together share one.
const DETAILS_DELAY: Duration = Duration::from_secs(1);

/// Reports one run to its turn.
pub struct Follower<'a, 'turn> {
    pub api: Api<'a>,
    pub run: &'a Run,
    pub turn: &'a Turn<'turn>,
}

/// How a run ended, in Hermes's own words.
enum Ending {
    Completed(RunResult),
    Cancelled(RunResult),
    Failed(RunResult),
}

impl Follower<'_, '_> {
    /// Follows the run until Hermes says that it has ended.
    pub async fn follow(&self) -> Result<Stop, AttemptError> {
        let ending = tokio::select! {
            biased;
            ending = self.wait_for_ending() => ending?,
            never = self.keep_details_current() => match never {},
        };
        self.read_details().await;
        // A run that failed has no `Stop`.
        let (result, stop) = match ending {
            Ending::Completed(result) => (result, Some(Stop::Done)),
            Ending::Cancelled(result) => (result, Some(Stop::Aborted)),
            Ending::Failed(result) => (result, None),
        };
        self.turn.set_final_text(&result.output);
        self.turn.set_usage(Usage {
            input_tokens: result.usage.input_tokens,
            output_tokens: result.usage.output_tokens,
            cached_tokens: result.usage.cache_read_tokens,
            ..Usage::default()
        });
        stop.ok_or_else(|| {
            let cause = result.error.or(result.turn_exit_reason).unwrap_or_default();
            AttemptError::Reported(ProviderError::from_agent(&cause))
        })
    }

    async fn wait_for_ending(&self) -> Result<Ending, AttemptError> {
        match self.read_events().await? {
            Some(ending) => Ok(ending),
            None => self.poll_status().await,
        }
    }

    /// Reports the run's events. Returns `None` if the stream is lost, and an error if an event that
    /// matters cannot be read.
    async fn read_events(&self) -> Result<Option<Ending>, ProviderError> {
        let Self { run, turn, .. } = *self;
        let Ok(mut events) = self.api.events(&run.id()).await else { return Ok(None) };
        // `event` is the JSON field that names the kind of event.
        while let Ok(Some(streamed)) = events.next_event("event").await {
            // Restarts the limit on silence.
            turn.alive();
            let event = match streamed {
                Streamed::Event(event) => event,
                Streamed::KeepAlive => continue,
                Streamed::Malformed(error) => return Err(error),
            };
            match event {
                Event::Delta { delta } => turn.write(Channel::Text, &delta),
                Event::ToolStarted(started) => self.tool_started(&started).await,
                Event::ToolCompleted(completed) => {
                    // If the denial fails, polling finds the approval still waiting and denies it again.
                    if self.tool_completed(&completed) == Completion::Ambiguous
                        && self.deny_all_waiting().await.is_err()
                    {
                        return Ok(None);
                    }
                }
                Event::ApprovalRequested(request) => self.approval_requested(request).await,
                Event::ApprovalResponded(responded) => run.approvals.borrow_mut().responded(&responded),
                Event::QuestionAsked(question) => {
                    turn.ask(&cards::question_id(&question.ids), cards::question(turn, question));
                }
                Event::QuestionSettled(ids) => turn.withdraw(&cards::question_id(&ids)),
                Event::Completed(result) => return Ok(Some(Ending::Completed(result))),
                Event::Cancelled(result) => return Ok(Some(Ending::Cancelled(result))),
                Event::Failed(result) => return Ok(Some(Ending::Failed(result))),
                Event::Other => {}
            }
            run.show_oldest_approval(turn);
        }
        Ok(None)
    }

    async fn tool_started(&self, event: &ToolStarted) {
        // Rules must see the whole command, and the event has only a summary.
        let is_shell_command = &*event.tool == SHELL_TOOL && !event.preview.is_empty();
        // `watches_steps` is true if the policy has a `deny` or `ask` rule.
        let lookup = if self.turn.watches_steps() && is_shell_command {
            self.look_up(|calls| self.run.steps.borrow().find_started_call(event, calls)).await
        } else {
            Lookup::NoRecord
        };
        let mut steps = self.run.steps.borrow_mut();
        let step = steps.start(event, lookup);
        self.turn.summarized_tool(&step.id, &step.tool, None, &event.preview, step.known_command());
        // If the stored call was not found, `keep_details_current` is woken to read it later.
        match &step.lookup {
            Lookup::Found(call) => self.turn.tool_details(&step.id, Some(&call.arguments), None),
            Lookup::NoRecord | Lookup::Unclear => self.run.steps_changed.notify_one(),
        }
    }

    /// Ends a step. The result is `Ambiguous` if it is no longer certain which approvals wait in Hermes.
    fn tool_completed(&self, event: &ToolCompleted) -> Completion {
        let status = if event.failed { ToolStatus::Failed } else { ToolStatus::Completed };
        let mut steps = self.run.steps.borrow_mut();
        let step_id = steps.complete(event);
        self.turn.tool(&step_id, &event.tool, Some(status), "");
        self.run.steps_changed.notify_one();
        let completion = self.run.approvals.borrow_mut().tool_completed(status, steps.running_count());
        self.run.show_oldest_approval(self.turn);
        completion
    }

    async fn approval_requested(&self, request: ApprovalRequest) {
        let arrived = Instant::now();
        let step = self.run.steps.borrow_mut().claim_for_approval(&request.command);
        let lookup = self.call_behind_approval(&request.command, step.as_ref()).await;
        let card = match &step {
            Some(step) => {
                if let Lookup::Found(call) = &lookup {
                    self.turn.tool_details(&step.id, Some(&call.arguments), None);
                }
                // A step is claimed only once, so its id also identifies the approval.
                let card = cards::approval(self.turn, &request, &step.tool, &lookup);
                self.turn.pair_with_step(&step.id, &step.id, card)
            }
            None => cards::approval(self.turn, &request, self.run.steps.borrow().latest_tool(), &lookup),
        };
        self.run.approvals.borrow_mut().push(card, request.request_id, arrived);
    }

    /// Finds the stored call that an approval of `command` is about, given the step that it was paired with.
    async fn call_behind_approval(&self, command: &str, step: Option<&Step>) -> Lookup {
        let Some(step) = step else {
            let any_running = self.run.steps.borrow().running_count() > 0;
            return if any_running { Lookup::Unclear } else { Lookup::NoRecord };
        };
        if step.tool == SUBAGENT_TOOL {
            // A subagent's calls are stored in a session of its own.
            return Lookup::Unclear;
        }
        let was_looked_up_at_start = self.turn.watches_steps();
        if step.tool == SHELL_TOOL && !step.summary.is_empty() && !was_looked_up_at_start {
            return self.look_up(|calls| find_waiting_call(command, calls)).await;
        }
        step.lookup.clone()
    }

    /// Reads the session's calls, and lets `choose` find one among them.
    /// The result is `NoRecord` if this server stores no calls, and `Unclear` if they could not be read.
    async fn look_up(&self, choose: impl FnOnce(Vec<StoredCall>) -> Lookup) -> Lookup {
        match self.read_stored_calls().await {
            Some(Ok(Some(calls))) => choose(calls),
            Some(Ok(None)) => Lookup::NoRecord,
            // The request failed, or timed out.
            Some(Err(_)) | None => Lookup::Unclear,
        }
    }

    /// As [`Api::stored_calls`], but gives up with `None` after [`LOOKUP_TIMEOUT`].
    async fn read_stored_calls(&self) -> Option<Result<Option<Vec<StoredCall>>, ProviderError>> {
        timeout(LOOKUP_TIMEOUT, self.api.stored_calls(&self.turn.session_id())).await.ok()
    }

    /// Reads the details of steps shortly after they start or end, without holding up the events.
    async fn keep_details_current(&self) -> Infallible {
        loop {
            self.run.steps_changed.notified().await;
            sleep(DETAILS_DELAY).await;
            self.read_details().await;
        }
    }

    /// Adds arguments and output to the steps that lack them. If the session cannot be read, the steps
    /// stay as they are, and the turn goes on.
    async fn read_details(&self) {
        if !self.run.steps.borrow().lacks_details() {
            return;
        }
        if let Some(Ok(Some(calls))) = self.read_stored_calls().await {
            self.run.steps.borrow_mut().report_details(&calls, self.turn);
        }
    }

    /// Denies every approval that waits in Hermes. Nobody may decide one without being sure which it is.
    async fn deny_all_waiting(&self) -> Result<(), ProviderError> {
        let decision = ApprovalDecision { choice: Choice::Deny, request_id: None, all: true };
        match self.api.decide(&self.run.id(), decision).await {
            Ok(()) => {
                // Hermes will confirm this denial with an event, which must not count as another decision.
                self.run.approvals.borrow_mut().expect_confirmation();
                let notice = "A command was denied, since it was not certain which one was waiting.";
                self.turn.status_update(StatusUpdate::Notice(notice.into()));
                Ok(())
            }
            // The run has ended, or has no approval waiting.
            Err(error) if matches!(error.status, Some(404 | 409)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Follows the run by its status. A status does not say which command waits for approval, so every
    /// approval is denied.
    async fn poll_status(&self) -> Result<Ending, AttemptError> {
        let progress_text = "The agent's stream broke. The answer will come when its run ends.";
        self.turn.status_update(StatusUpdate::Progress(progress_text.into()));
        self.run.approvals.replace(ApprovalQueue::default());
        self.turn.retain_cards(|id| id.starts_with(cards::QUESTION_PREFIX));
        self.run.steps.borrow_mut().stream_lost();
        let run_id = self.run.id();
        loop {
            let status = match retry_transient(async || self.api.status(&run_id).await).await {
                Ok(status) => status,
                Err(error) if error.status == Some(404) => {
                    let error = ProviderError::new(TurnErrorKind::Upstream, "The agent has lost this run");
                    return Err(AttemptError::Reported(error));
                }
                Err(error) => return Err(error.into()),
            };
            self.turn.alive();
            if self.turn.watches_steps() {
                self.watch_stored_steps(status.state).await?;
            }
            match status.state {
                RunState::Completed => return Ok(Ending::Completed(status.result)),
                RunState::Cancelled => return Ok(Ending::Cancelled(status.result)),
                RunState::Failed => return Ok(Ending::Failed(status.result)),
                RunState::WaitingForApproval => self.deny_all_waiting().await?,
                RunState::Running | RunState::Unknown => {}
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Checks the session's shell calls against the policy, since a status shows no steps. Fails if the
    /// session does not show them either, since the run must not go on unwatched.
    async fn watch_stored_steps(&self, state: RunState) -> Result<(), ProviderError> {
        let session = self.turn.session_id();
        let Some(calls) = retry_transient(async || self.api.stored_calls(&session).await).await? else {
            let message =
                "The agent's stream broke, so its steps cannot be checked against the approval policy";
            return Err(ProviderError::new(TurnErrorKind::Network, message));
        };
        self.run.steps.borrow().report_stored_shell_calls(&calls, state, self.turn);
        Ok(())
    }
}
