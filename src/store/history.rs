//! A conversation beyond its newest page: attachments, other branches, threads; and a user's preferences.

use std::collections::HashMap;
use std::sync::Arc;

use sqlx::AssertSqlSafe;

use super::read::{MESSAGE_COLUMNS, in_fork};
use super::write::{Cell, Statement, id, json};
use super::{Store, StoreError, Write, parse, parse_sized};
use crate::model::{
    Attachment, AttachmentId, ConversationId, Message, MessageId, Preferences, Role, TurnId, UserId,
};

/// Every message of one conversation, on all of its branches.
pub struct Tree(HashMap<MessageId, Arc<Message>>);

impl Tree {
    /// From the first message to `last`.
    pub fn branch(&self, last: Option<MessageId>) -> Vec<Arc<Message>> {
        let get = |id: Option<MessageId>| self.0.get(&id?);
        let mut branch: Vec<_> =
            std::iter::successors(get(last), |message| get(message.parent)).cloned().collect();
        branch.reverse();
        branch
    }

    /// The answer of `turn`, or its user's message if it has no answer yet.
    pub fn last_of(&self, turn: TurnId) -> Option<Arc<Message>> {
        let of_turn = self.0.values().filter(|message| message.turn == turn);
        of_turn.max_by_key(|message| message.role == Role::Assistant).cloned()
    }
}

impl Write {
    pub fn attachment(self, conversation: ConversationId, item: &Attachment) -> Self {
        self.with(Statement::SaveAttachment, vec![id(conversation), id(item.id), Cell::json(&item.content())])
    }

    pub fn delete_attachment(self, conversation: ConversationId, item: AttachmentId) -> Self {
        self.with(Statement::DeleteAttachment, vec![id(conversation), id(item)])
    }

    pub fn preferences(self, user: &UserId, preferences: &Preferences) -> Self {
        self.with(Statement::SavePreferences, vec![id(user.as_str()), Cell::json(preferences)])
    }
}

impl Store {
    pub async fn tree(&self, conversation: ConversationId) -> Result<Tree, StoreError> {
        // A row costs more to fetch than to read, so they come joined, in groups that SQL's limits allow.
        let query = sqlx::query_as::<_, (String, i64)>(
            "SELECT '[' || string_agg(body, ',') || ']', COUNT(origin) FROM full_messages
             WHERE conversation = $1 GROUP BY substr(id, 26), origin IS NULL",
        );
        let groups = query.bind(conversation.to_string()).fetch_all(&self.readers).await?;
        let bytes = groups.iter().map(|(bodies, _)| bodies.len()).sum();
        parse_sized(bytes, move || {
            let mut tree = HashMap::new();
            for (bodies, forked) in groups {
                for message in parse::<Vec<Message>>(&bodies)? {
                    tree.insert(message.id, Arc::new(if forked > 0 { in_fork(message) } else { message }));
                }
            }
            Ok(Tree(tree))
        })
        .await
    }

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

    /// The message with this idempotency key, and its answer if it has one, on whatever branch.
    pub async fn turn_by_key(
        &self,
        conversation: ConversationId,
        key: &str,
    ) -> Result<Vec<Arc<Message>>, StoreError> {
        let query = sqlx::query_scalar(
            "WITH asked AS (SELECT id, body FROM messages WHERE conversation = $1 AND idempotency_key = $2)
             SELECT body FROM asked UNION ALL
             SELECT m.body FROM asked CROSS JOIN messages m WHERE m.conversation = $1 AND m.parent = asked.id",
        );
        self.records(query.bind(conversation.to_string()).bind(json(key))).await
    }

    pub async fn attachment(
        &self,
        conversation: ConversationId,
        item: AttachmentId,
    ) -> Result<Option<Arc<str>>, StoreError> {
        let query =
            sqlx::query_scalar("SELECT content FROM full_attachments WHERE conversation = $1 AND id = $2");
        Ok(self.records(query.bind(conversation.to_string()).bind(item.to_string())).await?.pop())
    }

    /// In bytes, or `None` if there is no such attachment.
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

    /// Gives each of `items` its content, unless it has it.
    pub async fn fill(
        &self,
        conversation: ConversationId,
        items: impl IntoIterator<Item = &Attachment>,
    ) -> Result<(), StoreError> {
        for item in items.into_iter().filter(|item| item.content.get().is_none()) {
            let missing = || StoreError::Corrupt(format!("the attachment {} is missing", item.id));
            let _ = item.content.set(self.attachment(conversation, item.id).await?.ok_or_else(missing)?);
        }
        Ok(())
    }

    pub async fn preferences(&self) -> Result<HashMap<UserId, Arc<Preferences>>, StoreError> {
        let query =
            sqlx::query_as::<_, (String, String)>("SELECT id, preferences FROM users WHERE body IS NOT NULL");
        let rows = query.fetch_all(&self.readers).await?;
        rows.into_iter().map(|(id, body)| Ok((UserId(id.into()), parse(&body)?))).collect()
    }
}
