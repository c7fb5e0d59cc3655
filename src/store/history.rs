//! Reading all of a conversation's branches or a single message, and storing and reading attachments.
//!
//! The usual read, of only the newest messages of the current branch, is in `read`.

use std::collections::HashMap;
use std::sync::Arc;

use sqlx::AssertSqlSafe;

use super::error::{StoreError, parse, parse_sized};
use super::handle::Store;
use super::read::{MESSAGE_COLUMNS, as_seen_in_fork};
use super::statement::Statement;
use super::write::{Cell, Write, json};
use crate::model::{Attachment, AttachmentId, ConversationId, Message, MessageId, Role, TurnId};

/// Every message of one conversation, on all of its branches.
pub struct Tree(HashMap<MessageId, Arc<Message>>);

impl Tree {
    /// The message `last` and its ancestors, oldest first. Empty if `last` is `None` or unknown.
    pub fn branch(&self, last: Option<MessageId>) -> Vec<Arc<Message>> {
        let get = |id: Option<MessageId>| self.0.get(&id?);
        let mut branch: Vec<_> =
            std::iter::successors(get(last), |message| get(message.parent)).cloned().collect();
        branch.reverse();
        branch
    }

    /// The answer of `turn`, or its user message if it has no answer yet.
    pub fn last_of(&self, turn: TurnId) -> Option<Arc<Message>> {
        let messages_of_turn = || self.0.values().filter(|message| message.turn == turn);
        let answer = messages_of_turn().find(|message| message.role == Role::Assistant);
        answer.or_else(|| messages_of_turn().next()).cloned()
    }
}

impl Write {
    /// Stores an attachment's content. Its title, kind and size are in the message that it belongs to.
    pub fn attachment(self, conversation: ConversationId, item: &Attachment) -> Self {
        self.with(
            Statement::SaveAttachment,
            vec![Cell::text(conversation), Cell::text(item.id), Cell::json(&item.content())],
        )
    }

    pub fn delete_attachment(self, conversation: ConversationId, item: AttachmentId) -> Self {
        self.with(Statement::DeleteAttachment, vec![Cell::text(conversation), Cell::text(item)])
    }
}

impl Store {
    /// Reads every message of a conversation. [`Store::outline`] does so without the content.
    pub async fn tree(&self, conversation: ConversationId) -> Result<Tree, StoreError> {
        // Fetching a row costs more than parsing it, so messages come joined into JSON arrays, one for each group.
        // - `substr(id, 26)` is the last character of an id. It splits the messages into up to 32 groups, which keeps
        //   each array within the database's limit on the size of a value.
        // - `origin IS NULL` separates the conversation's own messages from those that it inherited as a fork.
        //   `COUNT(origin)` counts the inherited ones, so it is 0 for a group of its own messages.
        let query = sqlx::query_as::<_, (String, i64)>(
            "SELECT '[' || string_agg(body, ',') || ']', COUNT(origin) FROM full_messages
             WHERE conversation = $1 GROUP BY substr(id, 26), origin IS NULL",
        );
        let groups = query.bind(conversation.to_string()).fetch_all(&self.readers).await?;
        let bytes = groups.iter().map(|(bodies, _)| bodies.len()).sum();
        // This runs the closure on the blocking pool if there is much to parse.
        parse_sized(bytes, move || {
            let mut tree = HashMap::new();
            for (bodies, inherited_count) in groups {
                let is_inherited = inherited_count > 0;
                for message in parse::<Vec<Message>>(&bodies)? {
                    let message = if is_inherited { as_seen_in_fork(message) } else { message };
                    tree.insert(message.id, Arc::new(message));
                }
            }
            Ok(Tree(tree))
        })
        .await
    }

    /// One message, on any branch.
    pub async fn message(
        &self,
        conversation: ConversationId,
        message: MessageId,
    ) -> Result<Option<Arc<Message>>, StoreError> {
        let sql =
            format!("SELECT {MESSAGE_COLUMNS} FROM full_messages m WHERE conversation = $1 AND id = $2");
        let query =
            sqlx::query_as(AssertSqlSafe(sql)).bind(conversation.to_string()).bind(message.to_string());
        Ok(self.read_messages(query).await?.pop())
    }

    /// The user message with this idempotency key, and its answer if it has one, on whatever branch. A client gives a
    /// message such a key so that sending it twice starts only one turn.
    pub async fn turn_by_key(
        &self,
        conversation: ConversationId,
        key: &str,
    ) -> Result<Vec<Arc<Message>>, StoreError> {
        // `asked` is the user message, and `m` its answer. `CROSS JOIN` makes SQLite read them in that order. The key
        // is stored as a JSON string, like all text from outside.
        let query = sqlx::query_scalar(
            "WITH asked AS (SELECT id, body FROM messages WHERE conversation = $1 AND idempotency_key = $2)
             SELECT body FROM asked UNION ALL
             SELECT m.body FROM asked CROSS JOIN messages m WHERE m.conversation = $1 AND m.parent = asked.id",
        );
        self.records(query.bind(conversation.to_string()).bind(json(key))).await
    }

    /// An attachment's content: its text, or an image's URL.
    pub async fn attachment(
        &self,
        conversation: ConversationId,
        item: AttachmentId,
    ) -> Result<Option<Arc<str>>, StoreError> {
        let query =
            sqlx::query_scalar("SELECT content FROM full_attachments WHERE conversation = $1 AND id = $2");
        self.record(query.bind(conversation.to_string()).bind(item.to_string())).await
    }

    /// The stored bytes of an attachment's content, or `None` if there is no such attachment.
    pub async fn attachment_size(
        &self,
        conversation: ConversationId,
        item: AttachmentId,
    ) -> Result<Option<usize>, StoreError> {
        let query = sqlx::query_scalar::<_, i64>(
            "SELECT size FROM full_attachments WHERE conversation = $1 AND id = $2",
        );
        let size = query.bind(conversation.to_string()).bind(item.to_string()).fetch_optional(&self.readers);
        Ok(size.await?.map(|size| size as usize))
    }

    /// Loads the content of each of `items` that does not have it in memory yet.
    pub async fn load_attachments(
        &self,
        conversation: ConversationId,
        items: impl IntoIterator<Item = &Attachment>,
    ) -> Result<(), StoreError> {
        // `content` is a cell that can be set once. It is empty in an attachment that was read with its message.
        for item in items.into_iter().filter(|item| item.content.get().is_none()) {
            let Some(content) = self.attachment(conversation, item.id).await? else {
                return Err(StoreError::Corrupt(format!("the attachment {} is missing", item.id)));
            };
            // Another task may have loaded the same content meanwhile.
            let _ = item.content.set(content);
        }
        Ok(())
    }
}
