//! A store in one file, for one server.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection};
use url::Url;

use super::batch::{Batch, Statements};
use super::writer::{Committer, Failed};
use super::{Dialect, Location, OpenError};

const READERS: u32 = 4;

pub struct Writer {
    pub connection: AnyConnection,
    statements: Statements,
    _lock: File,
}

impl Writer {
    pub async fn open(path: &Path) -> Result<Self, OpenError> {
        let _lock = lock_file(&path.with_added_extension("lock"), path)?;
        // SQLite gives its other files the permissions of this one.
        private_file(path).map_err(|error| OpenError::File(path.into(), error))?;
        let mut connection = connect(path).await?;
        Location::File(path.into()).migrate(&mut connection).await?;
        Ok(Self { connection, statements: Statements::new(Dialect::Sqlite), _lock })
    }
}

impl Committer for Writer {
    async fn commit(&mut self, batch: Batch) -> Result<(), Failed> {
        // One statement is a transaction by itself, and saves two trips to the database's thread.
        if batch.is_one_statement() {
            return Ok(self.statements.run(&mut self.connection, batch).await?);
        }
        let mut transaction = self.connection.begin().await?;
        self.statements.run(&mut transaction, batch).await?;
        Ok(transaction.commit().await?)
    }

    /// The last connection to close folds the log into the database file.
    async fn close(self) -> sqlx::Result<()> {
        self.connection.close().await
    }
}

pub async fn readers(path: &Path) -> Result<AnyPool, OpenError> {
    let pool = AnyPoolOptions::new()
        .max_connections(READERS)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|connection, _| Box::pin(set_up(connection)));
    pool.connect_with(options(path)?).await.map_err(|error| Location::File(path.into()).failed(error))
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
