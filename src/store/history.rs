//! A conversation beyond its newest page: attachments, other branches, threads; and a user's preferences.

use std::collections::HashMap;
use std::sync::Arc;

use super::write::{Cell, Statement, id, json};
use super::{Store, StoreError, Write, parse};
use crate::model::{
    Attachment, AttachmentId, Conversation, ConversationId, Message, MessageId, Preferences, UserId,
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

    /// The end of the branch through `message` that was last written to.
    pub fn tip(&self, message: MessageId) -> Option<MessageId> {
        let mut children = HashMap::<_, Vec<_>>::new();
        self.0.values().for_each(|child| children.entry(child.parent).or_default().push(child.id));
        let (mut unvisited, mut tips) =
            (vec![self.0.get(&message).filter(|m| !m.status.is_open())?.id], Vec::new());
        while let Some(id) = unvisited.pop() {
            match children.remove(&Some(id)) {
                Some(below) => unvisited.extend(below),
                None => tips.push(id),
            }
        }
        tips.into_iter().max_by_key(|tip| tip.created_at())
    }

    /// Oldest first.
    pub fn into_messages(self) -> Vec<Arc<Message>> {
        let mut messages: Vec<_> = self.0.into_values().collect();
        messages.sort_by_key(|message| (message.id.created_at(), message.provider.is_some()));
        messages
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
        let query = sqlx::query_scalar(
            "SELECT '[' || string_agg(body, ',') || ']' FROM messages WHERE conversation = $1 GROUP BY substr(id, 26)",
        );
        let groups: Vec<String> = query.bind(conversation.to_string()).fetch_all(&self.readers).await?;
        let read = move || {
            let groups = groups
                .iter()
                .map(|group| parse::<Vec<Arc<Message>>>(group))
                .collect::<Result<Vec<_>, _>>()?;
            Ok(Tree(groups.into_iter().flatten().map(|message| (message.id, message)).collect()))
        };
        tokio::task::spawn_blocking(read).await.map_err(|_| StoreError::Closed)?
    }

    pub async fn message(
        &self,
        conversation: ConversationId,
        message: MessageId,
    ) -> Result<Option<Arc<Message>>, StoreError> {
        Ok(self.branch(conversation, message, 1).await?.pop())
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
        let query = sqlx::query_scalar("SELECT content FROM attachments WHERE conversation = $1 AND id = $2");
        Ok(self.records(query.bind(conversation.to_string()).bind(item.to_string())).await?.pop())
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

    /// Oldest first.
    pub async fn threads(&self, parent: ConversationId) -> Result<Vec<Conversation>, StoreError> {
        self.records(
            sqlx::query_scalar("SELECT body FROM conversations WHERE parent = $1 ORDER BY id")
                .bind(parent.to_string()),
        )
        .await
    }

    pub async fn preferences(&self) -> Result<HashMap<UserId, Arc<Preferences>>, StoreError> {
        let query =
            sqlx::query_as::<_, (String, String)>("SELECT id, preferences FROM users WHERE body IS NOT NULL");
        let rows = query.fetch_all(&self.readers).await?;
        rows.into_iter().map(|(id, body)| Ok((UserId(id.into()), parse(&body)?))).collect()
    }
}
