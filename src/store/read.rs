//! Queries. They see every write that has been acknowledged.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use sqlx::any::AnyArguments;
use sqlx::query::{QueryAs, QueryScalar};
use sqlx::{Any, AssertSqlSafe};

use super::outline::PAGE;
use super::write::json;
use super::{Store, StoreError, parse, parse_sized};
use crate::model::{
    Conversation, ConversationId, Message, MessageId, PAGE_BYTES, PAGE_SIZE, Part, Pending, Status, UserId,
};

/// What [`Store::read_messages`] takes of `full_messages m`.
pub(super) const MESSAGE_COLUMNS: &str = "m.body, m.origin";

/// What an actor needs to take a conversation up.
#[derive(Debug)]
pub struct Loaded {
    pub conversation: Conversation,
    /// The newest messages of the current branch, oldest first; all of them if a turn is open.
    pub branch: Vec<Arc<Message>>,
    pub queued: Vec<Arc<Message>>,
    /// What was saved of an answer that never ended.
    pub checkpoints: Vec<Part>,
    pub pending: Vec<Arc<Pending>>,
}

impl From<Conversation> for Loaded {
    fn from(conversation: Conversation) -> Self {
        Self {
            conversation,
            branch: Vec::new(),
            queued: Vec::new(),
            checkpoints: Vec::new(),
            pending: Vec::new(),
        }
    }
}

impl Store {
    pub async fn conversation(&self, id: ConversationId) -> Result<Option<Conversation>, StoreError> {
        let query = sqlx::query_scalar("SELECT body FROM conversations WHERE id = $1 AND is_deleted = 0");
        Ok(self.records(query.bind(id.to_string())).await?.pop())
    }

    pub async fn conversation_by_key(
        &self,
        owner: &UserId,
        key: &str,
    ) -> Result<Option<Conversation>, StoreError> {
        let query = sqlx::query_scalar("SELECT body FROM conversations WHERE owner = $1 AND client_key = $2");
        Ok(self.records(query.bind(owner.as_str()).bind(json(key))).await?.pop())
    }

    /// The message `last` and as many of its ancestors as make a page, oldest first.
    pub async fn page(
        &self,
        conversation: ConversationId,
        last: MessageId,
    ) -> Result<Vec<Arc<Message>>, StoreError> {
        let sql = format!(
            "{PAGE} SELECT {MESSAGE_COLUMNS} FROM page p CROSS JOIN full_messages m
             WHERE m.conversation = $1 AND m.id = p.id ORDER BY p.depth DESC"
        );
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(conversation.to_string()).bind(last.to_string());
        self.read_messages(query.bind(PAGE_SIZE as i64).bind(PAGE_BYTES as i64)).await
    }

    /// Only the conversation's one actor may call this, so that nothing changes between the queries.
    pub async fn load(&self, id: ConversationId) -> Result<Option<Loaded>, StoreError> {
        let Some(conversation) = self.conversation(id).await? else { return Ok(None) };
        let query = sqlx::query_scalar("SELECT body FROM messages WHERE conversation = $1 AND is_open = 1");
        let mut queued: Vec<Arc<Message>> = self.records(query.bind(id.to_string())).await?;
        let mut loaded = Loaded::from(conversation);
        if let Some(head) = loaded.conversation.head {
            loaded.branch = match queued.is_empty() {
                true => self.page(id, head).await?,
                false => self.tree(id).await?.branch(Some(head)),
            };
        }
        if queued.iter().any(|message| message.status == Status::Streaming) {
            let query =
                sqlx::query_scalar("SELECT body FROM checkpoints WHERE conversation = $1 ORDER BY number");
            loaded.checkpoints = self.records::<Vec<Part>>(query.bind(id.to_string())).await?.concat();
        }
        if !loaded.conversation.sessions.is_empty() || !queued.is_empty() {
            loaded.pending = self.pending(Some(id)).await?;
        }
        queued.retain(|message| message.status == Status::Queued);
        queued.sort_by_key(|message| message.place);
        Ok(Some(Loaded { queued, ..loaded }))
    }

    pub(super) async fn records<T: DeserializeOwned + Send + 'static>(
        &self,
        query: QueryScalar<'_, Any, String, AnyArguments>,
    ) -> Result<Vec<T>, StoreError> {
        let bodies = query.fetch_all(&self.readers).await?;
        let bytes = bodies.iter().map(String::len).sum();
        parse_sized(bytes, move || bodies.iter().map(|body| parse(body)).collect()).await
    }

    /// `query` selects [`MESSAGE_COLUMNS`].
    pub(super) async fn read_messages(
        &self,
        query: QueryAs<'_, Any, (String, Option<String>), AnyArguments>,
    ) -> Result<Vec<Arc<Message>>, StoreError> {
        let rows = query.fetch_all(&self.readers).await?;
        let bytes = rows.iter().map(|(body, _)| body.len()).sum();
        let read = |(body, origin): (String, Option<String>)| {
            let message = parse(&body)?;
            Ok(Arc::new(if origin.is_some() { in_fork(message) } else { message }))
        };
        parse_sized(bytes, move || rows.into_iter().map(read).collect()).await
    }
}

/// A message as a fork has it: its idempotency key and its agent session belong to the original.
pub(super) fn in_fork(message: Message) -> Message {
    Message { idempotency_key: None, session: None, ..message }
}
