//! How a conversation's actor starts, also after a crash, and the ways in which it stops.

use super::Driver;
use super::turn_resources::TurnResources;
use crate::actors::conversation::alarm::Alarm;
use crate::actors::conversation::error::CommandError;
use crate::actors::conversation::exit::Exit;
use crate::actors::conversation::state::{NamedDecision, OpenTurnCause};
use crate::model::{Channel, Message, Status};
use crate::relay::Forget;
use crate::store::StoreError;

impl Driver {
    /// Ends any turn that an earlier actor left open, and starts the first queued turn.
    pub async fn start(&mut self, cause: OpenTurnCause) {
        self.set_alarm(self.worker.deps.settings.idle_timeout, Alarm::CheckIdle);
        if let Some(answer) = self.state.answer_so_far() {
            if let Err(error) = Box::pin(self.recover_decisions(&answer)).await {
                // The directory loads the conversation again after a pause.
                return self.stop(Exit::Unreadable(error));
            }
            // After a panic, dropping the turn's own reservation has already recorded its usage.
            if let OpenTurnCause::Restart = cause {
                self.turn = self.readmit(&answer);
            }
            // This tells the agents to stop the runs that the earlier actor left going.
            self.abandon_runs();
        }
        self.advance_or_retry().await;
    }

    /// Stores the conversation's tombstone, and stops the actor.
    pub async fn delete(&mut self) -> Result<(), CommandError> {
        self.commit(self.state.delete()).await?;
        self.turn = None;
        self.withdraw_cards(self.state.cards().all());
        // `Gone` tells the directory that the conversation no longer exists.
        self.stop(Exit::Gone);
        Ok(())
    }

    /// Stops so that another node can take over, unless a turn is running.
    pub fn hand_over(&mut self) {
        if !self.state.is_running() {
            self.stop(Exit::Idle);
        }
    }

    /// Ends the running turn as interrupted.
    pub async fn interrupt(&mut self) {
        // `None` means whichever turn is running.
        self.state.stop(None, Status::Interrupted);
        self.advance_or_retry().await;
    }

    /// Stops at once. The node that has the lease now ends the running turn, and records its usage.
    pub fn stop_after_lost_lease(&mut self) {
        if let Some(turn) = self.turn.take() {
            if let Some(call) = turn.call {
                call.abort();
            }
            if let Ok(reservation) = turn.reservation {
                // This frees the reservation without recording any usage.
                reservation.void();
            }
        }
        self.stop(Exit::LeaseLost);
    }

    /// Has the actor stop once it has handled the current message.
    pub(super) fn stop(&mut self, exit: Exit) {
        if let Exit::Idle = exit {
            self.event_log.announce_unload(self.state.conversation().epoch);
        }
        // In a cluster, the relay drops the cards without settling them, and the next host takes them from the store. A
        // deleted conversation's cards are being withdrawn instead.
        if self.worker.deps.settings.hosting.keeps_cards_with_actor && !matches!(exit, Exit::Gone) {
            for card in self.state.cards().all() {
                self.relay().do_send(Forget(card));
            }
        }
        self.exit = Some(exit);
    }

    /// Adds the turn's stored decisions to the open answer's steps, since its checkpoints may have missed some.
    async fn recover_decisions(&mut self, answer: &Message) -> Result<(), StoreError> {
        let record = self.state.conversation();
        if record.sessions.is_empty() {
            // Only an agent has cards, and its session is stored before its prompt is sent.
            return Ok(());
        }
        for decision in self.worker.deps.store.decisions_of_turn(&record.owner, answer).await? {
            // `by` is the person who decided, if one did.
            let decider_name = decision.by.as_ref().and_then(|user| self.name_of(user));
            self.state.recover_decision(&NamedDecision { decision: &decision, decider_name });
        }
        Ok(())
    }

    /// Makes the resources of a turn that a crash left open. Its usage is estimated from what was saved.
    fn readmit(&self, answer: &Message) -> Option<TurnResources> {
        let deps = &self.worker.deps;
        let mut reservation =
            deps.accounts.quotas.readmit(&answer.author, answer.provider.as_ref()?, answer.model.as_ref()?);
        let reasoning_len: usize = answer.written(Channel::Reasoning).map(|text| text.len()).sum();
        reservation.add_interrupted_call(self.state.history_text_len(), answer.text_len() + reasoning_len);
        Some(TurnResources::new(self.state.conversation(), answer, Ok(reservation), deps))
    }
}
