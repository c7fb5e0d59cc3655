//! A store in one file, for one server.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, ConnectOptions, Connection};
use url::Url;

use super::batch::{Batch, Statements};
use super::readers::Readers;
use super::writer::{Committer, Failed};
use super::{Dialect, Location, OpenError};

const READERS: u32 = 4;

pub struct Writer {
    pub connection: AnyConnection,
    statements: Statements,
    is_failing: bool,
    _lock: File,
}

impl Writer {
    pub async fn open(path: &Path) -> Result<Self, OpenError> {
        let _lock = lock_file(&path.with_added_extension("lock"), path)?;
        // SQLite gives its other files the permissions of this one.
        private_file(path).map_err(|error| OpenError::File(path.into(), error))?;
        let mut connection = connect(path).await?;
        Location::File(path.into()).migrate(&mut connection).await?;
        Ok(Self { connection, statements: Statements::new(Dialect::Sqlite), is_failing: false, _lock })
    }

    async fn try_commit(&mut self, batch: Batch) -> sqlx::Result<()> {
        // One statement is a transaction by itself, and saves two trips to the database's thread.
        if batch.is_one_statement() && !self.is_failing {
            return self.statements.run(&mut self.connection, batch).await;
        }
        let mut transaction = self.connection.begin_with("BEGIN IMMEDIATE").await?;
        self.statements.run(&mut transaction, batch).await?;
        transaction.commit().await
    }
}

impl Committer for Writer {
    async fn commit(&mut self, batch: Batch) -> Result<(), Failed> {
        let result = self.try_commit(batch).await;
        // Once one commit has waited in vain for a lock, those behind it need not.
        if std::mem::replace(&mut self.is_failing, result.is_err()) != self.is_failing {
            let patience =
                if self.is_failing { "PRAGMA busy_timeout = 50" } else { "PRAGMA busy_timeout = 5000" };
            let _ = sqlx::raw_sql(patience).execute(&mut self.connection).await;
        }
        Ok(result?)
    }

    /// The last connection to close folds the log into the database file.
    async fn close(self) -> sqlx::Result<()> {
        self.connection.close().await
    }
}

pub async fn readers(path: &Path) -> Result<Readers, OpenError> {
    let pool = AnyPoolOptions::new()
        .max_connections(READERS)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|connection, _| Box::pin(set_up(connection)));
    let pool =
        pool.connect_with(options(path)?).await.map_err(|error| Location::File(path.into()).failed(error))?;
    // A file is never lost on the way, so a slow query is only slow.
    Ok(Readers { pool, patience: Duration::from_hours(1) })
}

/// Takes no lock.
pub async fn connect(path: &Path) -> Result<AnyConnection, OpenError> {
    let options = options(path)?;
    let connecting = async {
        let mut connection = options.connect().await?;
        set_up(&mut connection).await.map(|()| connection)
    };
    connecting.await.map_err(|error| Location::File(path.into()).failed(error))
}

async fn set_up(connection: &mut AnyConnection) -> sqlx::Result<()> {
    let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON";
    sqlx::raw_sql(pragmas).execute(connection).await.map(drop)
}

fn options(path: &Path) -> Result<AnyConnectOptions, OpenError> {
    sqlx::any::install_default_drivers();
    let file_error = |error| OpenError::File(path.into(), error);
    let url = Url::from_file_path(path.canonicalize().map_err(file_error)?)
        .map_err(|()| file_error(io::ErrorKind::InvalidFilename.into()))?;
    let options = format!("sqlite://{}", url.path()).parse::<AnyConnectOptions>();
    Ok(options.map_err(|error| Location::File(path.into()).failed(error))?.disable_statement_logging())
}

/// Locks `path`, which stands for `guarded`, until the file is closed or the process dies.
pub fn lock_file(path: &Path, guarded: &Path) -> Result<File, OpenError> {
    let file = private_file(path).map_err(|error| OpenError::File(guarded.into(), error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(guarded.into())),
        Err(TryLockError::Error(error)) => Err(OpenError::File(guarded.into(), error)),
    }
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
