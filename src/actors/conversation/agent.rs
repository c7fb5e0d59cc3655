//! The conversation actor's dealings on an agent's behalf: its session, its requests and its title.

use actix::prelude::*;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::alarms::Alarm;
use super::{ConversationActor, Refusal};
use crate::actors::naming::Name;
use crate::actors::provider::Abandon;
use crate::actors::team::unasked::StepAudit;
use crate::model::{Ask, PendingId, Session, Traits};
use crate::protocols::{Courier, Titled};
use crate::relay::{News, Open, Withdraw};
use crate::store::SessionKey;
use crate::turn::session_title;

/// From the relay.
#[derive(Clone, Message)]
#[rtype(result = "Result<(), Refusal>")]
pub struct Hear(pub News);

impl Handler<Hear> for ConversationActor {
    type Result = AtomicResponse<Self, Result<(), Refusal>>;

    fn handle(&mut self, Hear(news): Hear, ctx: &mut Context<Self>) -> Self::Result {
        // The commit stores the epoch, in case this is the first event since loading.
        let heard = self.commit(self.state.hear(news), ctx);
        AtomicResponse::new(Box::pin(heard.map_ok(|(), actor, ctx| actor.advance_before_next_message(ctx))))
    }
}

impl ConversationActor {
    /// A provider that is no longer configured fails its call, whatever it is taken for.
    pub(super) fn traits(&self, provider: &str) -> Traits {
        self.stage.services.catalog.get(provider).map_or(Traits::LLM, |provider| provider.backend.traits())
    }

    /// `None` unless `provider` is an agent.
    pub(super) fn step_audit(&self, provider: &str) -> Option<Box<StepAudit>> {
        let services = &self.stage.services;
        let agent = services.catalog.get(provider).ok().filter(|found| found.backend.agent().is_some())?;
        Some(Box::new(StepAudit {
            store: services.store.clone(),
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

    pub(super) fn open_request(&mut self, ask: Ask, courier: Courier) {
        if let Some(pending) = self.state.expect_request(ask) {
            let courier = Some(courier).filter(|_| !pending.outlives_turn());
            self.stage.relay.do_send(Open(pending, courier));
        }
    }

    pub(super) fn withdraw(&self, requests: impl Iterator<Item = PendingId>) {
        requests.for_each(|id| self.stage.relay.do_send(Withdraw(id)));
    }

    /// Ready when the requests of a turn that is ending are in nobody's inbox. Other nodes list them
    /// from the store, so there it takes a write.
    pub(super) fn until_unlisted(&self) -> impl Future<Output = ()> + use<> {
        let must_wait = self.stage.services.store.is_shared() && self.state.is_ending();
        let requests = self.state.cards().of_turn().filter(|_| must_wait);
        join_all(requests.map(|id| self.stage.relay.send(Withdraw(id)))).map(drop)
    }

    /// Stops the runs that an earlier actor left going, so that they wait on nobody.
    pub(super) fn abandon_runs(&self) {
        for (provider, session) in
            self.state.conversation().sessions.iter().filter(|(_, session)| session.run.is_some())
        {
            self.stage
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
        let unique = self.traits(&provider).unique_titles;
        let title = session_title(question.text(), unique.then_some(conversation.id));
        let agent = self.stage.services.catalog.get(&provider).ok()?;
        let key = SessionKey { conversation: conversation.id, provider, session: session.clone() };
        let call = Box::new(move || {
            let call = async move {
                Some(agent.backend.agent()?.title(&agent.client().ok()?, &session, &title).await)
            };
            call.map(|titled| titled.unwrap_or(Titled::Unreachable)).boxed_local()
        });
        self.state.hold_end(true);
        Alarm::when(self.stage.naming.send(Name { key, call }).map(|_| Alarm::Titled), ctx);
        Some(())
    }
}
