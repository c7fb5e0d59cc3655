//! Forks. A fork refers to the content of the conversation that it was made from, so that is stored once.

use std::collections::HashMap;

use super::write::{Cell, Statement, id};
use super::{MessageInfo, Store, StoreError, Write, in_batches};
use crate::model::{Conversation, ConversationId};

impl Store {
    /// Stores `fork` with the messages `branch` of `source`. Only the actor of `source` may call this, so that
    /// `source` is not deleted meanwhile. Returns the bytes of content that the fork refers to.
    pub async fn fork(
        &self,
        source: ConversationId,
        branch: &[MessageInfo],
        fork: &Conversation,
    ) -> Result<usize, StoreError> {
        let mut write = Write::default().create(fork).searchable(fork.id, None);
        let mut bytes = 0;
        for message in branch {
            let parent = Cell::Text(message.parent.map(|parent| parent.to_string()));
            let origin = id(message.origin.unwrap_or(source));
            let row = vec![id(fork.id), id(message.id), parent, origin, Cell::Number(0), no_content()];
            write = write.with(Statement::ForkMessage, row);
            bytes += message.size;
        }

        let query = sqlx::query_as::<_, (String, String)>(
            "SELECT id, COALESCE(origin, conversation) FROM attachments WHERE conversation = $1",
        );
        let mut origins: HashMap<_, _> =
            query.bind(source.to_string()).fetch_all(&self.readers).await?.into_iter().collect();
        // Only a message's content says which attachments it has.
        for batch in in_batches(branch, |message| message.size) {
            if origins.is_empty() {
                break;
            }
            let messages = self.messages(source, batch).await?;
            for item in messages.iter().flat_map(|message| &message.attached.items) {
                if let Some(origin) = origins.remove(&item.id.to_string()) {
                    let row = vec![id(fork.id), id(item.id), id(origin), no_content()];
                    write = write.with(Statement::ForkAttachment, row);
                    bytes += item.size;
                }
            }
        }
        self.write(write).await?;
        Ok(bytes)
    }
}

fn no_content() -> Cell {
    Cell::Text(Some(String::new()))
}
