//! Opens a store, and brings its schema up to date.

use std::path::PathBuf;
use std::{fmt, io};

use sqlx::SqlStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use url::Url;

use super::postgres::{self, Tenancy};
use super::readers::Readers;
use super::writer::{self, Committer};
use super::{Dialect, Store, StoreError, erase, sqlite};

/// A name, the SQL, and PostgreSQL's if that differs. In order, and never edited once released: stores
/// record their checksums.
const MIGRATIONS: &[(&str, &str, Option<&str>)] = &[
    ("conversations", include_str!("migrations/1_conversations.sql"), None),
    ("agents", include_str!("migrations/2_agents.sql"), None),
    ("history", include_str!("migrations/3_history.sql"), None),
    (
        "search",
        include_str!("migrations/4_search.sqlite.sql"),
        Some(include_str!("migrations/4_search.postgres.sql")),
    ),
    ("people", include_str!("migrations/5_people.sql"), None),
    ("usage", include_str!("migrations/6_usage.sql"), None),
    ("sign-in and providers", include_str!("migrations/7_sign_in_and_providers.sql"), None),
    ("nodes", "", Some(include_str!("migrations/8_nodes.postgres.sql"))),
    ("forks and deletion", include_str!("migrations/9_forks_and_deletion.sql"), None),
];

#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Postgres(Url),
}

/// With no password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Postgres(url) => {
                write!(
                    f,
                    "postgres://{}{}",
                    &url[url::Position::BeforeHost..url::Position::AfterPort],
                    url.path()
                )
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another greenroom server is using {}. Stop it, or give this one its own --data-dir", .0.display())]
    InUse(PathBuf),
    #[error("a greenroom server is using {}. Stop it, or import a backup", .0.display())]
    Live(PathBuf),
    #[error(
        "another greenroom server is using {0}. Stop it, or set `cluster.nats_url` on each that shares the store"
    )]
    Shared(String),
    #[error(
        "{location} was written by a newer greenroom (store format {found}; this release reads up to {}). \
         Upgrade greenroom, or use another --data-dir or `store.url`",
        MIGRATIONS.len()
    )]
    Newer { location: String, found: i64 },
    #[error("cannot open {}. Check that this user may write there, or choose another --data-dir", .0.display())]
    File(PathBuf, #[source] io::Error),
    #[error(
        "{path} is empty or missing, though a store was there. First move {path}-wal away, if there is one: it would damage any \
         other database. Then put a backup in the store's place, or remove the empty file to start a new store",
        path = .0.display()
    )]
    Lost(PathBuf),
    #[error("cannot write {}. Name a new file in a folder that exists", .0.display())]
    Copy(PathBuf, #[source] io::Error),
    #[error("{0} already has greenroom data. Copy into an empty database")]
    NotEmpty(String),
    #[error("cannot open the store {0}: {1}")]
    Database(String, String),
}

impl Location {
    pub(super) fn failed(&self, error: impl Into<StoreError>) -> OpenError {
        match error.into() {
            StoreError::Database(cause) => OpenError::Database(self.to_string(), cause),
            StoreError::Fenced => OpenError::Shared(self.to_string()),
            other => OpenError::Database(self.to_string(), other.to_string()),
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        match self {
            Self::File(_) => Dialect::Sqlite,
            Self::Postgres(_) => Dialect::Postgres,
        }
    }

    /// For a reader that may not migrate.
    pub(super) async fn check_format(&self, connection: &mut sqlx::AnyConnection) -> Result<(), OpenError> {
        let query = sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations");
        match query.fetch_one(connection).await.map_err(|error| self.failed(error))? {
            found if found > MIGRATIONS.len() as i64 => {
                Err(OpenError::Newer { location: self.to_string(), found })
            }
            _ => Ok(()),
        }
    }

    /// For the first `count` migrations.
    fn migrator(&self, count: usize) -> Migrator {
        let migration = |(version, &(name, sql, postgres)): (i64, &(&'static str, &'static str, _))| {
            let sql = Option::filter(postgres, |_| self.dialect() == Dialect::Postgres).unwrap_or(sql);
            Migration::new(version, name.into(), MigrationType::Simple, SqlStr::from_static(sql), false)
        };
        Migrator::with_migrations((1..).zip(MIGRATIONS).take(count).map(migration).collect())
    }

    pub(super) async fn migrate(&self, connection: &mut sqlx::AnyConnection) -> Result<(), OpenError> {
        self.migrator(MIGRATIONS.len()).run(connection).await.map_err(|error| match error {
            MigrateError::VersionMissing(found) => OpenError::Newer { location: self.to_string(), found },
            other => self.failed(sqlx::Error::from(other)),
        })
    }
}

impl Store {
    /// `is_shared` lets other nodes use a PostgreSQL store too. The task is the writer, which ends after [`Store::close`].
    pub async fn open(location: &Location, is_shared: bool) -> Result<(Self, JoinHandle<()>), OpenError> {
        match location {
            Location::File(path) => {
                let mut committer = sqlite::Writer::open(path).await?;
                // The space for deletions is reserved before anything can fill the disk.
                committer.maintain().await;
                Ok(Self::start(committer, sqlite::readers(path).await?, None))
            }
            Location::Postgres(url) => {
                let committer = postgres::Writer::open(url, is_shared).await?;
                let (readers, tenancy) = (postgres::readers(url)?, committer.tenancy.clone());
                Ok(Self::start(committer, readers, Some(tenancy)))
            }
        }
    }

    fn start(
        committer: impl Committer,
        readers: Readers,
        tenancy: Option<Tenancy>,
    ) -> (Self, JoinHandle<()>) {
        let (writer, jobs) = tokio::sync::mpsc::unbounded_channel();
        let store = Self {
            readers,
            writer,
            tenancy,
            deferred: Default::default(),
            written: Default::default(),
            erasing: Semaphore::new(erase::STEP_BYTES).into(),
        };
        tokio::spawn(store.clone().keep_indexing());
        let task = tokio::spawn(writer::run(committer, jobs, store.readers.clone(), store.written.clone()));
        (store, task)
    }
}

#[cfg(test)]
mod tests {
    use sqlx::Connection;

    use super::*;
    use crate::model::{Conversation, Message, Status, UserId};

    #[tokio::test]
    async fn a_store_of_the_first_release_opens_whole_and_loses_only_what_was_deleted_from_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let location = Location::File(path.clone());
        sqlx::any::install_default_drivers();
        let mut old =
            sqlx::AnyConnection::connect(&format!("sqlite://{}?mode=rwc", path.display())).await.unwrap();
        location.migrator(8).run(&mut old).await.unwrap();
        let kept = Message { status: Status::Done, ..Message::question(UserId::owner(), "kept".into()) };
        let conversation = Conversation {
            head: Some(kept.id),
            ..Conversation::new(UserId::owner(), "p".into(), "m".into())
        };
        let rows = format!(
            "INSERT INTO conversations (id, owner, updated_at, body) VALUES ('{0}', 'owner', 1, '{1}');
             INSERT INTO messages (conversation, id, is_open, body)
             VALUES ('{0}', '{2}', 0, '{3}'), ('{0}', 'gone', 0, '{4}');
             DELETE FROM messages WHERE id = 'gone'",
            conversation.id,
            serde_json::to_string(&conversation).unwrap(),
            kept.id,
            serde_json::to_string(&kept).unwrap(),
            "hunter2".repeat(10_000),
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(rows)).execute(&mut old).await.unwrap();
        old.close().await.unwrap();
        let has_deleted_text = || String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("hunter2");
        assert!(has_deleted_text());

        let (store, _) = Store::open(&location, false).await.unwrap();
        let loaded = store.load(conversation.id).await.unwrap().unwrap();
        assert_eq!((loaded.conversation, &*loaded.branch[0]), (conversation, &kept));
        assert!(!has_deleted_text());
    }
}
