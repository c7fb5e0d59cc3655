//! Forks. A fork refers to the content of the conversation that it was made from, so content is stored only once.

use std::collections::HashMap;

use super::error::StoreError;
use super::handle::Store;
use super::outline::MessageInfo;
use super::sql::in_batches;
use super::statement::Statement;
use super::write::{Cell, Write};
use crate::model::{Conversation, ConversationId};

impl Store {
    /// Stores `fork`, a new conversation that begins with `branch`, which is a chain of the messages of `source`.
    /// Returns the bytes of content that the fork refers to.
    ///
    /// Only the actor of `source` may call this, so that `source` is not deleted meanwhile.
    pub async fn fork(
        &self,
        source: ConversationId,
        branch: &[MessageInfo],
        fork: &Conversation,
    ) -> Result<usize, StoreError> {
        // With `None`, `searchable` adds the fork's title to the search index.
        let mut write = Write::default().create(fork).searchable(fork.id, None);
        let mut bytes = 0;
        for message in branch {
            let parent = Cell::optional_text(message.parent);
            // In a fork of a fork, the row points straight to the conversation that has the content.
            let origin = Cell::text(message.origin.unwrap_or(source));
            // An open message is one that is queued or streaming, which a copied one never is.
            let is_open = Cell::Number(0);
            let row =
                vec![Cell::text(fork.id), Cell::text(message.id), parent, origin, is_open, no_content()];
            write = write.with(Statement::ForkMessage, row);
            bytes += message.size;
        }

        // Maps the id of each attachment of `source` to the conversation that has its content.
        let query = sqlx::query_as::<_, (String, String)>(
            "SELECT id, COALESCE(origin, conversation) FROM attachments WHERE conversation = $1",
        );
        let attachments = query.bind(source.to_string()).fetch_all(&self.readers).await?;
        let mut origins: HashMap<_, _> = attachments.into_iter().collect();
        // Only a message's content says which attachments it has, so the messages are read, a few at a time.
        for batch in in_batches(branch, |message| message.size) {
            if origins.is_empty() {
                break;
            }
            let messages = self.messages(source, batch).await?;
            // `attached.items` are a message's attachments.
            for item in messages.iter().flat_map(|message| &message.attached.items) {
                if let Some(origin) = origins.remove(&item.id.to_string()) {
                    let row =
                        vec![Cell::text(fork.id), Cell::text(item.id), Cell::text(origin), no_content()];
                    write = write.with(Statement::ForkAttachment, row);
                    bytes += item.size;
                }
            }
        }
        self.write(write).await?;
        Ok(bytes)
    }
}

/// The content column of a row that refers to its origin's content.
fn no_content() -> Cell {
    Cell::Text(Some(String::new()))
}
