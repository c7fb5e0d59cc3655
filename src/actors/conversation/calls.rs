//! The conversation actor's calls to its provider, and what it does with their output.

use actix::prelude::*;

use super::tap::{Output, Report, Tap};
use super::{ConversationActor, Refusal, Turn};
use crate::actors::provider::{Call, CallGuard, CallId};
use crate::model::{Failure, FailureKind, Outcome, Request};
use crate::protocols::Policy;

impl ConversationActor {
    pub(super) fn call(&mut self, provider: &str, request: Request, ctx: &mut Context<Self>) {
        let audit = self.step_audit(provider);
        let Some(turn) = &mut self.turn else { return };
        let id = CallId::generate();
        let caller = Box::new(Tap::new(id, ctx.address(), audit));
        match &mut turn.ticket {
            Ok(ticket) => ticket.sending(request.size()),
            Err(refusal) => {
                let kind =
                    if let Refusal::Denied(denied) = refusal { denied.kind } else { FailureKind::Auth };
                turn.call =
                    Some(CallGuard::refuse(id, caller, Failure::new(kind, format!("Not sent: {refusal}."))));
                return;
            }
        }
        turn.call = Some(match self.stage.provider(provider) {
            Ok(provider) => CallGuard::start(
                provider,
                Call {
                    id,
                    author: turn.author.clone(),
                    request: request.into(),
                    policy: Policy::TURN,
                    caller,
                    span: turn.span.clone(),
                },
            ),
            Err(error) => {
                let message = format!("This conversation's provider is no longer configured: {error}.");
                CallGuard::refuse(id, caller, Failure::new(FailureKind::NotFound, message))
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
                    self.stage.services.metrics.first_token(started.elapsed());
                }
                turn.ticket.iter_mut().for_each(|ticket| ticket.received(text.len()));
                self.state.write(channel, &text);
                self.checkpoint_soon(ctx);
            }
            Output::Remarked(remark) => self.state.remark(remark),
            Output::Tool(step) => {
                self.state.tool(*step);
                self.checkpoint_soon(ctx);
            }
            Output::Asked(ask, courier) => self.open_request(*ask, courier),
            Output::Session(session, kept) => self.keep_session(*session, kept, ctx),
            Output::Finished(outcome) => {
                turn.ticket
                    .iter_mut()
                    .for_each(|ticket| ticket.request_ended(outcome.usage, outcome.end.is_err()));
                self.finish_call(*outcome, ctx);
            }
        }
    }
}
