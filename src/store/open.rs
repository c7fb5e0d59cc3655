//! Opens a SQLite store for one server, and brings its schema up to date.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyPool, ConnectOptions, SqlStr};
use tokio::task::JoinHandle;
use url::Url;

use super::{Store, writer};

/// In order, and never edited once released: stores record their checksums.
const MIGRATIONS: &[(&str, &str)] = &[
    ("conversations", include_str!("migrations/1_conversations.sql")),
    ("agents", include_str!("migrations/2_agents.sql")),
    ("history", include_str!("migrations/3_history.sql")),
    ("search", include_str!("migrations/4_search.sqlite.sql")),
    ("people", include_str!("migrations/5_people.sql")),
    ("usage", include_str!("migrations/6_usage.sql")),
    ("sign-in and providers", include_str!("migrations/7_sign_in_and_providers.sql")),
];
const READERS: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another greenroom server is using {}. Stop it, or give this one its own --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "{} was written by a newer greenroom (store format {found}; this release reads up to {}). \
         Upgrade greenroom, or use another --data-dir",
        .path.display(), MIGRATIONS.len()
    )]
    Newer { path: PathBuf, found: i64 },
    #[error("cannot open {}. Check that this user may write there, or choose another --data-dir", .0.display())]
    File(PathBuf, #[source] io::Error),
    #[error("cannot write {}. Name a new file in a folder that exists", .0.display())]
    Copy(PathBuf, #[source] io::Error),
    #[error("cannot open the store {}: {}", .0.display(), .1)]
    Database(PathBuf, sqlx::Error),
}

impl Store {
    /// The task is the writer. It ends after [`Store::close`], with everything in the one file.
    pub async fn open(path: &Path) -> Result<(Self, JoinHandle<()>), OpenError> {
        let file_error = |error| OpenError::File(path.into(), error);
        let lock = lock_file(&path.with_added_extension("lock"), path)?;
        // SQLite gives its other files the permissions of this one.
        private_file(path).map_err(file_error)?;
        let url = file_url(path)?;

        let database_error = |error| OpenError::Database(path.into(), error);
        let writing = pool(&url, 1).await.map_err(database_error)?;
        migrator().run(&writing).await.map_err(|error| match error {
            MigrateError::VersionMissing(found) => OpenError::Newer { path: path.into(), found },
            other => database_error(other.into()),
        })?;
        let readers = pool(&url, READERS).await.map_err(database_error)?;
        let connection = writing.acquire().await.map_err(database_error)?.detach();

        let (writer, jobs) = tokio::sync::mpsc::unbounded_channel();
        let store = Self {
            readers: readers.clone(),
            writer,
            deferred: Default::default(),
            written: Default::default(),
        };
        let written = store.written.clone();
        tokio::spawn(store.clone().keep_indexing());
        let task = tokio::spawn(async move {
            writer::run(connection, jobs, readers, written).await;
            drop(lock);
        });
        Ok((store, task))
    }
}

/// Copies the store at `path`, as it is at one moment, into the new file `copy`. A server may be using it.
pub async fn back_up(path: &Path, copy: &Path) -> Result<(), OpenError> {
    use std::os::unix::fs::OpenOptionsExt;
    let url = file_url(path)?;
    let unwritable = |error| OpenError::Copy(copy.into(), error);
    let file = File::options().write(true).create_new(true).mode(0o600).open(copy).map_err(unwritable)?;
    let copying = async {
        let pool = pool(&url, 1).await?;
        let copied = sqlx::query("VACUUM INTO $1")
            .bind(Path::new(".").join(copy).to_string_lossy().into_owned())
            .execute(&pool)
            .await;
        pool.close().await;
        copied
    };
    if let Err(error) = copying.await {
        // Half a backup must not pass for a whole one.
        let _ = std::fs::remove_file(copy);
        return Err(OpenError::Database(path.into(), error));
    }
    file.sync_all().map_err(unwritable)
}

fn file_url(path: &Path) -> Result<Url, OpenError> {
    let file_error = |error| OpenError::File(path.into(), error);
    Url::from_file_path(path.canonicalize().map_err(file_error)?)
        .map_err(|()| file_error(io::ErrorKind::InvalidFilename.into()))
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
    use std::os::unix::fs::OpenOptionsExt;
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

async fn pool(file: &Url, size: u32) -> sqlx::Result<AnyPool> {
    sqlx::any::install_default_drivers();
    let options: AnyConnectOptions = format!("sqlite://{}", file.path()).parse()?;
    AnyPoolOptions::new()
        .max_connections(size)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|connection, _| {
            let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON";
            Box::pin(async move { sqlx::raw_sql(pragmas).execute(connection).await.map(drop) })
        })
        .connect_with(options.disable_statement_logging())
        .await
}

fn migrator() -> Migrator {
    let migration = |(version, &(name, sql)): (i64, &(&'static str, &'static str))| {
        Migration::new(version, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
    };
    Migrator::with_migrations((1..).zip(MIGRATIONS).map(migration).collect())
}
