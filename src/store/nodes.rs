//! What the nodes of a cluster share: who is alive, who hosts what, and what has changed.

use std::time::Duration;

use sqlx::{Any, Transaction};

use super::readers::within;
use super::write::{Cell, Statement, id};
use super::{Store, StoreError, Write, parse, postgres};
use crate::model::{Conversation, ConversationId, Invalidation, NodeId};

/// Who hosts a conversation.
#[derive(Debug, PartialEq)]
pub enum Host {
    Here,
    Other(NodeId),
    Nobody,
}

/// While this lives, no other node has one.
pub struct Exclusive(
    #[expect(dead_code, reason = "its end frees the lock")] Option<Transaction<'static, Any>>,
);

impl Write {
    /// For a conversation that no other node knows of yet.
    pub fn lease(self, conversation: ConversationId) -> Self {
        self.with(Statement::Lease, vec![id(conversation)])
    }

    pub fn release(self, conversation: ConversationId) -> Self {
        self.with(Statement::Release, vec![id(conversation)])
    }

    pub fn invalidation(self, invalidation: &Invalidation) -> Self {
        self.with(Statement::Invalidation, vec![Cell::json(invalidation)])
    }
}

impl Store {
    /// `None` unless other nodes may use the store.
    pub fn node(&self) -> Option<NodeId> {
        self.tenancy.as_ref().filter(|tenancy| tenancy.is_shared).map(|tenancy| *tenancy.node.lock())
    }

    pub fn is_shared(&self) -> bool {
        self.tenancy.as_ref().is_some_and(|tenancy| tenancy.is_shared)
    }

    /// Starts afresh as `node`, after [`StoreError::Fenced`]. Nothing of the old node may write again.
    pub async fn rejoin(&self, node: NodeId) -> Result<(), StoreError> {
        self.settle().await;
        sqlx::query(postgres::JOIN).bind(node.to_string()).execute(&self.readers).await?;
        self.tenancy.iter().for_each(|tenancy| *tenancy.node.lock() = node);
        Ok(())
    }

    pub async fn nodes(&self) -> Result<Vec<NodeId>, StoreError> {
        self.records(sqlx::query_scalar("SELECT to_json(id)::text FROM nodes")).await
    }

    /// Fences the nodes that have committed nothing for `silence`, and frees all that they held.
    pub async fn reap(&self, silence: Duration) -> Result<Vec<NodeId>, StoreError> {
        let query = sqlx::query_scalar(
            "DELETE FROM nodes WHERE id IN (
                 SELECT id FROM nodes WHERE seen < clock_timestamp() - $1 * interval '1 ms' FOR UPDATE SKIP LOCKED
             ) RETURNING to_json(id)::text",
        );
        self.records(query.bind(silence.as_millis() as i64)).await
    }

    /// If nobody hosts it and this node `is_willing`, it takes the lease.
    pub async fn host(&self, conversation: ConversationId, is_willing: bool) -> Result<Host, StoreError> {
        let Some(own) = self.node() else { return Ok(Host::Here) };
        // Not through the writer: two batches that claim in different orders would deadlock.
        const CLAIM: &str = "WITH claimed AS (
                INSERT INTO leases SELECT $1, $2 WHERE $3 ON CONFLICT DO NOTHING RETURNING node
            ) SELECT to_json(node)::text FROM claimed UNION ALL SELECT to_json(node)::text FROM leases WHERE conversation = $1";
        loop {
            let query = sqlx::query_scalar(CLAIM).bind(conversation.to_string()).bind(own.to_string());
            match self.records::<NodeId>(query.bind(is_willing)).await?.first() {
                Some(&node) => return Ok(if node == own { Host::Here } else { Host::Other(node) }),
                None if !is_willing => return Ok(Host::Nobody),
                // Another claim won after the statement began.
                None => {}
            }
        }
    }

    /// The conversations that nobody hosts, though a turn or a request is open in them.
    pub async fn unfinished(&self) -> Result<Vec<Conversation>, StoreError> {
        let unleased = if self.is_shared() { "EXCEPT SELECT conversation FROM leases" } else { "" };
        let sql = format!(
            "SELECT body FROM conversations WHERE is_deleted = 0 AND id IN (
                 SELECT conversation FROM messages WHERE is_open = 1 UNION SELECT conversation FROM pending {unleased}
             )"
        );
        self.records(sqlx::query_scalar(sqlx::AssertSqlSafe(sql))).await
    }

    pub async fn last_invalidation(&self) -> Result<i64, StoreError> {
        Ok(sqlx::query_scalar("SELECT COALESCE(MAX(number), 0) FROM bulletins")
            .fetch_one(&self.readers)
            .await?)
    }

    /// In order, each with its number.
    pub async fn invalidations(&self, after: i64) -> Result<Vec<(i64, Invalidation)>, StoreError> {
        let query = sqlx::query_as::<_, (i64, String)>(
            "SELECT number, body FROM bulletins WHERE number > $1 ORDER BY number",
        );
        let rows = query.bind(after).fetch_all(&self.readers).await?;
        rows.into_iter().map(|(number, body)| Ok((number, parse(&body)?))).collect()
    }

    pub async fn exclusive(&self) -> Result<Exclusive, StoreError> {
        if !self.is_shared() {
            return Ok(Exclusive(None));
        }
        // A node that is paused with the lock has been fenced by the time it loses it.
        let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '15s';
                     SELECT pg_advisory_xact_lock(hashtext('greenroom settings'))";
        Ok(Exclusive(Some(within(2 * self.readers.patience, self.readers.pool.begin_with(begin)).await?)))
    }
}
