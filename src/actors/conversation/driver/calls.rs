//! Makes the running turn's calls to its provider, and passes their output to the state.

use super::Driver;
use crate::accounts::AdmissionError;
use crate::actors::conversation::call_sink::{CallOutput, CallSink};
use crate::actors::conversation::state::TurnInput;
use crate::actors::provider::{CallGuard, CallId, RunCall};
use crate::model::{Outcome, ProviderRequest, TurnError, TurnErrorKind};
use crate::protocols::CallOptions;
use crate::providers::CallSource;

impl Driver {
    /// Starts a call. If it cannot be made, its failure arrives through the mailbox, like any other outcome.
    pub(super) fn start_call(&mut self, provider_id: &str, request: ProviderRequest) {
        let id = CallId::generate();
        // For an agent, `step_audit` records the steps that it takes without asking when its policy requires a card.
        let receiver = Box::new(CallSink::new(id, self.call_reports.clone(), self.step_audit(provider_id)));
        let Some(turn) = &mut self.turn else { return };
        let reservation = match &mut turn.reservation {
            Ok(reservation) => reservation,
            Err(error) => {
                turn.call = Some(CallGuard::refuse(id, receiver, not_admitted(error)));
                return;
            }
        };
        let providers = &self.worker.deps.providers;
        // Dropping the guard cancels the call. `refuse` makes no call, and reports the error as its outcome.
        let guard = match (providers.catalog.get(provider_id), self.worker.provider(provider_id)) {
            (Ok(provider), Ok(actor)) => {
                let call = providers.call(provider, reservation, CallSource::Conversation);
                let span = turn.span.clone();
                CallGuard::run(
                    actor,
                    RunCall { id, call, request, options: CallOptions::TURN, receiver, span },
                )
            }
            (Err(error), _) | (_, Err(error)) => {
                let message = format!("This conversation's provider is no longer configured: {error}.");
                CallGuard::refuse(id, receiver, TurnError::new(TurnErrorKind::NotFound, message))
            }
        };
        turn.call = Some(guard);
    }

    /// Takes output that needs no commit.
    pub fn on_output(&mut self, call: CallId, output: CallOutput) {
        if !self.is_current_call(call) {
            return;
        }
        let events = &mut self.event_log;
        match output {
            CallOutput::Written(channel, text) => {
                self.state.handle(TurnInput::Written(channel, &text), events);
            }
            // The vendor's signature of the reasoning so far.
            CallOutput::Signature(signature) => self.state.handle(TurnInput::Signature(signature), events),
            CallOutput::Image(url) => self.state.handle(TurnInput::Image(url), events),
            CallOutput::Status(update) => self.state.handle(TurnInput::Status(update), events),
            CallOutput::Tool(step) => self.state.handle(TurnInput::Tool(*step), events),
            CallOutput::Card(content, verdict_sender) => self.open_card(*content, verdict_sender),
            // These lead to a commit, so the actor passes them to `store_session` and `end_call`.
            CallOutput::Session(..) | CallOutput::Ended(_) => {}
        }
        self.checkpoint_soon();
    }

    /// Takes a call's outcome, and then makes the next call or ends the turn.
    pub async fn end_call(&mut self, call: CallId, outcome: Outcome) {
        if !self.is_current_call(call) {
            return;
        }
        self.state.handle(TurnInput::CallEnded(outcome), &mut self.event_log);
        // This does nothing unless an agent's turn has just succeeded.
        self.title_session();
        self.advance_or_retry().await;
        self.checkpoint_soon();
    }

    pub(super) fn is_current_call(&self, call: CallId) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.is_current(call))
    }
}

/// Returns the failure of a queued turn whose author had lost access or reached a limit by the time it started.
fn not_admitted(error: &AdmissionError) -> TurnError {
    let kind = match error {
        AdmissionError::LimitExceeded(limit) => limit.kind,
        _ => TurnErrorKind::Auth,
    };
    TurnError::new(kind, format!("Not sent: {error}."))
}
