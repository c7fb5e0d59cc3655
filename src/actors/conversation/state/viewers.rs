//! What a reader gets, and how a viewer joins.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::State;
use crate::actors::conversation::commands::Submit;
use crate::fanout::CatchUp;
use crate::fanout::Follow;
use crate::fanout::Subscriber;
use crate::model::{
    Conversation, ConversationView, Event, EventId, Message, MessageView, PAGE_BYTES, PAGE_SIZE, Pending,
    Role, Status, TurnId,
};

/// A conversation as a reader gets it.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub conversation: Conversation,
    pub messages: Vec<Arc<Message>>,
    pub pending: Vec<Arc<Pending>>,
}

impl Page {
    /// About how many bytes its view has.
    pub fn size(&self) -> usize {
        self.messages.iter().map(|message| message.size()).sum()
    }

    pub fn view(&self) -> ConversationView<'_> {
        ConversationView::new(&self.conversation, &self.messages, &self.pending)
    }
}

impl State {
    /// The newest messages, with the answer in progress as far as its events have gone.
    pub fn page(&self) -> Page {
        let current = |message: &Arc<Message>| match &self.running {
            Some(running) if message.status == Status::Streaming => Arc::new(running.answer()),
            _ => message.clone(),
        };
        let messages = self.messages().skip(self.page_start()).map(current).collect();
        Page { conversation: self.conversation.clone(), messages, pending: self.cards.shown().to_vec() }
    }

    /// Where in the branch the newest page begins. It has the queued messages and the running turn, and
    /// otherwise whole turns until it is full, as a page from the store has.
    pub(super) fn page_start(&self) -> usize {
        let mut count = self.queue.len();
        let mut bytes: usize = self.queue.iter().map(|message| message.size()).sum();
        let mut lacks_running = self.running.is_some();
        for (index, message) in self.branch.iter().enumerate().rev() {
            count += 1;
            bytes += message.size();
            lacks_running &= message.status != Status::Streaming;
            // One more turn would have two more messages.
            let is_full = count + 2 > PAGE_SIZE || bytes >= PAGE_BYTES;
            if is_full && message.role == Role::User && !lacks_running {
                return index;
            }
        }
        0
    }

    /// The last message of `turn`, if that is loaded.
    pub fn last_of(&self, turn: TurnId) -> Option<Arc<Message>> {
        self.messages().rfind(|message| message.turn == turn).cloned()
    }

    /// `last` is the last message of the turn that it follows.
    pub fn follow(&self, Follow { attempt, turn, cursor, remote }: Follow, last: Option<&Message>) {
        let briefing = match (turn, last) {
            (None, _) => self.event_log.replay(cursor, None).unwrap_or_else(|| self.snapshot()),
            (Some(_), Some(last)) => self.briefing_on(last, cursor),
            (Some(_), None) => CatchUp { is_over: true, ..self.event_log.up_to_date() },
        };
        self.event_log.subscribers.reply_to_follow(attempt, briefing, remote);
    }

    /// Notes that `turn` is about to have its first event, and lets `viewer` follow it.
    pub fn open(&mut self, turn: TurnId, submit: &Submit) {
        if submit.idempotency_key.is_some() || submit.turn.is_some() {
            self.openings.insert(turn, self.event_log.last());
        }
        submit.viewer.iter().for_each(|viewer| {
            self.event_log.subscribers.attach_to_turn(viewer, turn, &self.event_log.up_to_date())
        });
    }

    /// Lets `viewer` follow the turn whose last message is `last`.
    pub fn rejoin(&self, last: &Message, viewer: &Arc<Subscriber>) {
        self.event_log.subscribers.attach_to_turn(viewer, last.turn, &self.briefing_on(last, None));
    }

    /// Tells viewers that nothing more happens until the conversation is loaded again.
    pub fn rest(&self) {
        self.event_log.announce_unload(self.conversation.epoch);
    }

    /// A turn's events after `cursor`, or else from its first, if those are held.
    fn briefing_on(&self, last: &Message, cursor: Option<EventId>) -> CatchUp {
        let (turn, is_over) = (Some(last.turn), !last.status.is_open());
        let replayed = self.event_log.replay(cursor.max(self.openings.get(&last.turn).copied()), turn);
        let summed_up = || match is_over {
            true => self.event_log.summary(turn, Event::ending(MessageView::new(last, &self.conversation))),
            false => self.snapshot(),
        };
        CatchUp { is_over, ..replayed.unwrap_or_else(summed_up) }
    }

    fn snapshot(&self) -> CatchUp {
        let page = self.page();
        self.event_log.snapshot(|| Event::Snapshot { conversation: page.view() })
    }
}
