//! Conversations on disk. A write has been committed and synced when its future is ready.
//!
//! All writes pass through one writer, in the order in which they were handed in. Only `open` and
//! `search` know that the database is SQLite: the other SQL also runs on PostgreSQL.

mod agents;
mod history;
mod open;
mod people;
mod providers;
mod read;
mod search;
mod usage;
mod write;
mod writer;

use std::sync::Arc;

use parking_lot::Mutex;
use sqlx::AnyPool;
use tokio::sync::{Notify, mpsc, oneshot};

pub use agents::SessionKey;
pub use open::{OpenError, back_up, lock_file};
pub use read::{ListCursor, Loaded};
pub use write::Write;

const LONGEST_DEFERRAL: std::time::Duration = std::time::Duration::from_millis(250);

#[derive(Clone)]
pub struct Store {
    readers: AnyPool,
    writer: mpsc::UnboundedSender<writer::Job>,
    /// Rows that go with the next commit.
    deferred: Arc<Mutex<Write>>,
    /// Rung when there is more for the indexer to file.
    written: Arc<Notify>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Database(Arc<sqlx::Error>),
    #[error("a stored record cannot be read: {0}")]
    Corrupt(String),
    #[error("the store is closed")]
    Closed,
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl Store {
    /// Queues `write` now; it happens whether or not the future is awaited.
    ///
    /// The queue is bounded by its callers: each waits for one write before it hands in the next.
    pub fn write(&self, mut write: Write) -> impl Future<Output = Result<(), StoreError>> + use<> {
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
