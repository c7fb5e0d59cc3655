//! The errors of opening or copying a store.

use std::io;
use std::path::PathBuf;

use super::error::StoreError;
use crate::config::Location;

/// Why a store could not be opened or copied. Each message says what the operator can do.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// A server cannot start, because another has locked the SQLite file or the data folder.
    #[error("another greenroom server is using {}. Stop it, or give this one its own --data-dir", .0.display())]
    InUse(PathBuf),
    /// A SQLite store cannot be imported, because a server is running on it.
    #[error("a greenroom server is using {}. Stop it, or import a backup", .0.display())]
    ImportSourceInUse(PathBuf),
    #[error(
        "another greenroom server is using {0}. Stop it, or set `cluster.nats_url` on each that shares the store"
    )]
    /// Another server has the lock on the PostgreSQL store, and the two are not nodes of one cluster.
    Shared(String),
    #[error(
        "{location} was written by a newer greenroom (store format {found}; this release reads up to {supported}). \
         Upgrade greenroom, or use another --data-dir or `store.url`"
    )]
    Newer { location: String, found: i64, supported: i64 },
    #[error("cannot open {}. Check that this user may write there, or choose another --data-dir", .0.display())]
    File(PathBuf, #[source] io::Error),
    #[error(
        "{path} is empty or missing, though a store was there. First move {path}-wal away, if there is one: it would damage any \
         other database. Then put a backup in the store's place, or remove the empty file to start a new store",
        path = .0.display()
    )]
    /// The SQLite file has lost its content, or only its write-ahead log (`-wal`) is left.
    Lost(PathBuf),
    /// The file for a backup cannot be written.
    #[error("cannot write {}. Name a new file in a folder that exists", .0.display())]
    Copy(PathBuf, #[source] io::Error),
    #[error("{0} already has greenroom data. Copy into an empty database")]
    NotEmpty(String),
    /// Holds the store's location, and then the cause.
    #[error("cannot open the store {0}: {1}")]
    Database(String, String),
}

impl OpenError {
    /// The database at `location` failed while it was being opened.
    pub(super) fn at(location: &Location, error: impl Into<StoreError>) -> Self {
        match error.into() {
            StoreError::Database(cause) => Self::Database(location.to_string(), cause),
            // While a store is being opened, `Fenced` means that another server has its lock.
            StoreError::Fenced => Self::Shared(location.to_string()),
            other => Self::Database(location.to_string(), other.to_string()),
        }
    }
}
