//! The background task that adds new search entries to the index.
//!
//! An *entry* is a numbered row that stands for one finished turn, or for a conversation's title.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::entries::Backlog;
use super::{postgres, sqlite};
use crate::store::handle::Store;
use crate::store::sql::SqlDialect;

/// How long new entries are left to gather, so that they are indexed in batches.
const GATHERING_PAUSE: Duration = Duration::from_millis(500);
/// How often an idle indexer looks for entries anyway. Another node may have died before indexing its own.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Runs until the store is closed. The entries that are left by then are indexed after the next start.
pub async fn run_indexer(store: Store) {
    // The number of the last entry that was indexed, once it is known. Only SQLite needs it: in PostgreSQL, each
    // entry's row shows whether it has been indexed.
    let mut last_indexed = None;
    while !store.readers.pool.is_closed() {
        let indexed = match store.dialect() {
            SqlDialect::Sqlite => sqlite::index_next(&store, &mut last_indexed).await,
            SqlDialect::Postgres => postgres::index_next(&store).await,
        };
        match indexed {
            // More entries may be waiting, so the next batch follows at once.
            Ok(Backlog::More) => {}
            Ok(Backlog::Empty) => {
                let _ = timeout(POLL_INTERVAL, store.writer_status.new_search_entries.notified()).await;
                sleep(GATHERING_PAUSE).await;
            }
            Err(error) => {
                tracing::debug!(%error, "indexing failed, and will be tried again");
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}
