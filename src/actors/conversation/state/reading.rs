//! Which of a conversation's messages are in memory, and the page of them that a reader gets.
//!
//! Reading needs only the newest page. Starting a turn needs the whole branch, which the driver loads first.

use std::sync::Arc;

use super::conversation::State;
use crate::actors::conversation::page::Page;
use crate::model::{Message, MessageId, PAGE_BYTES, PAGE_SIZE, Role, Status, TurnId};

/// A branch over this size does not stay in memory between turns.
const LARGE_HISTORY_BYTES: usize = 8 << 20;

impl State {
    /// Returns the newest messages, with the running answer as far as its events have gone.
    pub fn page(&self) -> Page {
        let up_to_date = |message: &Arc<Message>| match &self.running {
            Some(running) if message.status == Status::Streaming => Arc::new(running.answer_so_far()),
            _ => message.clone(),
        };
        Page {
            conversation: self.conversation.clone(),
            messages: self.messages().skip(self.page_start()).map(up_to_date).collect(),
            // The cards that wait for a person.
            pending: self.cards.open().to_vec(),
        }
    }

    /// Returns the last message of `turn`, if that is loaded.
    pub fn last_message_of(&self, turn: TurnId) -> Option<Arc<Message>> {
        self.messages().rfind(|message| message.turn == turn).cloned()
    }

    /// Returns the turns that wait to start.
    pub fn queued_turns(&self) -> impl Iterator<Item = TurnId> {
        self.queue.iter().map(|message| message.turn)
    }

    /// Returns the newest message of the branch that is not loaded, if there is one.
    pub fn newest_unloaded(&self) -> Option<MessageId> {
        self.branch.first()?.parent
    }

    /// Adds the messages up to [`State::newest_unloaded`], which come oldest first.
    pub fn prepend_history(&mut self, earlier: Vec<Arc<Message>>) {
        self.branch.splice(..0, earlier);
    }

    pub fn has_large_history(&self) -> bool {
        let bytes: usize = self.branch.iter().map(|message| message.size()).sum();
        bytes > LARGE_HISTORY_BYTES
    }

    /// Keeps only the newest page in memory, unless a turn has begun since `head` was the last message.
    pub fn unload_history(&mut self, head: MessageId) {
        if self.is_idle() && self.conversation.head == Some(head) {
            self.branch.drain(..self.page_start());
        }
    }

    /// Returns the loaded branch, and then the queue.
    pub(super) fn messages(&self) -> impl DoubleEndedIterator<Item = &Arc<Message>> {
        self.branch.iter().chain(&self.queue)
    }

    /// Returns the index in the branch at which the newest page begins.
    ///
    /// The page always has the queued messages and the running turn. Beyond those it has whole turns until it is
    /// full, as a page from the store has.
    fn page_start(&self) -> usize {
        let mut count = self.queue.len();
        let mut bytes: usize = self.queue.iter().map(|message| message.size()).sum();
        let mut lacks_running_turn = self.running.is_some();
        for (index, message) in self.branch.iter().enumerate().rev() {
            count += 1;
            bytes += message.size();
            if message.status == Status::Streaming {
                lacks_running_turn = false;
            }
            // One more turn would have two more messages.
            // `PAGE_SIZE` is the most messages in a page.
            let is_full = count + 2 > PAGE_SIZE || bytes >= PAGE_BYTES;
            if is_full && message.role == Role::User && !lacks_running_turn {
                return index;
            }
        }
        0
    }
}
