//! A conversation's messages without their content, for work that must not hold all of it in memory.

use std::collections::HashMap;
use std::sync::Arc;

use sqlx::AssertSqlSafe;

use super::error::StoreError;
use super::handle::Store;
use super::read::MESSAGE_COLUMNS;
use super::sql::{id_list, parse_id};
use crate::model::{ConversationId, Message, MessageId};

/// A message's place in its conversation, and its size.
#[derive(Clone, Copy)]
pub struct MessageInfo {
    pub id: MessageId,
    pub parent: Option<MessageId>,
    /// Whether the message is queued or streaming.
    pub is_open: bool,
    /// In a fork, the conversation that stores the content.
    pub origin: Option<ConversationId>,
    /// Bytes of content.
    pub size: usize,
}

/// The columns `id, parent, is_open, origin, size` of `full_messages`.
type InfoRow = (String, Option<String>, i64, Option<String>, i64);

impl MessageInfo {
    fn from_row((id, parent, is_open, origin, size): InfoRow) -> Result<Self, StoreError> {
        Ok(Self {
            id: parse_id(&id)?,
            parent: parent.as_deref().map(parse_id).transpose()?,
            is_open: is_open != 0,
            origin: origin.as_deref().map(parse_id).transpose()?,
            size: size as usize,
        })
    }
}

/// The shape of one conversation: every message on all of its branches, without content.
pub struct Outline(HashMap<MessageId, MessageInfo>);

impl Outline {
    /// The message `last` and its ancestors, oldest first. Empty if `last` is `None` or unknown.
    pub fn branch(&self, last: Option<MessageId>) -> Vec<MessageInfo> {
        let get = |id: Option<MessageId>| self.0.get(&id?).copied();
        let mut branch: Vec<_> = std::iter::successors(get(last), |message| get(message.parent)).collect();
        branch.reverse();
        branch
    }

    /// The last message of the most recently written branch through `message`. `None` if `message` is unknown
    /// or still open.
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

    /// All messages in the order of their creation. Within one millisecond, a parent comes before its child.
    pub fn oldest_first(&self) -> Vec<MessageInfo> {
        let mut children = self.children();
        let mut unvisited = children.remove(&None).unwrap_or_default();
        // This walk puts each parent before its children, and the stable sort keeps that order among equal times.
        let mut messages = Vec::new();
        while let Some(id) = unvisited.pop() {
            messages.extend(self.0.get(&id));
            unvisited.extend(children.remove(&Some(id)).unwrap_or_default());
        }
        messages.sort_by_key(|message: &MessageInfo| message.id.created_at());
        messages
    }

    /// The ids of the messages under each parent. Messages that have no parent are under `None`.
    fn children(&self) -> HashMap<Option<MessageId>, Vec<MessageId>> {
        let mut children = HashMap::<_, Vec<_>>::new();
        for message in self.0.values() {
            children.entry(message.parent).or_default().push(message.id);
        }
        children
    }
}

impl Store {
    /// Reads a conversation's outline.
    pub async fn outline(&self, conversation: ConversationId) -> Result<Outline, StoreError> {
        let query = sqlx::query_as(
            "SELECT id, parent, is_open, origin, size FROM full_messages WHERE conversation = $1",
        );
        let rows = query.bind(conversation.to_string()).fetch_all(&self.readers).await?;
        let mut messages = HashMap::with_capacity(rows.len());
        for row in rows {
            let info = MessageInfo::from_row(row)?;
            messages.insert(info.id, info);
        }
        Ok(Outline(messages))
    }

    /// One message's place and size, or `None` if the conversation has no such message.
    pub async fn message_info(
        &self,
        conversation: ConversationId,
        message: MessageId,
    ) -> Result<Option<MessageInfo>, StoreError> {
        let query = sqlx::query_as(
            "SELECT id, parent, is_open, origin, size FROM full_messages WHERE conversation = $1 AND id = $2",
        );
        let query = query.bind(conversation.to_string()).bind(message.to_string());
        query.fetch_optional(&self.readers).await?.map(MessageInfo::from_row).transpose()
    }

    /// Reads the whole messages that `wanted` describes, in the same order.
    pub async fn messages(
        &self,
        conversation: ConversationId,
        wanted: &[MessageInfo],
    ) -> Result<Vec<Arc<Message>>, StoreError> {
        let ids = id_list(wanted.iter().map(|message| message.id));
        let sql =
            format!("SELECT {MESSAGE_COLUMNS} FROM full_messages m WHERE conversation = $1 AND id IN {ids}");
        // SQL with a list of ids differs each time, so `persistent(false)` does not keep it prepared.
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
