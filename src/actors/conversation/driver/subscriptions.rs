//! Reading a conversation, and bringing a subscriber up to date so that it can follow the live events.
//!
//! A subscriber gets exactly the events that it missed if the event log still has them. Otherwise it gets a snapshot,
//! or only the last event of a turn that has ended.
//!
//! To *attach* a subscriber is to send it that catch-up, and from then on every new event.

use tokio::time::Instant;

use super::Driver;
use crate::actors::conversation::commands::Submit;
use crate::actors::conversation::error::CommandError;
use crate::actors::conversation::page::Page;
use crate::fanout::{CatchUp, Follow};
use crate::model::{Event, EventId, Message, MessageView, TurnId};

impl Driver {
    pub fn read(&mut self) -> Page {
        self.last_used = Instant::now();
        self.state.page()
    }

    /// Attaches a subscriber to the whole conversation, or to one turn.
    pub async fn follow(&self, follow: Follow) -> Result<(), CommandError> {
        // `attempt` says which waiting subscriber the reply is for. `remote` is the link to its node, if it is
        // connected to another one.
        let Follow { attempt, turn, cursor, remote } = follow;
        let catch_up = match turn {
            None => self.event_log.replay(cursor, None).unwrap_or_else(|| self.snapshot()),
            Some(turn) => match self.last_message_of(turn).await? {
                Some(last_message) => self.catch_up_on_turn(&last_message, cursor),
                // There is no such turn, so the subscription ends with no events.
                None => CatchUp { is_over: true, ..self.event_log.up_to_date() },
            },
        };
        self.event_log.subscribers.reply_to_follow(attempt, catch_up, remote);
        Ok(())
    }

    /// Attaches the sender of a user message to its turn, just before the turn's first event.
    pub(super) fn attach_to_new_turn(&mut self, submit: &Submit, turn: TurnId) {
        // A message with an idempotency key or a turn id may be sent again, and its sender then needs the turn's events
        // from the first. No other message needs its cursor kept.
        if submit.idempotency_key.is_some() || submit.turn.is_some() {
            self.turn_cursors.insert(turn, self.event_log.last());
        }
        if let Some(subscriber) = &submit.subscriber {
            self.event_log.subscribers.attach_to_turn(subscriber, turn, &self.event_log.up_to_date());
        }
    }

    /// Attaches the sender of a repeated user message to the turn that the message already has.
    pub(super) fn attach_to_repeated_turn(&self, submit: &Submit, last_message: &Message) {
        if let Some(subscriber) = &submit.subscriber {
            let catch_up = self.catch_up_on_turn(last_message, None);
            self.event_log.subscribers.attach_to_turn(subscriber, last_message.turn, &catch_up);
        }
    }

    /// Returns the events of a turn after `cursor`, or from the turn's first if there is no cursor.
    fn catch_up_on_turn(&self, last_message: &Message, cursor: Option<EventId>) -> CatchUp {
        let turn = last_message.turn;
        let is_over = !last_message.status.is_open();
        // `None` is less than any `Some`, so this is the later of the two, or whichever is known.
        let cursor = cursor.max(self.turn_cursors.get(&turn).copied());
        let catch_up = match self.event_log.replay(cursor, Some(turn)) {
            Some(replayed) => replayed,
            None if is_over => {
                let answer = MessageView::new(last_message, self.state.conversation());
                // The turn's last event has the whole answer, so it stands for all the others.
                self.event_log.summary(Some(turn), Event::ending(answer))
            }
            None => self.snapshot(),
        };
        CatchUp { is_over, ..catch_up }
    }

    fn snapshot(&self) -> CatchUp {
        let page = self.state.page();
        self.event_log.snapshot(|| Event::Snapshot { conversation: page.view() })
    }
}
