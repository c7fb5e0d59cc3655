//! Opens a store, and starts its writer and its search indexer.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;

use super::handle::{Database, Store};
use super::open_error::OpenError;
use super::postgres::{self, PostgresCommitter};
use super::readers::Readers;
use super::sqlite::{self, SqliteCommitter};
use super::writer::{Committer, Writer};
use super::{erase, search};
use crate::config::Location;

impl Store {
    /// Opens the store and brings its schema up to date. With `is_shared`, other nodes may use the same
    /// PostgreSQL store. Also returns the writer's task, which ends after [`Store::close`].
    pub async fn open(location: &Location, is_shared: bool) -> Result<(Self, JoinHandle<()>), OpenError> {
        match location {
            Location::File(path) => {
                let mut committer = SqliteCommitter::open(path).await?;
                // Among other upkeep, this sets aside the disk space that deletions need, before anything can fill
                // the disk.
                committer.maintain().await;
                Ok(Self::start(
                    committer,
                    sqlite::readers(path).await?,
                    Database::Sqlite { path: path.as_path().into() },
                ))
            }
            Location::Postgres(url) => {
                let committer = PostgresCommitter::open(url, is_shared).await?;
                // This server's node id, and whether it shares the store.
                let identity = committer.identity.clone();
                Ok(Self::start(committer, postgres::readers(url)?, Database::Postgres(identity)))
            }
        }
    }

    /// Builds the handle, and spawns the indexer and the writer. `committer` is the connection that writes, and
    /// `readers` the pool for queries.
    pub(super) fn start(
        committer: impl Committer,
        readers: Readers,
        database: Database,
    ) -> (Self, JoinHandle<()>) {
        let (sender, queue) = mpsc::unbounded_channel();
        let store = Self {
            readers,
            writer: sender,
            database,
            // Writes that nobody waits for, and that go with the next commit.
            deferred: Arc::default(),
            // What the writer reports: whether commits are failing, and when there is something new to index.
            writer_status: Arc::default(),
            // Limits how many bytes of deleted conversations one commit erases. It has a permit for each byte.
            erasure_budget: Arc::new(Semaphore::new(erase::MAX_ERASED_BYTES_PER_COMMIT)),
        };
        tokio::spawn(search::run_indexer(store.clone()));
        let writer = Writer::new(committer, queue, store.readers.clone(), store.writer_status.clone());
        (store, tokio::spawn(writer.run()))
    }
}
