//! What a reader gets, and how a viewer joins.

use std::sync::Arc;

use super::State;
use crate::actors::Viewer;
use crate::actors::conversation::commands::Submit;
use crate::model::{
    Conversation, ConversationView, Event, EventId, Message, MessageView, PAGE_SIZE, Pending, Status, TurnId,
};

/// A conversation as a reader gets it.
pub struct Page {
    pub conversation: Conversation,
    pub messages: Vec<Arc<Message>>,
    pub pending: Vec<Arc<Pending>>,
}

impl Page {
    pub fn view(&self) -> ConversationView<'_> {
        ConversationView::new(&self.conversation, &self.messages, &self.pending)
    }
}

impl State {
    /// The newest messages, with the answer in progress as far as its events have gone.
    pub fn page(&self) -> Page {
        let older = (self.branch.len() + self.queue.len()).saturating_sub(PAGE_SIZE);
        let current = |message: &Arc<Message>| match &self.running {
            Some(running) if message.status == Status::Streaming => Arc::new(running.answer()),
            _ => message.clone(),
        };
        let messages = self.messages().skip(older).map(current).collect();
        Page { conversation: self.conversation.clone(), messages, pending: self.cards.shown().to_vec() }
    }

    /// Gives `viewer` what it missed since `cursor`, or else a snapshot, and then every event.
    pub fn subscribe(&self, viewer: &Arc<Viewer>, cursor: Option<EventId>) {
        if !cursor.is_some_and(|cursor| self.journal.replay(viewer, cursor, None)) {
            self.snapshot(viewer);
        }
        self.journal.seat(viewer, None);
    }

    /// Notes that `turn` is about to have its first event, and lets `viewer` follow it.
    pub fn open(&mut self, turn: TurnId, submit: &Submit) {
        if submit.idempotency_key.is_some() {
            self.openings.insert(turn, self.journal.last());
        }
        submit.viewer.iter().for_each(|viewer| self.journal.seat(viewer, Some(turn)));
    }

    /// Lets `viewer` follow the turn whose last message is `last`: from its first event, if that is held.
    pub fn rejoin(&self, last: &Message, viewer: &Arc<Viewer>) {
        let turn = Some(last.turn);
        let replayed = self.openings.get(&last.turn).is_some_and(|&at| self.journal.replay(viewer, at, turn));
        match (replayed, last.status.is_open()) {
            (false, false) => {
                self.journal.brief(viewer, turn, Event::ending(MessageView::new(last, &self.conversation)))
            }
            (false, true) => self.snapshot(viewer),
            (true, _) => {}
        }
        if last.status.is_open() { self.journal.seat(viewer, turn) } else { viewer.dismiss() }
    }

    fn snapshot(&self, viewer: &Viewer) {
        self.journal.brief(viewer, None, Event::Snapshot { conversation: self.page().view() });
    }
}
