//! Conversations in SQLite or PostgreSQL. A write has been committed and synced when its future is ready.
//!
//! All writes pass through one writer, in the order in which they were handed in. The same SQL serves both
//! databases, except in `search`, and in `nodes` and `holds`, which only a cluster uses.

mod agents;
mod batch;
mod copy;
mod erase;
mod fork;
mod history;
mod holds;
mod lists;
mod nodes;
mod open;
mod outline;
mod people;
mod postgres;
mod providers;
mod read;
mod readers;
mod search;
mod sqlite;
mod usage;
mod write;
mod writer;

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

pub use agents::SessionKey;
pub use copy::{back_up, import};
pub use erase::Tombstone;
pub use history::Tree;
pub use holds::{Ahead, ClusterPermit};
pub use lists::{ConversationInfo, ListCursor};
pub use nodes::{Exclusive, Host};
pub use open::{Location, OpenError};
pub use outline::{MessageInfo, in_batches};
pub use read::Loaded;
pub use sqlite::lock_file;
pub use write::Write;

const LONGEST_DEFERRAL: std::time::Duration = std::time::Duration::from_millis(250);
/// More JSON than this is parsed on the blocking pool, where it holds up nobody's stream.
const MAX_INLINE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Store {
    readers: readers::Readers,
    writer: mpsc::UnboundedSender<writer::Job>,
    /// Rows that go with the next commit.
    deferred: Arc<Mutex<Write>>,
    /// Rung when there is more for the indexer to file.
    written: Arc<Notify>,
    /// Has a permit for each byte that erasures may add to one commit.
    erasing: Arc<Semaphore>,
    /// Only in PostgreSQL.
    tenancy: Option<postgres::Tenancy>,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Database(String),
    #[error("another server has taken over this one's work in the store")]
    Fenced,
    #[error("the store was lost during a commit, so the request may have taken effect")]
    Unconfirmed,
    #[error("a stored record cannot be read: {0}")]
    Corrupt(String),
    #[error("the store is closed")]
    Closed,
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => Self::Database("it is unreachable or overloaded".into()),
            other => Self::Database(other.to_string()),
        }
    }
}

impl Store {
    /// Queues `write` now; it happens whether or not the future is awaited.
    ///
    /// The queue is bounded by its callers: each waits for one write before it hands in the next.
    pub fn write(&self, mut write: Write) -> impl Future<Output = Result<(), StoreError>> + use<> {
        if !self.is_shared() {
            write.rows.retain(|(statement, _)| !statement.is_for_other_nodes());
        }
        write.rows.append(&mut self.deferred.lock().rows);
        let (done, result) = oneshot::channel();
        // If the writer is gone, `done` is dropped with the job, which the future reports.
        let _ = self.writer.send(writer::Job { write, done });
        async { result.await.unwrap_or(Err(StoreError::Closed)) }
    }

    /// For what nobody waits on. It is stored with the next commit, or soon in one of its own.
    pub fn defer(&self, mut write: Write) {
        let mut deferred = self.deferred.lock();
        if deferred.rows.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let store = self.clone();
            runtime.spawn(async move {
                tokio::time::sleep(LONGEST_DEFERRAL).await;
                store.settle().await;
            });
        }
        deferred.rows.append(&mut write.rows);
    }

    /// Waits for every write that was handed in before.
    pub async fn settle(&self) {
        let _ = self.write(Write::default()).await;
    }

    pub async fn close(&self) {
        self.settle().await;
        self.readers.close().await;
    }
}

fn parse<T: serde::de::DeserializeOwned>(body: &str) -> Result<T, StoreError> {
    serde_json::from_str(body).map_err(|error| StoreError::Corrupt(error.to_string()))
}

/// Runs `parse`, which reads about `bytes` of JSON.
async fn parse_sized<T: Send + 'static>(
    bytes: usize,
    parse: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    if bytes <= MAX_INLINE_BYTES {
        return parse();
    }
    tokio::task::spawn_blocking(parse).await.map_err(|_| StoreError::Closed)?
}

/// Ids as a list in SQL. They have only letters and digits, so they need no escaping.
fn id_list(ids: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    // SQL has no empty list, so it begins with an id that nothing has.
    let quoted: String = ids.into_iter().map(|id| format!(",'{id}'")).collect();
    format!("(''{quoted})")
}
