//! The [`Store`] handle: how writes are queued, and how queries read their records.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use sqlx::Any;
use sqlx::any::AnyArguments;
use sqlx::query::QueryScalar;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::error::{StoreError, parse, parse_sized};
use super::postgres::NodeIdentity;
use super::readers::Readers;
use super::sql::SqlDialect;
use super::sqlite;
use super::write::Write;
use super::writer::{Job, WriterStatus};

/// How long a deferred write waits for another write to share a commit with.
const MAX_DEFERRAL: Duration = Duration::from_millis(250);

/// A handle to the open store. It is cheap to clone, and any thread may use it.
#[derive(Clone)]
pub struct Store {
    /// The pool of connections for queries.
    pub(super) readers: Readers,
    /// The queue of the one writer.
    pub(super) writer: mpsc::UnboundedSender<Job>,
    /// The writes that wait to go with the next commit.
    pub(super) deferred: Arc<Mutex<Vec<Write>>>,
    pub(super) writer_status: Arc<WriterStatus>,
    /// Limits how much the erasing of deleted conversations adds to one commit, however many are being erased. It has a
    /// permit for each byte.
    pub(super) erasure_budget: Arc<Semaphore>,
    pub(super) database: Database,
}

/// The database that a store is in.
#[derive(Clone)]
pub enum Database {
    Sqlite {
        path: Arc<Path>,
    },
    /// Holds this server's id among the nodes that use the database.
    Postgres(NodeIdentity),
}

impl Store {
    /// Queues `write` at once. It is committed whether or not the future is awaited.
    ///
    /// The queue has no limit of its own. Its callers bound it, since each waits for one write before the next.
    pub fn write(&self, mut write: Write) -> impl Future<Output = Result<(), StoreError>> + use<> {
        if !self.is_shared() {
            // A server on its own stores no leases, invalidations or other rows that only coordinate a cluster.
            write.rows.retain(|(statement, _)| !statement.is_for_other_nodes());
        }
        let deferred = std::mem::take(&mut *self.deferred.lock());
        let (done, result) = oneshot::channel();
        // If the writer has stopped, `done` is dropped with the job, and the future reports that.
        let _ = self.writer.send(Job { write, deferred, done });
        async { result.await.unwrap_or(Err(StoreError::Closed)) }
    }

    /// Queues a write that nobody waits for. It goes with the next commit, or after [`MAX_DEFERRAL`] in a commit of
    /// its own.
    pub fn defer(&self, write: Write) {
        let mut deferred = self.deferred.lock();
        if deferred.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let store = self.clone();
            runtime.spawn(async move {
                tokio::time::sleep(MAX_DEFERRAL).await;
                store.flush().await;
            });
        }
        deferred.push(write);
    }

    /// Waits until every write that was queued or deferred before has been committed, or has failed.
    pub async fn flush(&self) {
        let _ = self.write(Write::default()).await;
    }

    /// Finishes the queued writes and closes the connections. The writer's task ends soon afterwards.
    pub async fn close(&self) {
        self.flush().await;
        self.readers.close().await;
    }

    /// Whether a commit that is queued now is almost certain to succeed, so that work which depends on the commit
    /// may start alongside it. In a cluster that is never so, because this node may have been fenced.
    pub fn expects_commit_to_succeed(&self) -> bool {
        if self.writer_status.is_failing.load(Ordering::Relaxed) {
            return false;
        }
        match &self.database {
            Database::Sqlite { path } => sqlite::has_ample_room(path),
            Database::Postgres(identity) => !identity.is_shared,
        }
    }

    /// Whether other nodes may be using the store too.
    pub fn is_shared(&self) -> bool {
        matches!(&self.database, Database::Postgres(identity) if identity.is_shared)
    }

    pub(super) fn dialect(&self) -> SqlDialect {
        match self.database {
            Database::Sqlite { .. } => SqlDialect::Sqlite,
            Database::Postgres(_) => SqlDialect::Postgres,
        }
    }

    /// Runs a query whose one column is JSON, and parses each row.
    pub(super) async fn records<T: DeserializeOwned + Send + 'static>(
        &self,
        query: QueryScalar<'_, Any, String, AnyArguments>,
    ) -> Result<Vec<T>, StoreError> {
        let bodies = query.fetch_all(&self.readers).await?;
        let bytes = bodies.iter().map(String::len).sum();
        parse_sized(bytes, move || bodies.iter().map(|body| parse(body)).collect()).await
    }

    /// Like [`Store::records`], for a query that finds at most one row.
    pub(super) async fn record<T: DeserializeOwned + Send + 'static>(
        &self,
        query: QueryScalar<'_, Any, String, AnyArguments>,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.records(query).await?.pop())
    }
}
