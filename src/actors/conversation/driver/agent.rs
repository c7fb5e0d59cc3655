//! What the driver does only for agents: their sessions, their cards, and their sessions' titles.

use actix::Addr;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use tokio::sync::oneshot;

use super::Driver;
use crate::actors::conversation::alarm::Alarm;
use crate::actors::conversation::error::CommandError;
use crate::actors::conversation::state::TurnInput;
use crate::actors::naming::Name;
use crate::actors::provider::{Abandon, CallId};
use crate::model::{CardContent, PendingId, Session};
use crate::protocols::{TitleResult, VerdictSender};
use crate::relay::{CardUpdate, Open, Relay, StepAudit, Withdraw};
use crate::store::SessionKey;
use crate::turn::session_title;

impl Driver {
    pub fn relay(&self) -> &Addr<Relay> {
        &self.worker.relay
    }

    /// Takes the relay's report on a card.
    pub async fn card_changed(&mut self, update: CardUpdate) -> Result<(), CommandError> {
        // A question can stay open after its turn has ended. The report then amends that turn's stored answer.
        let ended_answer = match self.state.ended_turn_of(&update) {
            Some(turn) => self.last_message_of(turn).await?,
            None => None,
        };
        let change = self.state.card_changed(update, ended_answer.as_deref(), |user| self.name_of(user));
        // Even a change with no rows of its own is committed. It may have the first event since loading, whose epoch
        // must be stored.
        self.commit(change).await?;
        self.advance_or_retry().await;
        self.checkpoint_soon();
        Ok(())
    }

    /// Stores the session that an agent's call has reported, and then tells the call so through `confirm`.
    ///
    /// A call that has been cancelled can only report that its run has stopped.
    pub async fn store_session(&mut self, call: CallId, session: Session, confirm: oneshot::Sender<()>) {
        if self.is_current_call(call) {
            if let Some(change) = self.state.record_session(session)
                && self.commit(change).await.is_ok()
            {
                let _ = confirm.send(());
            }
        } else if let Some(change) = self.state.record_stopped_run(&session) {
            // If this is not stored, the next turn only stops a run that has already ended.
            let _ = self.commit(change).await;
        }
    }

    /// Gives the relay a card that the running turn's agent asks for.
    pub(super) fn open_card(&mut self, content: CardContent, verdict_sender: VerdictSender) {
        if let Some(card) = self.state.expect_card(content) {
            // The reply to a question that outlives its turn goes to the agent as a new user message.
            let verdict_sender = if card.outlives_turn() { None } else { Some(verdict_sender) };
            self.relay().do_send(Open(card, verdict_sender));
        }
    }

    pub(super) fn withdraw_cards(&self, cards: impl Iterator<Item = PendingId>) {
        for card in cards {
            self.relay().do_send(Withdraw(card));
        }
    }

    /// Returns a future that is ready when the cards of a turn that is ending are in nobody's inbox.
    ///
    /// On a single node they leave the inbox as soon as they are withdrawn. Other nodes list cards from the store, so
    /// in a cluster this waits for the relay's write.
    pub(super) fn until_cards_closed(&self) -> LocalBoxFuture<'static, ()> {
        let mut closings = Vec::new();
        if self.worker.deps.settings.hosting.lists_cards_from_store && self.state.is_ending() {
            closings
                .extend(self.state.cards().ending_with_turn().map(|card| self.relay().send(Withdraw(card))));
        }
        Box::pin(async {
            join_all(closings).await;
        })
    }

    /// Returns what a call needs to check its steps against the policy, if `provider_id` names an agent.
    pub(super) fn step_audit(&self, provider_id: &str) -> Option<Box<StepAudit>> {
        let deps = &self.worker.deps;
        let provider = deps.providers.catalog.get(provider_id).ok().filter(|provider| provider.is_agent())?;
        Some(Box::new(StepAudit {
            store: deps.store.clone(),
            policy: provider.approvals.clone(),
            provider: provider.id.clone(),
            conversation: self.state.conversation().id,
            author: self.turn.as_ref()?.author.clone(),
        }))
    }

    /// Stops the runs that an earlier actor left going, so that no agent waits for a decision that cannot come.
    pub(super) fn abandon_runs(&self) {
        for (provider_id, session) in &self.state.conversation().sessions {
            // `run` is set from just before a prompt is sent until the agent says that its run is over.
            if session.run.is_some()
                && let Ok(provider) = self.worker.provider(provider_id)
            {
                provider.do_send(Abandon(session.clone()));
            }
        }
    }

    /// Has the agent's session titled, if the running turn has just succeeded. The turn's end waits for that.
    pub(super) fn title_session(&mut self) {
        let Some(name) = self.title_request() else { return };
        self.state.handle(TurnInput::TitleStarted, &mut self.event_log);
        let named = self.worker.naming.send(name);
        self.new_alarms.push(Box::pin(named.map(|_| Alarm::TitleEnded)));
    }

    /// Returns the message for the naming actor. There is none for an LLM, a thread or a user message without text.
    fn title_request(&self) -> Option<Name> {
        let record = self.state.conversation();
        let (provider_id, user_message) = self.state.succeeded_turn()?;
        let session = record.sessions.get(&provider_id)?.id.clone();
        // Only a thread has a `parent`.
        if record.parent.is_some() || !user_message.has_words() {
            return None;
        }
        let provider = self.worker.deps.providers.catalog.get(&provider_id).ok()?;
        // An agent that rejects duplicate titles gets the end of the conversation's id added.
        let suffix = provider.backend.capabilities().unique_titles.then_some(record.id);
        let title = session_title(&user_message.joined_text(), suffix);
        let key = SessionKey { conversation: record.id, provider: provider_id, session: session.clone() };
        let set_title = move || {
            async move {
                match (provider.backend.agent(), provider.client()) {
                    (Some(agent), Ok(http)) => agent.title(&http, &session, &title).await,
                    _ => TitleResult::Unreachable,
                }
            }
            .boxed_local()
        };
        Some(Name { key, call: Box::new(set_title) })
    }
}
