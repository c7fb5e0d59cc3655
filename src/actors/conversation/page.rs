//! What a reader gets of a conversation. It can travel between nodes, and is turned into JSON off the actor.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Conversation, ConversationView, Message, Pending};

/// A conversation's record, with one page of its messages and its open cards.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub conversation: Conversation,
    /// Oldest first. Queued messages come last.
    pub messages: Vec<Arc<Message>>,
    pub pending: Vec<Arc<Pending>>,
}

impl Page {
    /// Returns roughly how many bytes the page's view has.
    pub fn size(&self) -> usize {
        self.messages.iter().map(|message| message.size()).sum()
    }

    pub fn view(&self) -> ConversationView<'_> {
        ConversationView::new(&self.conversation, &self.messages, &self.pending)
    }
}
