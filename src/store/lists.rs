//! Lists of conversations. They come without the records, whose instructions can make a list large.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use sqlx::any::AnyArguments;
use sqlx::query::QueryAs;
use sqlx::{Any, AssertSqlSafe};

use super::write::json;
use super::{Store, StoreError, id_list};
use crate::model::{Conversation, ConversationId, UserId};

/// The columns of `conversations c` that make a [`ConversationInfo`].
const INFO: &str = "c.id, c.owner, c.updated_at, CAST(octet_length(c.body) AS BIGINT)";
/// Whether `c` has no parent that it would be deleted with. An earlier release could leave a thread behind.
const STANDS_ALONE: &str = "NOT EXISTS (SELECT 1 FROM conversations p WHERE p.id = c.parent)";

#[derive(Clone)]
pub struct ConversationInfo {
    pub id: ConversationId,
    pub owner: UserId,
    updated_at: u64,
    /// The bytes of its record.
    pub size: usize,
}

/// A place in the list of a user's conversations.
#[derive(Clone, Copy, Debug)]
pub struct ListCursor {
    updated_at: u64,
    id: ConversationId,
}

impl From<&ConversationInfo> for ListCursor {
    fn from(conversation: &ConversationInfo) -> Self {
        Self { updated_at: conversation.updated_at, id: conversation.id }
    }
}

impl fmt::Display for ListCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.updated_at, self.id)
    }
}

impl FromStr for ListCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (updated_at, id) = text.split_once('-').ok_or(())?;
        Ok(Self { updated_at: updated_at.parse().map_err(drop)?, id: id.parse().map_err(drop)? })
    }
}

impl Store {
    /// A person's own and those shared with them, the most recently active first, without threads.
    pub async fn conversations(
        &self,
        owner: &UserId,
        after: Option<ListCursor>,
        limit: u32,
    ) -> Result<Vec<ConversationInfo>, StoreError> {
        let (time, id) =
            after.map_or((i64::MAX, String::new()), |at| (at.updated_at.cast_signed(), at.id.to_string()));
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT * FROM (
                 SELECT * FROM (
                     SELECT {INFO} FROM conversations c
                     WHERE owner = $1 AND (updated_at, id) < ($2, $3) AND parent IS NULL AND is_deleted = 0
                     ORDER BY updated_at DESC, id DESC LIMIT $4
                 ) AS own UNION ALL
                 SELECT {INFO} FROM members m CROSS JOIN conversations c
                 WHERE m.member = $1 AND c.id = m.conversation AND (updated_at, id) < ($2, $3) AND is_deleted = 0
             ) AS seen ORDER BY updated_at DESC, id DESC LIMIT $4"
        )));
        self.infos(query.bind(owner.as_str()).bind(time).bind(id).bind(i64::from(limit))).await
    }

    /// Those of `ids` that exist, in the same order.
    pub async fn conversation_infos(
        &self,
        ids: &[ConversationId],
    ) -> Result<Vec<ConversationInfo>, StoreError> {
        let found = self.infos(select_where(&format!("id IN {}", id_list(ids))).persistent(false)).await?;
        Ok(in_order_of(ids, found, |info| info.id))
    }

    /// The records of those of `ids` that exist, in the same order.
    pub async fn conversation_records(
        &self,
        ids: &[ConversationId],
    ) -> Result<Vec<Conversation>, StoreError> {
        let sql = format!("SELECT body FROM conversations WHERE id IN {} AND is_deleted = 0", id_list(ids));
        let found = self.records(sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false)).await?;
        Ok(in_order_of(ids, found, |conversation: &Conversation| conversation.id))
    }

    /// Those of `ids` in which a turn is running or queued.
    pub async fn running(&self, ids: &[ConversationId]) -> Result<HashSet<ConversationId>, StoreError> {
        let sql = format!(
            r#"SELECT DISTINCT '"' || conversation || '"' FROM messages WHERE is_open = 1 AND conversation IN {}"#,
            id_list(ids)
        );
        Ok(self
            .records(sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false))
            .await?
            .into_iter()
            .collect())
    }

    /// Oldest first.
    pub async fn threads(&self, parent: ConversationId) -> Result<Vec<ConversationInfo>, StoreError> {
        self.infos(select_where("parent = $1 ORDER BY id").bind(parent.to_string())).await
    }

    /// Some of the conversations in which nothing has happened since `time`, nor in their threads.
    pub async fn untouched_since(&self, time: u64) -> Result<Vec<ConversationInfo>, StoreError> {
        let query = select_where(&format!(
            "updated_at < $1 AND {STANDS_ALONE} AND NOT EXISTS (
                 SELECT 1 FROM conversations t WHERE t.parent = c.id AND t.updated_at >= $1 AND t.is_deleted = 0
             ) LIMIT 100"
        ));
        self.infos(query.bind(time.cast_signed())).await
    }

    /// Some of the conversations that `owner` has, without their threads.
    pub async fn owned_by(&self, owner: &UserId) -> Result<Vec<ConversationInfo>, StoreError> {
        self.infos(select_where(&format!("owner = $1 AND {STANDS_ALONE} LIMIT 100")).bind(owner.as_str()))
            .await
    }

    /// The conversations in which a turn of `author` is running or queued, or has left a request waiting.
    pub async fn with_work_of(&self, author: &UserId) -> Result<Vec<ConversationInfo>, StoreError> {
        // PostgreSQL's JSON operators refuse a body with NUL in it, so the author is matched as text.
        let query = select_where(
            "id IN (
                 SELECT conversation FROM messages m WHERE is_open = 1 AND m.body LIKE $1
                 UNION SELECT conversation FROM pending p WHERE p.body LIKE $1
             )",
        );
        self.infos(query.bind(format!(r#"%"author":{}%"#, json(author)))).await
    }

    async fn infos(&self, query: InfoQuery<'_>) -> Result<Vec<ConversationInfo>, StoreError> {
        let info = |(id, owner, updated_at, size): (String, String, i64, i64)| {
            Ok(ConversationInfo {
                id: id.parse().map_err(|_| StoreError::Corrupt(id))?,
                owner: UserId(owner.into()),
                updated_at: updated_at.cast_unsigned(),
                size: size as usize,
            })
        };
        query.fetch_all(&self.readers).await?.into_iter().map(info).collect()
    }
}

type InfoQuery<'q> = QueryAs<'q, Any, (String, String, i64, i64), AnyArguments>;

/// Selects, as `c`, the conversations that are not deleted and meet `condition`.
fn select_where<'q>(condition: &str) -> InfoQuery<'q> {
    sqlx::query_as(AssertSqlSafe(format!(
        "SELECT {INFO} FROM conversations c WHERE is_deleted = 0 AND {condition}"
    )))
}

fn in_order_of<T>(ids: &[ConversationId], items: Vec<T>, id_of: fn(&T) -> ConversationId) -> Vec<T> {
    let mut by_id: HashMap<_, _> = items.into_iter().map(|item| (id_of(&item), item)).collect();
    ids.iter().filter_map(|id| by_id.remove(id)).collect()
}
