//! The conversation actor's calls to its provider, and what it does with their output.

use actix::prelude::*;

use super::call_sink::{CallSink, Output, Report};
use super::{ConversationActor, Turn};
use crate::accounts::AdmissionError;
use crate::actors::provider::{Call, CallGuard, CallId};
use crate::model::{Outcome, ProviderRequest, TurnError, TurnErrorKind};
use crate::protocols::CallOptions;

impl ConversationActor {
    pub(super) fn call(&mut self, provider: &str, request: ProviderRequest, ctx: &mut Context<Self>) {
        let audit = self.step_audit(provider);
        let Some(turn) = &mut self.turn else { return };
        let id = CallId::generate();
        let caller = Box::new(CallSink::new(id, ctx.address(), audit));
        match &mut turn.reservation {
            Ok(reservation) => reservation.sending(request.size()),
            Err(refusal) => {
                let kind = if let AdmissionError::LimitExceeded(denied) = refusal {
                    denied.kind
                } else {
                    TurnErrorKind::Auth
                };
                turn.call = Some(CallGuard::refuse(
                    id,
                    caller,
                    TurnError::new(kind, format!("Not sent: {refusal}.")),
                ));
                return;
            }
        }
        turn.call = Some(match self.worker.provider(provider) {
            Ok(provider) => CallGuard::start(
                provider,
                Call {
                    id,
                    author: turn.author.clone(),
                    request: request.into(),
                    policy: CallOptions::TURN,
                    caller,
                    span: turn.span.clone(),
                },
            ),
            Err(error) => {
                let message = format!("This conversation's provider is no longer configured: {error}.");
                CallGuard::refuse(id, caller, TurnError::new(TurnErrorKind::NotFound, message))
            }
        });
    }

    /// Returns `false` if the running turn has nothing more to ask.
    pub(super) fn ask_provider(&mut self, ctx: &mut Context<Self>) -> bool {
        self.state.request().map(|(provider, request)| self.call(&provider, request, ctx)).is_some()
    }

    fn finish_call(&mut self, outcome: Outcome, ctx: &mut Context<Self>) {
        self.state.call_ended(outcome);
        if !self.ask_provider(ctx) {
            self.name_session(ctx);
            self.advance_before_next_message(ctx);
        }
    }
}

impl Handler<Report> for ConversationActor {
    type Result = ();

    fn handle(&mut self, Report { call, output }: Report, ctx: &mut Context<Self>) {
        // A call that was aborted may have left reports behind. Only an agent's stop still matters.
        let is_current = |turn: &&mut Turn| turn.call.as_ref().is_some_and(|current| current.id == call);
        let Some(turn) = self.turn.as_mut().filter(is_current) else {
            if let Output::Session(session, _) = output
                && let Some(change) = self.state.note_stopped(&session)
            {
                let stored = self.commit(change, ctx);
                ctx.wait(stored.map(|_, _, _| ()));
            }
            return;
        };
        match output {
            Output::Written(channel, text) => {
                if let Some(started) = turn.awaiting_output.take() {
                    self.worker.deps.activity.metrics.first_token(started.elapsed());
                }
                turn.reservation.iter_mut().for_each(|reservation| reservation.received(text.len()));
                self.state.write(channel, &text);
                self.checkpoint_soon(ctx);
            }
            Output::Status(status_update) => self.state.status_update(status_update),
            Output::Tool(step) => {
                self.state.tool(*step);
                self.checkpoint_soon(ctx);
            }
            Output::Asked(ask, decision_sender) => self.open_request(*ask, decision_sender),
            Output::Session(session, kept) => self.keep_session(*session, kept, ctx),
            Output::Finished(outcome) => {
                turn.reservation
                    .iter_mut()
                    .for_each(|reservation| reservation.request_ended(outcome.usage, outcome.end.is_err()));
                self.finish_call(*outcome, ctx);
            }
        }
    }
}
