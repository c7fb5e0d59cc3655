//! A store in one file, for one server.

mod purge;
mod reserve;
mod writer;

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, ConnectOptions, Connection};
use url::Url;

pub use writer::Writer;

use super::readers::Readers;
use super::{Location, OpenError};

const READERS: u32 = 4;
/// The smallest page that SQLite has. It would take a file of under two bytes for a new database.
const MIN_FILE_BYTES: u64 = 512;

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

/// Makes an empty database, unless `path` exists. The file gets its name only once it has a header, so a
/// file without one has certainly lost its content.
async fn create(path: &Path) -> Result<(), OpenError> {
    // A link to a file that is missing counts too: its volume may not be mounted.
    if path.is_symlink() || path.exists() {
        return Ok(());
    }
    if log_path(path).exists() {
        return Err(OpenError::Lost(path.into()));
    }
    let draft = path.with_added_extension("new");
    let file_error = |error| OpenError::File(path.into(), error);
    // SQLite gives its other files the permissions of this one.
    private_file(&draft).and_then(|file| file.set_len(0)).map_err(file_error)?;
    initialise(&draft).await?;
    std::fs::rename(&draft, path).map_err(file_error)
}

/// Writes the header into an empty file.
pub async fn initialise(path: &Path) -> Result<(), OpenError> {
    let options = options(path)?;
    let writing = async {
        let mut connection = options.connect().await?;
        sqlx::raw_sql("PRAGMA auto_vacuum = INCREMENTAL").execute(&mut connection).await?;
        connection.close().await
    };
    writing.await.map_err(|error| Location::File(path.into()).failed(error))
}

/// Takes no lock.
pub async fn connect(path: &Path) -> Result<AnyConnection, OpenError> {
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() < MIN_FILE_BYTES) {
        return Err(OpenError::Lost(path.into()));
    }
    let options = options(path)?;
    let connecting = async {
        let mut connection = options.connect().await?;
        set_up(&mut connection).await.map(|()| connection)
    };
    connecting.await.map_err(|error| Location::File(path.into()).failed(error))
}

/// Where SQLite keeps the write-ahead log of the database at `path`.
fn log_path(path: &Path) -> PathBuf {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    log.into()
}

async fn set_up(connection: &mut AnyConnection) -> sqlx::Result<()> {
    // On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore `fullfsync`.
    let pragmas = "PRAGMA fullfsync = ON; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                   PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON";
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn commits_are_synced_in_full_on_macos_too() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::open(&folder.path().join("store.db")).await.unwrap();
        for (pragma, expected) in [("PRAGMA synchronous", 2), ("PRAGMA fullfsync", 1)] {
            let value: i64 = sqlx::query_scalar(pragma).fetch_one(&mut writer.connection).await.unwrap();
            assert_eq!(value, expected, "{pragma}");
        }
    }
}
