//! The reply to `Read`. It can travel between nodes. Its receiver turns it into JSON, so the actor is not held up.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Conversation, ConversationView, Message, Pending};

/// A conversation's record, with one page of its messages and its open cards.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub conversation: Conversation,
    /// Oldest first. Queued messages come last.
    pub messages: Vec<Arc<Message>>,
    /// The open cards.
    pub pending: Vec<Arc<Pending>>,
}

impl Page {
    /// Returns roughly how many bytes the page's view has.
    pub fn size(&self) -> usize {
        self.messages.iter().map(|message| message.size()).sum()
    }

    /// Returns the page in the form that clients get.
    pub fn view(&self) -> ConversationView<'_> {
        ConversationView::new(&self.conversation, &self.messages, &self.pending)
    }
}
