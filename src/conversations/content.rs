//! Reading a conversation's stored messages and attachments. Every role may do so.

use std::sync::Arc;

use super::handle::ConversationHandle;
use crate::model::{AttachmentId, ConversationId, Message, MessageId};
use crate::store::{MessageInfo, Outline, Store, StoreError};

/// Reads one conversation from the store, without going through its actor. An answer that is still being
/// written is empty here. The actor's `Read` command gives its text so far.
#[derive(Clone)]
pub struct StoredContent {
    store: Store,
    id: ConversationId,
}

impl ConversationHandle {
    pub fn stored_content(&self) -> StoredContent {
        StoredContent { store: self.conversations.store.clone(), id: self.conversation }
    }
}

impl StoredContent {
    /// The id, parent and size of every message, on every branch.
    pub async fn outline(&self) -> Result<Outline, StoreError> {
        self.store.outline(self.id).await
    }

    /// The parent and size of one message.
    pub async fn message_info(&self, message: MessageId) -> Result<Option<MessageInfo>, StoreError> {
        self.store.message_info(self.id, message).await
    }

    pub async fn message(&self, message: MessageId) -> Result<Option<Arc<Message>>, StoreError> {
        self.store.message(self.id, message).await
    }

    pub async fn messages(&self, wanted: &[MessageInfo]) -> Result<Vec<Arc<Message>>, StoreError> {
        self.store.messages(self.id, wanted).await
    }

    /// The page of messages that ends with `last`.
    pub async fn page(&self, last: MessageId) -> Result<Vec<Arc<Message>>, StoreError> {
        self.store.page(self.id, last).await
    }

    /// The bytes that [`StoredContent::page`] would read.
    pub async fn page_size(&self, last: MessageId) -> Result<usize, StoreError> {
        self.store.page_size(self.id, last).await
    }

    /// An attachment's text, or the URL of its image.
    pub async fn attachment(&self, attachment: AttachmentId) -> Result<Option<Arc<str>>, StoreError> {
        self.store.attachment(self.id, attachment).await
    }

    /// The bytes that [`StoredContent::attachment`] would read.
    pub async fn attachment_size(&self, attachment: AttachmentId) -> Result<Option<usize>, StoreError> {
        self.store.attachment_size(self.id, attachment).await
    }
}
