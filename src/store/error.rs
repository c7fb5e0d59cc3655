//! The errors of a store that is open, and the parsing of stored records, which is one source of them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// More JSON than this is parsed on the blocking pool, so that it does not delay the answers that are streaming
/// on this thread.
const MAX_INLINE_PARSE_BYTES: usize = 256 << 10;

/// Why a query or a write failed. It is serialisable because it travels between the nodes of a cluster.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum StoreError {
    /// The database refused or could not be reached. A write that fails this way has changed nothing.
    #[error("the store failed: {0}")]
    Database(String),
    /// The other nodes gave this node up for dead, so it may not write until it has rejoined.
    #[error("another server has taken over this one's work in the store")]
    Fenced,
    /// The database's reply to a commit was lost, and it could not be learnt whether the commit took place.
    #[error("the store was lost during a commit, so the request may have taken effect")]
    Unconfirmed,
    #[error("a stored record cannot be read: {0}")]
    Corrupt(String),
    /// The writer has stopped, or a task on the blocking pool did not finish.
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

/// Reads a record from its stored JSON.
pub fn parse<T: DeserializeOwned>(body: &str) -> Result<T, StoreError> {
    serde_json::from_str(body).map_err(|error| StoreError::Corrupt(error.to_string()))
}

/// Runs `parse`, which reads about `bytes` of JSON: on this thread if that is little, else on the blocking pool.
pub async fn parse_sized<T: Send + 'static>(
    bytes: usize,
    parse: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    if bytes <= MAX_INLINE_PARSE_BYTES {
        return parse();
    }
    // The task fails only if it panics or the runtime is shutting down. Both are reported as a closed store.
    tokio::task::spawn_blocking(parse).await.map_err(|_| StoreError::Closed)?
}
