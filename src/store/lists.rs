//! Lists of conversations. Most give only a [`ConversationInfo`] for each, and not its whole *record* (the JSON in
//! the column `body`), because a record includes the conversation's instructions, which can be long.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;

use sqlx::any::AnyArguments;
use sqlx::query::QueryAs;
use sqlx::{Any, AssertSqlSafe};

use super::access::Visibility;
use super::error::StoreError;
use super::handle::Store;
use super::sql::{id_list, parse_id};
use super::write::json;
use crate::model::{Conversation, ConversationId, UserId};

/// The columns of `conversations c` that make a [`ConversationInfo`].
const INFO_COLUMNS: &str = "c.id, c.owner, c.updated_at, CAST(octet_length(c.body) AS BIGINT)";
/// True unless `c` is a thread, which is deleted with its parent. An earlier release could leave a thread
/// behind when it deleted the parent, and such a thread stands alone too.
const STANDS_ALONE: &str = "NOT EXISTS (SELECT 1 FROM conversations p WHERE p.id = c.parent)";

/// A conversation in a list.
#[derive(Clone)]
pub struct ConversationInfo {
    pub id: ConversationId,
    pub owner: UserId,
    updated_at: u64,
    /// The bytes of its record.
    pub size: usize,
}

/// A position in the list of a person's conversations. Clients get it as text, to ask for the next page.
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
        Ok(Self { updated_at: updated_at.parse().map_err(|_| ())?, id: id.parse().map_err(|_| ())? })
    }
}

impl Store {
    /// A page of the conversations that `user` may see, the most recently active first, without threads.
    pub async fn conversations(
        &self,
        user: &UserId,
        after: Option<ListCursor>,
        limit: u32,
    ) -> Result<Vec<ConversationInfo>, StoreError> {
        let after_time = after.map_or(i64::MAX, |cursor| cursor.updated_at.cast_signed());
        let after_id = after.map(|cursor| cursor.id.to_string()).unwrap_or_default();
        let query = sqlx::query_as(AssertSqlSafe(page_sql()));
        self.infos(query.bind(user.as_str()).bind(after_time).bind(after_id).bind(i64::from(limit))).await
    }

    /// Those of `ids` that exist, in the same order.
    pub async fn conversation_infos(
        &self,
        ids: &[ConversationId],
    ) -> Result<Vec<ConversationInfo>, StoreError> {
        // SQL with a list of ids differs each time, so `persistent(false)` does not keep it prepared.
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
        // `is_open` marks a message that is queued or streaming. `records` parses JSON, so the quotes make each id a
        // JSON string.
        let sql = format!(
            r#"SELECT DISTINCT '"' || conversation || '"' FROM messages WHERE is_open = 1 AND conversation IN {}"#,
            id_list(ids)
        );
        let running = self.records(sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false)).await?;
        Ok(running.into_iter().collect())
    }

    /// The threads of a conversation, oldest first. Whoever may see `parent` may see all of them.
    pub async fn threads(&self, parent: ConversationId) -> Result<Vec<ConversationInfo>, StoreError> {
        self.infos(select_where("parent = $1 ORDER BY id").bind(parent.to_string())).await
    }

    /// Up to 100 conversations in which nothing has happened since `time`, nor in their threads. `time` is in
    /// milliseconds since 1970.
    pub async fn untouched_since(&self, time: u64) -> Result<Vec<ConversationInfo>, StoreError> {
        let query = select_where(&format!(
            "updated_at < $1 AND {STANDS_ALONE} AND NOT EXISTS (
                 SELECT 1 FROM conversations t WHERE t.parent = c.id AND t.updated_at >= $1 AND t.is_deleted = 0
             ) LIMIT 100"
        ));
        self.infos(query.bind(time.cast_signed())).await
    }

    /// Up to 100 of the conversations that `owner` has, without their threads.
    pub async fn owned_by(&self, owner: &UserId) -> Result<Vec<ConversationInfo>, StoreError> {
        self.infos(select_where(&format!("owner = $1 AND {STANDS_ALONE} LIMIT 100")).bind(owner.as_str()))
            .await
    }

    /// The conversations in which a turn of `author` is running or queued, or has left a card open.
    pub async fn with_work_of(&self, author: &UserId) -> Result<Vec<ConversationInfo>, StoreError> {
        // `pending` has the open cards. PostgreSQL's JSON operators refuse a body with NUL in it, so the author is
        // matched as text.
        let query = select_where(
            "id IN (
                 SELECT conversation FROM messages m WHERE is_open = 1 AND m.body LIKE $1
                 UNION SELECT conversation FROM pending p WHERE p.body LIKE $1
             )",
        );
        self.infos(query.bind(format!(r#"%"author":{}%"#, json(author)))).await
    }

    /// Runs `query`, and makes a [`ConversationInfo`] of each row.
    async fn infos(&self, query: InfoQuery<'_>) -> Result<Vec<ConversationInfo>, StoreError> {
        let info = |(id, owner, updated_at, size): (String, String, i64, i64)| {
            Ok(ConversationInfo {
                id: parse_id(&id)?,
                owner: UserId(owner.into()),
                updated_at: updated_at.cast_unsigned(),
                size: size as usize,
            })
        };
        query.fetch_all(&self.readers).await?.into_iter().map(info).collect()
    }
}

/// Selects a page of `$4` conversations that the person `$1` may see, newest first. It continues after the cursor with
/// the time `$2` and the id `$3`, so it has only older ones.
pub(super) fn page_sql() -> String {
    const NEWEST: &str = "ORDER BY updated_at DESC, id DESC LIMIT $4";
    // One subquery reads the conversations that the person owns, and one those that are shared with them. Each has its
    // own `LIMIT`, so only one page of their own is read, in index order.
    let pages = Visibility::to("$1").conditions_without_threads().map(|visible| {
        format!(
            "SELECT * FROM (
                 SELECT {INFO_COLUMNS} FROM conversations c WHERE {visible} AND (updated_at, id) < ($2, $3) {NEWEST}
             ) AS page"
        )
    });
    format!("SELECT * FROM ({}) AS pages {NEWEST}", pages.join(" UNION ALL "))
}

/// A query that selects [`INFO_COLUMNS`].
type InfoQuery<'q> = QueryAs<'q, Any, (String, String, i64, i64), AnyArguments>;

/// Selects, as `c`, the conversations that are not deleted and meet `condition`.
fn select_where<'q>(condition: &str) -> InfoQuery<'q> {
    sqlx::query_as(AssertSqlSafe(format!(
        "SELECT {INFO_COLUMNS} FROM conversations c WHERE is_deleted = 0 AND {condition}"
    )))
}

/// Sorts `items` into the order of `ids`.
fn in_order_of<T>(ids: &[ConversationId], items: Vec<T>, id_of: fn(&T) -> ConversationId) -> Vec<T> {
    let mut by_id: HashMap<_, _> = items.into_iter().map(|item| (id_of(&item), item)).collect();
    ids.iter().filter_map(|id| by_id.remove(id)).collect()
}
