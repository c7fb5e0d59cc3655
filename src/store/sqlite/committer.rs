//! The connection that writes to a SQLite store, and the upkeep that it does between commits.
//!
//! Deleted content must leave the disk. So it is overwritten, its space goes back to the file system, and the
//! write-ahead log ("the log") that held it is emptied.
//!
//! The *reserve* is a file of filler that is emptied when a deletion needs room on a full disk. A *purge* removes
//! deleted text from the search index, in short steps. SQLite's `wal_checkpoint` moves the log into the database file,
//! and has nothing to do with an answer's checkpoints. Its `incremental_vacuum` gives free pages to the file system.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tokio::time::Instant;

use super::file::{connect, create, lock_file, log_path};
use super::purge::Purge;
use super::reserve::Reserve;
use crate::config::Location;
use crate::store::batch::{Batch, BatchRunner};
use crate::store::migrations::migrate;
use crate::store::open_error::OpenError;
use crate::store::sql::SqlDialect;
use crate::store::statement::Statement;
use crate::store::writer::{CommitError, Committer, MAINTENANCE_INTERVAL};

/// A larger log shows that SQLite has failed to move it into the database, which it does by itself at half this size.
const MAX_LOG_BYTES: u64 = 8 << 20;
/// How long a commit waits if another program has locked the database.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// The shorter wait that applies once a commit has failed, so that the commits queued behind it do not each wait in
/// vain too.
const LOCK_TIMEOUT_WHILE_FAILING: Duration = Duration::from_millis(50);
/// How long commits may be held up by waiting for readers to leave the log.
const READER_TIMEOUT: Duration = Duration::from_millis(10);
/// Emptying the log costs several syncs, so a run of deletions does not do it for each.
const MIN_LOG_EMPTYING_INTERVAL: Duration = Duration::from_millis(50);
const PAUSE_BETWEEN_PURGE_STEPS: Duration = Duration::from_millis(50);
/// How long closing goes on with a purge. The next start finishes the rest.
const PURGE_TIME_AT_CLOSE: Duration = Duration::from_secs(5);

/// The connection that writes to a SQLite store.
pub struct SqliteCommitter {
    pub connection: AnyConnection,
    runner: BatchRunner,
    log_path: PathBuf,
    reserve: Reserve,
    purge: Purge,
    /// Whether the last commit failed for a reason other than a bad row.
    is_failing: bool,
    /// Whether the log may still hold deleted content, and so must be emptied.
    log_has_erased_content: bool,
    log_emptied_at: Instant,
    /// Keeps other servers out for as long as the connection lives.
    _lock: File,
}

impl SqliteCommitter {
    /// Locks the store at `path`, creates it if need be, and brings its schema up to date.
    pub async fn open(path: &Path) -> Result<Self, OpenError> {
        let lock = lock_file(&path.with_added_extension("lock"), path)?;
        create(path).await?;
        // SQLite puts the log beside the real file, if `path` is a link.
        let real_path = path.canonicalize().map_err(|error| OpenError::File(path.into(), error))?;
        let reserve = Reserve::beside(&real_path);
        let mut connection = match connect_and_migrate(path).await {
            // Opening takes a little disk space too, and a server that cannot start cannot delete.
            // `release` empties the reserve, which gives its space back to the file system.
            Err(OpenError::Database(..)) if reserve.release().is_ok() => connect_and_migrate(path).await?,
            opened => opened?,
        };
        if let Err(error) = allow_shrinking(&mut connection).await {
            tracing::warn!(%error, "deleting will free no disk space until a start has room to rewrite the store");
        }
        Ok(Self {
            connection,
            runner: BatchRunner::new(SqlDialect::Sqlite),
            log_path: log_path(&real_path),
            reserve,
            purge: Purge::new(),
            is_failing: false,
            log_has_erased_content: false,
            log_emptied_at: Instant::now(),
            _lock: lock,
        })
    }

    /// Commits a batch that is not part of a deletion.
    async fn write(&mut self, batch: &Batch<'_>) -> sqlx::Result<()> {
        // If the disk has no room to move the log into the database, this fails the write. The log must not grow
        // then, because a deletion will need room for it.
        if self.is_log_large() {
            self.execute("PRAGMA wal_checkpoint(PASSIVE)").await?;
        }
        // One statement is a transaction by itself, which saves sending `BEGIN` and `COMMIT` to the thread on which
        // sqlx runs SQLite.
        if batch.is_one_statement() && !self.is_failing {
            return self.runner.run(&mut self.connection, batch).await;
        }
        let mut transaction = self.connection.begin_with("BEGIN IMMEDIATE").await?;
        self.runner.run(&mut transaction, batch).await?;
        transaction.commit().await
    }

    /// Commits a batch that is part of a deletion, even on a full disk.
    async fn delete(&mut self, batch: &Batch<'_>) -> sqlx::Result<()> {
        match self.delete_and_shrink(batch).await {
            Ok(()) => {
                // `EraseTombstone` is in the last commit of erasing a conversation.
                let ends_erasure = batch.has(Statement::EraseTombstone);
                if ends_erasure && self.log_emptied_at.elapsed() > MIN_LOG_EMPTYING_INTERVAL {
                    self.empty_log().await;
                }
                Ok(())
            }
            Err(error) if SqlDialect::Sqlite.is_bad_row(&error) => Err(error),
            // The disk may be full.
            Err(_) => self.delete_with_reserve(batch).await,
        }
    }

    /// Deletes in the space of the reserve, which is refilled before any other commit can use that space.
    async fn delete_with_reserve(&mut self, batch: &Batch<'_>) -> sqlx::Result<()> {
        self.reserve.release()?;
        self.empty_log().await;
        let deleted = self.delete_and_shrink(batch).await;
        self.empty_log().await;
        self.reserve.refill().await;
        deleted
    }

    async fn delete_and_shrink(&mut self, batch: &Batch<'_>) -> sqlx::Result<()> {
        let mut transaction = self.connection.begin_with("BEGIN IMMEDIATE").await?;
        self.runner.run(&mut transaction, batch).await?;
        sqlx::raw_sql("PRAGMA incremental_vacuum").execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.log_has_erased_content = true;
        Ok(())
    }

    /// Moves the log into the database and truncates it. If a reader is in the way, `maintain` tries again.
    async fn empty_log(&mut self) {
        self.set_lock_timeout(READER_TIMEOUT).await;
        let query = sqlx::query_scalar::<_, i64>("PRAGMA wal_checkpoint(TRUNCATE)");
        match query.fetch_one(&mut self.connection).await {
            // The result is 1 if a reader was in the way.
            Ok(0) => self.log_has_erased_content = false,
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "the store's log could not be emptied"),
        }
        self.reset_lock_timeout().await;
        self.log_emptied_at = Instant::now();
    }

    /// Does one step of purging the search index. Returns whether there may be more steps.
    async fn purge_step(&mut self) -> bool {
        let stepping = async {
            let has_worked = self.purge.step(&mut self.connection).await?;
            if has_worked {
                self.log_has_erased_content = true;
                self.execute("PRAGMA incremental_vacuum").await?;
            }
            Ok::<_, sqlx::Error>(has_worked)
        };
        stepping.await.unwrap_or_else(|error| {
            tracing::debug!(%error, "the search index could not be purged");
            false
        })
    }

    fn is_log_large(&self) -> bool {
        self.log_path.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES)
    }

    async fn reset_lock_timeout(&mut self) {
        self.set_lock_timeout(if self.is_failing { LOCK_TIMEOUT_WHILE_FAILING } else { LOCK_TIMEOUT }).await;
    }

    async fn set_lock_timeout(&mut self, timeout: Duration) {
        let pragma = AssertSqlSafe(format!("PRAGMA busy_timeout = {}", timeout.as_millis()));
        let _ = sqlx::raw_sql(pragma).execute(&mut self.connection).await;
    }

    async fn execute(&mut self, sql: &'static str) -> sqlx::Result<()> {
        sqlx::raw_sql(sql).execute(&mut self.connection).await?;
        Ok(())
    }
}

impl Committer for SqliteCommitter {
    async fn commit(&mut self, batch: &Batch<'_>) -> Result<(), CommitError> {
        let result = if batch.frees_space() { self.delete(batch).await } else { self.write(batch).await };
        let result = result.map_err(|error| {
            // A bad row is one whose data the database refused. The store itself still works.
            if SqlDialect::Sqlite.is_bad_row(&error) {
                CommitError::BadRow(error.into())
            } else {
                CommitError::Failed(error.into())
            }
        });
        let is_failing = matches!(result, Err(CommitError::Failed(_)));
        if self.is_failing != is_failing {
            self.is_failing = is_failing;
            self.reset_lock_timeout().await;
        }
        result
    }

    async fn maintain(&mut self) -> Duration {
        let is_purging = !self.purge.is_paused() && self.purge_step().await;
        if self.log_has_erased_content || self.is_log_large() {
            self.empty_log().await;
        }
        self.reserve.refill().await;
        if is_purging { PAUSE_BETWEEN_PURGE_STEPS } else { MAINTENANCE_INTERVAL }
    }

    /// Goes on with any purge for a short while, and closes. The last connection to close moves the log into the
    /// database file.
    async fn close(mut self) -> sqlx::Result<()> {
        let deadline = Instant::now() + PURGE_TIME_AT_CLOSE;
        while Instant::now() < deadline && self.purge_step().await {}
        self.connection.close().await?;
        self.reserve.refill().await;
        Ok(())
    }
}

async fn connect_and_migrate(path: &Path) -> Result<AnyConnection, OpenError> {
    let mut connection = connect(path).await?;
    migrate(&Location::File(path.into()), &mut connection).await?;
    Ok(connection)
}

/// Turns on SQLite's incremental vacuum in a store that an earlier release made without it. That rewrites the
/// file once, which also drops what was deleted from it until then.
async fn allow_shrinking(connection: &mut AnyConnection) -> sqlx::Result<()> {
    const INCREMENTAL: i64 = 2;
    let mode: i64 = sqlx::query_scalar("PRAGMA auto_vacuum").fetch_one(&mut *connection).await?;
    if mode != INCREMENTAL {
        tracing::info!("rewriting the store once, so that deleting frees disk space");
        let rewrite = "PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
        sqlx::raw_sql(rewrite).execute(connection).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn commits_are_synced_in_full_on_macos_too() {
        let folder = tempfile::tempdir().unwrap();
        let mut committer = SqliteCommitter::open(&folder.path().join("store.db")).await.unwrap();
        for (pragma, expected) in [("PRAGMA synchronous", 2), ("PRAGMA fullfsync", 1)] {
            let value: i64 = sqlx::query_scalar(pragma).fetch_one(&mut committer.connection).await.unwrap();
            assert_eq!(value, expected, "{pragma}");
        }
    }
}
