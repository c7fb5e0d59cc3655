//! Reading a conversation: its record, a page of its messages, and all that its actor needs to start.
//!
//! A *page* is a run of consecutive messages on one branch, of about `PAGE_SIZE` messages or `PAGE_BYTES` at most. A
//! message or turn is *open* while it is queued or streaming.

use std::sync::Arc;

use sqlx::any::AnyArguments;
use sqlx::query::QueryAs;
use sqlx::{Any, AssertSqlSafe};

use super::error::{StoreError, parse, parse_sized};
use super::handle::Store;
use super::write::json;
use crate::model::{
    Conversation, ConversationId, Message, MessageId, PAGE_BYTES, PAGE_SIZE, Part, Pending, Status, UserId,
};

/// The columns of the view `full_messages m` that [`Store::read_messages`] expects.
pub(super) const MESSAGE_COLUMNS: &str = "m.body, m.origin";

/// Defines the table `page`: the message `$2` of the conversation `$1` and its ancestors, with `depth` counting up
/// from 1. The page ends once it has `$3` messages or `$4` bytes, but only at an even depth. A turn is two messages, so
/// no turn is split.
const PAGE: &str = "WITH RECURSIVE page (id, parent, depth, bytes) AS (
        SELECT id, parent, 1, size FROM full_messages WHERE conversation = $1 AND id = $2
        UNION ALL
        SELECT m.id, m.parent, p.depth + 1, p.bytes + m.size FROM page p CROSS JOIN full_messages m
        WHERE m.conversation = $1 AND m.id = p.parent AND (p.depth % 2 = 1 OR p.depth < $3 AND p.bytes < $4)
    )";

/// The stored state from which a conversation's actor starts.
#[derive(Debug)]
pub struct Loaded {
    pub conversation: Conversation,
    /// The newest messages of the current branch, oldest first; all of them if a turn is open.
    pub branch: Vec<Arc<Message>>,
    /// The user messages whose turns have not started, in the order in which they will.
    pub queued: Vec<Arc<Message>>,
    /// The parts from the checkpoints of an answer that never ended, in order.
    pub checkpoints: Vec<Part>,
    /// The cards that are open in the store.
    pub pending: Vec<Arc<Pending>>,
}

/// The state of a conversation that has no messages.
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
    /// A conversation's record, or `None` if it does not exist or is deleted.
    pub async fn conversation(&self, id: ConversationId) -> Result<Option<Conversation>, StoreError> {
        let query = sqlx::query_scalar("SELECT body FROM conversations WHERE id = $1 AND is_deleted = 0");
        self.record(query.bind(id.to_string())).await
    }

    /// The conversation that `owner` created with this key, which is a client's own name for it, such as the id of a
    /// browser tab.
    pub async fn conversation_by_key(
        &self,
        owner: &UserId,
        key: &str,
    ) -> Result<Option<Conversation>, StoreError> {
        // Like all text from outside, the key is stored as a JSON string.
        let query = sqlx::query_scalar("SELECT body FROM conversations WHERE owner = $1 AND client_key = $2");
        self.record(query.bind(owner.as_str()).bind(json(key))).await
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

    /// The bytes that [`Store::page`] would read.
    pub async fn page_size(
        &self,
        conversation: ConversationId,
        last: MessageId,
    ) -> Result<usize, StoreError> {
        let sql = format!("{PAGE} SELECT COALESCE(MAX(bytes), 0) FROM page");
        let query = sqlx::query_scalar::<_, i64>(AssertSqlSafe(sql));
        let query = query.bind(conversation.to_string()).bind(last.to_string());
        Ok(query.bind(PAGE_SIZE as i64).bind(PAGE_BYTES as i64).fetch_one(&self.readers).await? as usize)
    }

    /// Reads what a conversation's actor starts from. Only that actor may call this, so that nothing changes
    /// between the queries.
    pub async fn load(&self, id: ConversationId) -> Result<Option<Loaded>, StoreError> {
        let Some(conversation) = self.conversation(id).await? else { return Ok(None) };
        let query = sqlx::query_scalar("SELECT body FROM messages WHERE conversation = $1 AND is_open = 1");
        let open: Vec<Arc<Message>> = self.records(query.bind(id.to_string())).await?;
        let mut loaded = Loaded::from(conversation);
        if let Some(head) = loaded.conversation.head {
            loaded.branch = if open.is_empty() {
                self.page(id, head).await?
            } else {
                // `tree` reads all of the conversation's messages.
                self.tree(id).await?.branch(Some(head))
            };
        }
        if open.iter().any(|message| message.status == Status::Streaming) {
            let query =
                sqlx::query_scalar("SELECT body FROM checkpoints WHERE conversation = $1 ORDER BY number");
            loaded.checkpoints = self.records::<Vec<Part>>(query.bind(id.to_string())).await?.concat();
        }
        // Only an agent's session or an open turn can have left a card, so most conversations skip this query.
        if !loaded.conversation.sessions.is_empty() || !open.is_empty() {
            loaded.pending = self.pending(Some(id)).await?;
        }
        loaded.queued = open.into_iter().filter(|message| message.status == Status::Queued).collect();
        // `place` is a message's position in the queue.
        loaded.queued.sort_by_key(|message| message.place);
        Ok(Some(loaded))
    }

    /// Runs a query that selects [`MESSAGE_COLUMNS`], and parses each message.
    pub(super) async fn read_messages(
        &self,
        query: QueryAs<'_, Any, (String, Option<String>), AnyArguments>,
    ) -> Result<Vec<Arc<Message>>, StoreError> {
        let rows = query.fetch_all(&self.readers).await?;
        let bytes = rows.iter().map(|(body, _)| body.len()).sum();
        let read = |(body, origin): (String, Option<String>)| {
            let message = parse(&body)?;
            Ok(Arc::new(if origin.is_some() { as_seen_in_fork(message) } else { message }))
        };
        parse_sized(bytes, move || rows.into_iter().map(read).collect()).await
    }
}

/// Adapts a message that a fork has inherited. Its idempotency key and its agent session are removed, because they
/// belong to the original conversation.
pub(super) fn as_seen_in_fork(message: Message) -> Message {
    Message { idempotency_key: None, session: None, ..message }
}
