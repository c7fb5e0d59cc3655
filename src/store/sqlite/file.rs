//! Creating and locking a SQLite store's files, and connecting to it.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, ConnectOptions, Connection};
use url::Url;

use crate::config::Location;
use crate::store::open_error::OpenError;
use crate::store::readers::Readers;

const MAX_READER_CONNECTIONS: u32 = 4;
/// The size of SQLite's smallest page, and so of the smallest valid database. A shorter file has lost its content. It
/// must be refused here, because SQLite would treat an empty file as a new database, and so hide the loss.
const MIN_FILE_BYTES: u64 = 512;

/// More free space than the largest commit needs.
const AMPLE_FREE_BYTES: u64 = 64 << 20;

/// The pool for queries.
pub async fn readers(path: &Path) -> Result<Readers, OpenError> {
    let pool = AnyPoolOptions::new()
        .max_connections(MAX_READER_CONNECTIONS)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|connection, _| Box::pin(apply_settings(connection)));
    let pool = pool.connect_with(options(path)?).await.map_err(|error| open_error(path, error))?;
    // Unlike a network, a local file cannot lose a reply, so a slow query is left to finish.
    Ok(Readers { pool, timeout: Duration::from_hours(1) })
}

/// Makes an empty database, unless `path` exists. The file is made under another name, and is renamed only once it
/// has SQLite's header. So a file at `path` without a header has certainly lost its content.
pub async fn create(path: &Path) -> Result<(), OpenError> {
    // A link to a file that is missing counts too: its volume may not be mounted.
    if path.is_symlink() || path.exists() {
        return Ok(());
    }
    // A write-ahead log without its database shows that a store was here.
    if log_path(path).exists() {
        // `Lost` tells the operator that the store's content is gone, and how to restore a backup.
        return Err(OpenError::Lost(path.into()));
    }
    let draft = path.with_added_extension("new");
    let file_error = |error| OpenError::File(path.into(), error);
    // SQLite gives its other files the permissions of this one.
    private_file(&draft).and_then(|file| file.set_len(0)).map_err(file_error)?;
    initialise(&draft).await?;
    std::fs::rename(&draft, path).map_err(file_error)
}

/// Makes an empty file into a database. Setting `auto_vacuum`, which lets deletions shrink the file, makes SQLite write
/// its header.
pub async fn initialise(path: &Path) -> Result<(), OpenError> {
    let options = options(path)?;
    let writing = async {
        let mut connection = options.connect().await?;
        sqlx::raw_sql("PRAGMA auto_vacuum = INCREMENTAL").execute(&mut connection).await?;
        connection.close().await
    };
    writing.await.map_err(|error| open_error(path, error))
}

/// Connects to an existing store. It takes no lock, so a server may be using the store.
pub async fn connect(path: &Path) -> Result<AnyConnection, OpenError> {
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() < MIN_FILE_BYTES) {
        return Err(OpenError::Lost(path.into()));
    }
    let options = options(path)?;
    let connecting = async {
        let mut connection = options.connect().await?;
        apply_settings(&mut connection).await?;
        Ok(connection)
    };
    connecting.await.map_err(|error| open_error(path, error))
}

/// Whether the store at `path` can surely grow: its disk has plenty of room, and no limit caps a file's size.
pub fn has_ample_room(path: &Path) -> bool {
    let Ok(disk) = rustix::fs::statvfs(path) else { return false };
    // The blocks that this user may fill, times the size of a block.
    let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
    free_bytes >= AMPLE_FREE_BYTES && getrlimit(Resource::Fsize).current.is_none()
}

/// Where SQLite keeps the write-ahead log of the database at `path`.
pub fn log_path(path: &Path) -> PathBuf {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    log.into()
}

async fn apply_settings(connection: &mut AnyConnection) -> sqlx::Result<()> {
    // On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore `fullfsync`.
    let pragmas = "PRAGMA fullfsync = ON; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
                   PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON";
    sqlx::raw_sql(pragmas).execute(connection).await?;
    Ok(())
}

fn options(path: &Path) -> Result<AnyConnectOptions, OpenError> {
    sqlx::any::install_default_drivers();
    let file_error = |error| OpenError::File(path.into(), error);
    // Going through a URL escapes the characters of the path that have a meaning there.
    let url = Url::from_file_path(path.canonicalize().map_err(file_error)?)
        .map_err(|()| file_error(io::ErrorKind::InvalidFilename.into()))?;
    let options = format!("sqlite://{}", url.path()).parse::<AnyConnectOptions>();
    Ok(options.map_err(|error| open_error(path, error))?.disable_statement_logging())
}

/// Locks the file `path` until the returned handle is closed or the process dies. Errors name `guarded`, the
/// file or folder that the lock protects.
pub fn lock_file(path: &Path, guarded: &Path) -> Result<File, OpenError> {
    let file = private_file(path).map_err(|error| OpenError::File(guarded.into(), error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        // Another server has the lock.
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(guarded.into())),
        Err(TryLockError::Error(error)) => Err(OpenError::File(guarded.into(), error)),
    }
}

/// Opens or creates a file that only this user may read.
pub fn private_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn open_error(path: &Path, error: sqlx::Error) -> OpenError {
    OpenError::at(&Location::File(path.into()), error)
}
