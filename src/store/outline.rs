//! A conversation's messages without their content, for work that must not hold all of it in memory.

use std::collections::HashMap;
use std::sync::Arc;

use sqlx::AssertSqlSafe;

use super::read::MESSAGE_COLUMNS;
use super::{Store, StoreError, id_list};
use crate::model::{ConversationId, Message, MessageId, PAGE_BYTES, PAGE_SIZE};

const BATCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct MessageInfo {
    pub id: MessageId,
    pub parent: Option<MessageId>,
    pub is_open: bool,
    /// In a fork, the conversation that stores the content.
    pub origin: Option<ConversationId>,
    /// Bytes of content.
    pub size: usize,
}

type InfoRow = (String, Option<String>, i64, Option<String>, i64);

impl MessageInfo {
    fn from_row((id, parent, is_open, origin, size): InfoRow) -> Result<Self, StoreError> {
        let corrupt = |error: ulid::DecodeError| StoreError::Corrupt(error.to_string());
        Ok(Self {
            id: id.parse().map_err(corrupt)?,
            parent: parent.map(|id| id.parse()).transpose().map_err(corrupt)?,
            is_open: is_open != 0,
            origin: origin.map(|id| id.parse()).transpose().map_err(corrupt)?,
            size: size as usize,
        })
    }
}

/// Every message of one conversation, on all of its branches.
pub struct Outline(HashMap<MessageId, MessageInfo>);

impl Outline {
    /// From the first message to `last`.
    pub fn branch(&self, last: Option<MessageId>) -> Vec<MessageInfo> {
        let get = |id: Option<MessageId>| self.0.get(&id?).copied();
        let mut branch: Vec<_> = std::iter::successors(get(last), |message| get(message.parent)).collect();
        branch.reverse();
        branch
    }

    /// The end of the branch through `message` that was last written to.
    pub fn tip(&self, message: MessageId) -> Option<MessageId> {
        let message = self.0.get(&message).filter(|message| !message.is_open)?;
        let mut children = self.children();
        let mut unvisited = vec![message.id];
        let mut tips = Vec::new();
        while let Some(id) = unvisited.pop() {
            match children.remove(&Some(id)) {
                Some(below) => unvisited.extend(below),
                None => tips.push(id),
            }
        }
        tips.into_iter().max_by_key(|tip| tip.created_at())
    }

    /// Among messages of the same millisecond, a parent comes before its child.
    pub fn oldest_first(&self) -> Vec<MessageInfo> {
        let mut children = self.children();
        let mut unvisited = children.remove(&None).unwrap_or_default();
        let mut messages = Vec::new();
        while let Some(id) = unvisited.pop() {
            messages.extend(self.0.get(&id));
            unvisited.extend(children.remove(&Some(id)).unwrap_or_default());
        }
        messages.sort_by_key(|message: &MessageInfo| message.id.created_at());
        messages
    }

    fn children(&self) -> HashMap<Option<MessageId>, Vec<MessageId>> {
        let mut children = HashMap::<_, Vec<_>>::new();
        for message in self.0.values() {
            children.entry(message.parent).or_default().push(message.id);
        }
        children
    }
}

/// Splits `items` into runs that are small enough to read at once. An item over that size is a run by itself.
pub fn in_batches<T>(items: &[T], size: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (index, item) in items.iter().enumerate() {
        if index > start && bytes + size(item) > BATCH_BYTES {
            batches.push(&items[start..index]);
            start = index;
            bytes = 0;
        }
        bytes += size(item);
    }
    if start < items.len() {
        batches.push(&items[start..]);
    }
    batches
}

/// The table `page`: the message `$2` and its ancestors, with `depth` counting up from 1. It ends with the turn
/// that brings it to `$3` messages or `$4` bytes.
pub(super) const PAGE: &str = "WITH RECURSIVE page (id, parent, depth, bytes) AS (
        SELECT id, parent, 1, size FROM full_messages WHERE conversation = $1 AND id = $2
        UNION ALL
        SELECT m.id, m.parent, p.depth + 1, p.bytes + m.size FROM page p CROSS JOIN full_messages m
        WHERE m.conversation = $1 AND m.id = p.parent AND (p.depth % 2 = 1 OR p.depth < $3 AND p.bytes < $4)
    )";

impl Store {
    pub async fn outline(&self, conversation: ConversationId) -> Result<Outline, StoreError> {
        let query = sqlx::query_as(
            "SELECT id, parent, is_open, origin, size FROM full_messages WHERE conversation = $1",
        );
        let rows = query.bind(conversation.to_string()).fetch_all(&self.readers).await?;
        let messages = rows.into_iter().map(|row| MessageInfo::from_row(row).map(|info| (info.id, info)));
        messages.collect::<Result<_, _>>().map(Outline)
    }

    pub async fn message_info(
        &self,
        conversation: ConversationId,
        message: MessageId,
    ) -> Result<Option<MessageInfo>, StoreError> {
        let query = sqlx::query_as(
            "SELECT id, parent, is_open, origin, size FROM full_messages WHERE conversation = $1 AND id = $2",
        );
        let row = query.bind(conversation.to_string()).bind(message.to_string());
        row.fetch_optional(&self.readers).await?.map(MessageInfo::from_row).transpose()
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

    /// The content of `wanted`, in the same order.
    pub async fn messages(
        &self,
        conversation: ConversationId,
        wanted: &[MessageInfo],
    ) -> Result<Vec<Arc<Message>>, StoreError> {
        let ids = id_list(wanted.iter().map(|message| message.id));
        let sql =
            format!("SELECT {MESSAGE_COLUMNS} FROM full_messages m WHERE conversation = $1 AND id IN {ids}");
        let query = sqlx::query_as(AssertSqlSafe(sql)).persistent(false).bind(conversation.to_string());
        let found = self.read_messages(query).await?;
        let mut by_id: HashMap<_, _> = found.into_iter().map(|message| (message.id, message)).collect();
        let take = |info: &MessageInfo| {
            by_id
                .remove(&info.id)
                .ok_or_else(|| StoreError::Corrupt(format!("the message {} is missing", info.id)))
        };
        wanted.iter().map(take).collect()
    }
}
