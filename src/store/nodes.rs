//! What the nodes of a cluster share: which of them are alive, which hosts each conversation, and which cached
//! settings have changed.
//!
//! A node is *fenced* when the others give it up for dead and delete its row in `nodes`. It can then commit nothing.
//! Invalidations are stored in the table `bulletins`, which keeps an older name for them. Queries select
//! `to_json(..)::text` because [`Store::records`] parses each row as JSON.

use std::time::Duration;

use sqlx::{Any, AssertSqlSafe, Transaction};

use super::error::{StoreError, parse};
use super::handle::{Database, Store};
use super::postgres::INSERT_NODE;
use super::readers::with_timeout;
use super::statement::Statement;
use super::write::{Cell, Write};
use crate::model::{Conversation, ConversationId, Invalidation, NodeId};

/// Which node hosts a conversation.
#[derive(Debug, PartialEq)]
pub enum Host {
    Here,
    Other(NodeId),
    Nobody,
}

/// A guard for the lock on the settings that nodes cache: people, tokens and providers. While it lives, no other node
/// holds that lock. On a single server it holds nothing.
pub struct SettingsLock(
    #[expect(dead_code, reason = "dropping the transaction frees the lock")]
    Option<Transaction<'static, Any>>,
);

impl Write {
    /// Makes this node the host of a new conversation, which no other node knows of yet.
    pub fn lease(self, conversation: ConversationId) -> Self {
        self.with(Statement::Lease, vec![Cell::text(conversation)])
    }

    /// Gives up this node's lease on a conversation.
    pub fn release(self, conversation: ConversationId) -> Self {
        self.with(Statement::Release, vec![Cell::text(conversation)])
    }

    /// Tells every node that something which it keeps in memory has changed.
    pub fn invalidation(self, invalidation: &Invalidation) -> Self {
        self.with(Statement::Invalidation, vec![Cell::json(invalidation)])
    }
}

impl Store {
    /// This node's id, or `None` unless other nodes may use the store.
    pub fn node(&self) -> Option<NodeId> {
        match &self.database {
            // `identity` has the id of this server's row in `nodes`.
            Database::Postgres(identity) if identity.is_shared => Some(*identity.node.lock()),
            _ => None,
        }
    }

    /// Joins the cluster again under the new id `node`, after [`StoreError::Fenced`]. The caller must first
    /// stop everything that wrote under the old id.
    pub async fn rejoin(&self, node: NodeId) -> Result<(), StoreError> {
        self.flush().await;
        sqlx::query(INSERT_NODE).bind(node.to_string()).execute(&self.readers).await?;
        if let Database::Postgres(identity) = &self.database {
            *identity.node.lock() = node;
        }
        Ok(())
    }

    /// The nodes that have joined, and have neither left nor been fenced.
    pub async fn nodes(&self) -> Result<Vec<NodeId>, StoreError> {
        self.records(sqlx::query_scalar("SELECT to_json(id)::text FROM nodes")).await
    }

    /// Fences the nodes that have committed nothing for `silence`, and returns them. Deleting their rows also
    /// frees their leases, and their permits (their places under the limits that the cluster shares).
    pub async fn fence_silent_nodes(&self, silence: Duration) -> Result<Vec<NodeId>, StoreError> {
        // `seen` is the time of a node's last commit. A locked row is skipped, because its node is committing now.
        let query = sqlx::query_scalar(
            "DELETE FROM nodes WHERE id IN (
                 SELECT id FROM nodes WHERE seen < clock_timestamp() - $1 * interval '1 ms' FOR UPDATE SKIP LOCKED
             ) RETURNING to_json(id)::text",
        );
        self.records(query.bind(silence.as_millis() as i64)).await
    }

    /// Finds the host of a conversation. If it has none and `may_claim` is set, this node takes the lease.
    pub async fn host(&self, conversation: ConversationId, may_claim: bool) -> Result<Host, StoreError> {
        let Some(this_node) = self.node() else { return Ok(Host::Here) };
        // The claim bypasses the writer, because two nodes' batches that claim leases in different orders would
        // deadlock. It inserts the lease if `$3` (`may_claim`) is set and there is none, and selects the node that has
        // the lease.
        const CLAIM: &str = "WITH claimed AS (
                INSERT INTO leases SELECT $1, $2 WHERE $3 ON CONFLICT DO NOTHING RETURNING node
            ) SELECT to_json(node)::text FROM claimed UNION ALL SELECT to_json(node)::text FROM leases WHERE conversation = $1";
        loop {
            let query = sqlx::query_scalar(CLAIM).bind(conversation.to_string()).bind(this_node.to_string());
            match self.records::<NodeId>(query.bind(may_claim)).await?.first() {
                Some(&node) => return Ok(if node == this_node { Host::Here } else { Host::Other(node) }),
                None if !may_claim => return Ok(Host::Nobody),
                // Another node's claim won after this statement began, so only the next statement can see it.
                None => {}
            }
        }
    }

    /// The conversations that nobody hosts, though a turn or a card is open in them.
    pub async fn unfinished(&self) -> Result<Vec<Conversation>, StoreError> {
        // `is_open` marks a message that is queued or streaming, and `pending` has the open cards.
        let unhosted = if self.is_shared() { "EXCEPT SELECT conversation FROM leases" } else { "" };
        let sql = format!(
            "SELECT body FROM conversations WHERE is_deleted = 0 AND id IN (
                 SELECT conversation FROM messages WHERE is_open = 1 UNION SELECT conversation FROM pending {unhosted}
             )"
        );
        self.records(sqlx::query_scalar(AssertSqlSafe(sql))).await
    }

    /// The number of the latest invalidation, or 0 if there is none.
    pub async fn last_invalidation(&self) -> Result<i64, StoreError> {
        Ok(sqlx::query_scalar("SELECT COALESCE(MAX(number), 0) FROM bulletins")
            .fetch_one(&self.readers)
            .await?)
    }

    /// The invalidations with numbers above `after`, in order, each with its number.
    pub async fn invalidations(&self, after: i64) -> Result<Vec<(i64, Invalidation)>, StoreError> {
        let query = sqlx::query_as::<_, (i64, String)>(
            "SELECT number, body FROM bulletins WHERE number > $1 ORDER BY number",
        );
        let rows = query.bind(after).fetch_all(&self.readers).await?;
        rows.into_iter().map(|(number, body)| Ok((number, parse(&body)?))).collect()
    }

    /// Waits for the lock on shared settings. A server on its own needs no lock, and gets the guard at once.
    pub async fn lock_settings(&self) -> Result<SettingsLock, StoreError> {
        if !self.is_shared() {
            return Ok(SettingsLock(None));
        }
        // A node whose process is suspended loses the lock after this timeout. By then it has been fenced, so it cannot
        // wake up and write in the belief that it still has the lock.
        let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '15s';
                     SELECT pg_advisory_xact_lock(hashtext('greenroom settings'))";
        // The wait is longer than that timeout, so that it outlasts a suspended holder.
        let transaction = with_timeout(2 * self.readers.timeout, self.readers.pool.begin_with(begin)).await?;
        Ok(SettingsLock(Some(transaction)))
    }
}
