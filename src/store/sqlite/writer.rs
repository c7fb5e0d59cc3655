//! The connection that writes to a SQLite store, and keeps its files small.
//!
//! What is deleted is overwritten, its space goes back to the file system, and the write-ahead log that
//! held it is emptied.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tokio::time::Instant;

use super::purge::Purge;
use super::reserve::Reserve;
use super::{connect, create, lock_file, log_path};
use crate::store::batch::{Batch, Statements};
use crate::store::write::Statement;
use crate::store::writer::{Committer, Failed, MAINTENANCE_INTERVAL};
use crate::store::{Dialect, Location, OpenError};

/// Twice the size at which SQLite moves the log into the database and starts it again.
const MAX_LOG_BYTES: u64 = 8 << 20;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// Once one commit has waited in vain for a lock, those behind it need not.
const LOCK_TIMEOUT_WHILE_FAILING: Duration = Duration::from_millis(50);
/// How long commits may be held up by waiting for readers to leave the log.
const READER_TIMEOUT: Duration = Duration::from_millis(10);
/// Emptying the log costs several syncs, so a run of deletions does not do it for each.
const MIN_LOG_EMPTYING_INTERVAL: Duration = Duration::from_millis(50);
const PAUSE_BETWEEN_PURGE_STEPS: Duration = Duration::from_millis(50);
const PURGE_TIME_AT_CLOSE: Duration = Duration::from_secs(5);

pub struct Writer {
    pub connection: AnyConnection,
    statements: Statements,
    log: PathBuf,
    reserve: Reserve,
    purge: Purge,
    is_failing: bool,
    log_has_erased_content: bool,
    log_emptied_at: Instant,
    _lock: File,
}

impl Writer {
    pub async fn open(path: &Path) -> Result<Self, OpenError> {
        let _lock = lock_file(&path.with_added_extension("lock"), path)?;
        create(path).await?;
        // SQLite puts the log beside the real file, if `path` is a link.
        let real_path = path.canonicalize().map_err(|error| OpenError::File(path.into(), error))?;
        let reserve = Reserve::beside(&real_path);
        let mut connection = match connect_and_migrate(path).await {
            // Opening takes a little disk space too, and a server that cannot start cannot delete.
            Err(OpenError::Database(..)) if reserve.release().is_ok() => connect_and_migrate(path).await?,
            opened => opened?,
        };
        if let Err(error) = allow_shrinking(&mut connection).await {
            tracing::warn!(%error, "deleting will free no disk space until a start has room to rewrite the store");
        }
        Ok(Self {
            connection,
            statements: Statements::new(Dialect::Sqlite),
            log: log_path(&real_path),
            reserve,
            purge: Purge::new(),
            is_failing: false,
            log_has_erased_content: false,
            log_emptied_at: Instant::now(),
            _lock,
        })
    }

    async fn write(&mut self, batch: Batch) -> sqlx::Result<()> {
        // If the database has no room for the log, the log must not grow: a deletion needs room in it.
        if self.is_log_large() {
            self.run("PRAGMA wal_checkpoint(PASSIVE)").await?;
        }
        // One statement is a transaction by itself, and saves two trips to the database's thread.
        if batch.is_one_statement() && !self.is_failing {
            return self.statements.run(&mut self.connection, batch).await;
        }
        let mut transaction = self.connection.begin_with("BEGIN IMMEDIATE").await?;
        self.statements.run(&mut transaction, batch).await?;
        transaction.commit().await
    }

    async fn delete(&mut self, batch: Batch) -> sqlx::Result<()> {
        let ends_erasure = batch.has(Statement::EraseTombstone);
        if self.delete_and_shrink(batch.clone()).await.is_ok() {
            if ends_erasure && self.log_emptied_at.elapsed() > MIN_LOG_EMPTYING_INTERVAL {
                self.empty_log().await;
            }
            return Ok(());
        }
        // The disk may be full. The reserve is taken back before any other commit can use its space.
        self.reserve.release()?;
        self.empty_log().await;
        let deleted = self.delete_and_shrink(batch).await;
        self.empty_log().await;
        self.reserve.refill().await;
        deleted
    }

    async fn delete_and_shrink(&mut self, batch: Batch) -> sqlx::Result<()> {
        let mut transaction = self.connection.begin_with("BEGIN IMMEDIATE").await?;
        self.statements.run(&mut transaction, batch).await?;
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
            Ok(was_blocked) => self.log_has_erased_content &= was_blocked != 0,
            Err(error) => tracing::debug!(%error, "the store's log could not be emptied"),
        }
        self.reset_lock_timeout().await;
        self.log_emptied_at = Instant::now();
    }

    /// Returns whether there may be more steps.
    async fn purge_step(&mut self) -> bool {
        let stepping = async {
            let has_worked = self.purge.step(&mut self.connection).await?;
            if has_worked {
                self.log_has_erased_content = true;
                self.run("PRAGMA incremental_vacuum").await?;
            }
            Ok::<_, sqlx::Error>(has_worked)
        };
        stepping.await.unwrap_or_else(|error| {
            tracing::debug!(%error, "the search index could not be purged");
            false
        })
    }

    fn is_log_large(&self) -> bool {
        self.log.metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES)
    }

    async fn reset_lock_timeout(&mut self) {
        self.set_lock_timeout(if self.is_failing { LOCK_TIMEOUT_WHILE_FAILING } else { LOCK_TIMEOUT }).await;
    }

    async fn set_lock_timeout(&mut self, timeout: Duration) {
        let pragma = AssertSqlSafe(format!("PRAGMA busy_timeout = {}", timeout.as_millis()));
        let _ = sqlx::raw_sql(pragma).execute(&mut self.connection).await;
    }

    async fn run(&mut self, sql: &'static str) -> sqlx::Result<()> {
        sqlx::raw_sql(sql).execute(&mut self.connection).await.map(drop)
    }
}

impl Committer for Writer {
    async fn commit(&mut self, batch: Batch) -> Result<(), Failed> {
        let result = if batch.frees_space() { self.delete(batch).await } else { self.write(batch).await };
        if self.is_failing != result.is_err() {
            self.is_failing = result.is_err();
            self.reset_lock_timeout().await;
        }
        Ok(result?)
    }

    async fn maintain(&mut self) -> Duration {
        let is_purging = !self.purge.is_resting() && self.purge_step().await;
        if self.log_has_erased_content || self.is_log_large() {
            self.empty_log().await;
        }
        self.reserve.refill().await;
        if is_purging { PAUSE_BETWEEN_PURGE_STEPS } else { MAINTENANCE_INTERVAL }
    }

    /// The last connection to close moves the log into the database file.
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
    Location::File(path.into()).migrate(&mut connection).await?;
    Ok(connection)
}

/// A store from before it could shrink is rewritten once. That also drops what was deleted from it until then.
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
