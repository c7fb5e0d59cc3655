//! The conversation actor's dealings on an agent's behalf: its session, its requests and its title.

use actix::prelude::*;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::alarms::Alarm;
use super::{CommandError, ConversationActor};
use crate::actors::naming::Name;
use crate::actors::provider::Abandon;
use crate::model::{Capabilities, CardContent, PendingId, Session};
use crate::protocols::{DecisionSender, Titled};
use crate::relay::StepAudit;
use crate::relay::{Open, PendingEvent, Withdraw};
use crate::store::SessionKey;
use crate::turn::session_title;

/// From the relay.
#[derive(Clone, Message)]
#[rtype(result = "Result<(), CommandError>")]
pub struct PendingChanged(pub PendingEvent);

impl Handler<PendingChanged> for ConversationActor {
    type Result = AtomicResponse<Self, Result<(), CommandError>>;

    fn handle(&mut self, PendingChanged(news): PendingChanged, ctx: &mut Context<Self>) -> Self::Result {
        // The commit stores the epoch, in case this is the first event since loading.
        let heard = self.commit(self.state.hear(news), ctx);
        AtomicResponse::new(Box::pin(heard.map_ok(|(), actor, ctx| actor.advance_before_next_message(ctx))))
    }
}

impl ConversationActor {
    /// A provider that is no longer configured fails its call, whatever it is taken for.
    pub(super) fn capabilities(&self, provider: &str) -> Capabilities {
        self.worker
            .deps
            .providers
            .catalog
            .get(provider)
            .map_or(Capabilities::LLM, |provider| provider.backend.capabilities())
    }

    /// `None` unless `provider` is an agent.
    pub(super) fn step_audit(&self, provider: &str) -> Option<Box<StepAudit>> {
        let deps = &self.worker.deps;
        let agent =
            deps.providers.catalog.get(provider).ok().filter(|found| found.backend.agent().is_some())?;
        Some(Box::new(StepAudit {
            store: deps.store.clone(),
            policy: agent.approvals.clone(),
            provider: agent.id.clone(),
            conversation: self.state.conversation().id,
            author: self.turn.as_ref()?.author.clone(),
        }))
    }

    pub(super) fn keep_session(
        &mut self,
        session: Session,
        kept: oneshot::Sender<()>,
        ctx: &mut Context<Self>,
    ) {
        if let Some(change) = self.state.keep_session(session) {
            let stored = self.commit(change, ctx);
            ctx.wait(stored.map(|stored, _, _| drop(stored.map(|()| kept.send(())))));
        }
    }

    pub(super) fn open_request(&mut self, ask: CardContent, decision_sender: DecisionSender) {
        if let Some(pending) = self.state.expect_request(ask) {
            let decision_sender = Some(decision_sender).filter(|_| !pending.outlives_turn());
            self.worker.relay.do_send(Open(pending, decision_sender));
        }
    }

    pub(super) fn withdraw(&self, requests: impl Iterator<Item = PendingId>) {
        requests.for_each(|id| self.worker.relay.do_send(Withdraw(id)));
    }

    /// Ready when the requests of a turn that is ending are in nobody's inbox. Other nodes list them
    /// from the store, so there it takes a write.
    pub(super) fn until_unlisted(&self) -> impl Future<Output = ()> + use<> {
        let must_wait = self.worker.deps.settings.hosting.keeps_cards_with_actor && self.state.is_ending();
        let requests = self.state.cards().of_turn().filter(|_| must_wait);
        join_all(requests.map(|id| self.worker.relay.send(Withdraw(id)))).map(drop)
    }

    /// Stops the runs that an earlier actor left going, so that they wait on nobody.
    pub(super) fn abandon_runs(&self) {
        for (provider, session) in
            self.state.conversation().sessions.iter().filter(|(_, session)| session.run.is_some())
        {
            self.worker
                .provider(provider)
                .iter()
                .for_each(|provider| provider.do_send(Abandon(session.clone())));
        }
    }

    /// After a successful turn with words in it, and never for a thread. Holds its end until the naming actor lets it go.
    pub(super) fn name_session(&mut self, ctx: &mut Context<Self>) -> Option<()> {
        let (provider, question) =
            self.state.succeeded().filter(|(_, question)| !question.text().trim().is_empty())?;
        let conversation = Some(self.state.conversation()).filter(|own| own.parent.is_none())?;
        let session = conversation.sessions.get(&provider)?.id.clone();
        let unique = self.capabilities(&provider).unique_titles;
        let title = session_title(question.text(), unique.then_some(conversation.id));
        let agent = self.worker.deps.providers.catalog.get(&provider).ok()?;
        let key = SessionKey { conversation: conversation.id, provider, session: session.clone() };
        let call = Box::new(move || {
            let call = async move {
                Some(agent.backend.agent()?.title(&agent.client().ok()?, &session, &title).await)
            };
            call.map(|titled| titled.unwrap_or(Titled::Unreachable)).boxed_local()
        });
        self.state.hold_end(true);
        Alarm::when(self.worker.naming.send(Name { key, call }).map(|_| Alarm::Titled), ctx);
        Some(())
    }
}
