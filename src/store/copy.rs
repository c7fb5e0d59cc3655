//! Backups and imports: copies of a whole store, as it is at one moment.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Connection, Row as _};
use url::Url;

use super::open_error::OpenError;
use super::sql::SqlDialect;
use super::sqlite::SqliteCommitter;
use super::write::Cell;
use super::{migrations, postgres, sqlite};
use crate::config::Location;

/// The tables to copy, each after those that it refers to. The search index is left out, since it is rebuilt
/// from `search_entries`. The tables that describe only running servers are left out too.
const TABLES: [&str; 16] = [
    "users",
    "conversations",
    "messages",
    "checkpoints",
    "attachments",
    "search_entries",
    "pending",
    "decisions",
    "grants",
    "titled_sessions",
    "tokens",
    "members",
    "audit",
    "usage",
    "identities",
    "providers",
];
const MAX_ROWS_PER_INSERT: usize = 256;
const MAX_BYTES_PER_INSERT: usize = 8 << 20;

/// Copies a store into the new SQLite file `copy`. Servers may be using the store meanwhile.
pub async fn back_up(store: &Location, copy: &Path) -> Result<(), OpenError> {
    // `Copy` means that the backup's file cannot be written.
    let unwritable = |error| OpenError::Copy(copy.into(), error);
    let file = File::options().write(true).create_new(true).mode(0o600).open(copy).map_err(unwritable)?;
    let copied = match store {
        Location::File(path) => back_up_sqlite(path, copy).await,
        Location::Postgres(url) => back_up_postgres(url, copy).await,
    };
    if let Err(error) = copied {
        // Half a backup must not pass for a whole one.
        let _ = std::fs::remove_file(copy);
        return Err(error);
    }
    file.sync_all().map_err(unwritable)
}

async fn back_up_sqlite(path: &Path, copy: &Path) -> Result<(), OpenError> {
    let mut source = sqlite::connect(path).await?;
    // With `./` in front, SQLite cannot take a relative name for a URI or for `:memory:`.
    let name = Path::new(".").join(copy).to_string_lossy().into_owned();
    let copied = sqlx::query("VACUUM INTO $1").bind(name).execute(&mut source).await;
    let closed = source.close().await;
    copied.and(closed).map_err(|error| OpenError::at(&Location::File(path.into()), error))
}

async fn back_up_postgres(url: &Url, copy: &Path) -> Result<(), OpenError> {
    // The timeouts of an ordinary connection would end a long backup.
    const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
        SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL tcp_user_timeout = 0";
    let store = Location::Postgres(url.clone());
    let mut source = postgres::connect(url).await?;
    let mut snapshot =
        source.begin_with(BEGIN_SNAPSHOT).await.map_err(|error| OpenError::at(&store, error))?;
    // The copy gets the store's format: the number of its last migration. If that is not the latest format, the copy
    // is migrated when it is opened.
    let format = migrations::stored_format(&store, &mut snapshot).await?;
    sqlite::initialise(copy).await?;
    let mut target = sqlite::connect(copy).await?;
    migrations::migrate_to(format, &Location::File(copy.into()), &mut target).await?;
    let copied = copy_tables(&mut snapshot, &mut target, SqlDialect::Sqlite).await;
    let closed = target.close().await;
    copied.and(closed).map_err(|error| OpenError::at(&store, error))
}

/// Copies the SQLite store at `path` into an empty PostgreSQL database, in one transaction. No server may be
/// using either. Returns the number of rows.
pub async fn import(path: &Path, url: &Url) -> Result<u64, OpenError> {
    let store = Location::Postgres(url.clone());
    let failed = |error: sqlx::Error| OpenError::at(&store, error);
    let mut source = SqliteCommitter::open(path).await.map_err(|error| match error {
        // A server is running on the source. The message of `InUse` is for a server that cannot start, so it is
        // replaced.
        OpenError::InUse(path) => OpenError::ImportSourceInUse(path),
        other => other,
    })?;
    // This takes the lock that keeps all servers out of the database.
    let is_shared = false;
    let mut target = postgres::connect_locked(url, is_shared).await?;
    if has_data(&mut target).await.map_err(failed)? {
        return Err(OpenError::NotEmpty(store.to_string()));
    }
    sqlx::raw_sql("SET idle_in_transaction_session_timeout = 0")
        .execute(&mut target)
        .await
        .map_err(failed)?;
    let rows =
        copy_tables(&mut source.connection, &mut target, SqlDialect::Postgres).await.map_err(failed)?;
    sqlx::raw_sql("ANALYZE").execute(&mut target).await.map_err(failed)?;
    source.connection.close().await.map_err(failed)?;
    Ok(rows)
}

/// Whether a PostgreSQL store has more than a new one, whose only row is the built-in account `owner`.
async fn has_data(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let mut sql = String::from("SELECT (SELECT COUNT(*) > 1 FROM users)");
    for table in TABLES.into_iter().filter(|table| *table != "users") {
        sql += &format!(" OR EXISTS (SELECT 1 FROM {table})");
    }
    sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(connection).await
}

/// Copies all of [`TABLES`] in one transaction of `target`, whose SQL is `dialect`. Returns the number of rows.
async fn copy_tables(
    source: &mut AnyConnection,
    target: &mut AnyConnection,
    dialect: SqlDialect,
) -> sqlx::Result<u64> {
    let mut target = target.begin().await?;
    // A new store already has the account `owner`, which would clash with the copied one.
    sqlx::query("DELETE FROM users").execute(&mut *target).await?;
    let mut copied = 0;
    for table in TABLES {
        let select = match table {
            // An entry names a turn or title to be indexed. The target numbers and indexes the entries itself.
            "search_entries" => "SELECT conversation, answer FROM search_entries ORDER BY number".into(),
            _ => format!("SELECT * FROM {table}"),
        };
        let mut rows = sqlx::query(AssertSqlSafe(select)).fetch(&mut *source);
        let mut insert = Insert { table, dialect, columns: Vec::new(), cells: Vec::new(), bytes: 0 };
        while let Some(row) = rows.try_next().await? {
            insert.add(&row)?;
            copied += 1;
            if insert.is_full() {
                insert.flush(&mut target).await?;
            }
        }
        insert.flush(&mut target).await?;
    }
    target.commit().await?;
    Ok(copied)
}

/// Rows that are collected for one `INSERT`.
struct Insert {
    table: &'static str,
    dialect: SqlDialect,
    /// The names of the columns, taken from the first row.
    columns: Vec<String>,
    /// The values of all the rows, one row after another.
    cells: Vec<Cell>,
    bytes: usize,
}

impl Insert {
    fn add(&mut self, row: &AnyRow) -> sqlx::Result<()> {
        if self.columns.is_empty() {
            self.columns = row.columns().iter().map(|column| column.name().to_owned()).collect();
        }
        for column in 0..row.len() {
            // Only text columns are ever null, so a value that is neither null nor text is a number.
            let cell = match row.try_get(column) {
                Ok(text) => Cell::Text(text),
                Err(_) => Cell::Number(row.try_get(column)?),
            };
            self.bytes += cell.size();
            self.cells.push(cell);
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.cells.len() == MAX_ROWS_PER_INSERT * self.columns.len() || self.bytes > MAX_BYTES_PER_INSERT
    }

    /// Inserts the rows that have been collected, if there are any.
    async fn flush(&mut self, target: &mut AnyConnection) -> sqlx::Result<()> {
        if self.cells.is_empty() {
            return Ok(());
        }
        let width = self.columns.len();
        let values = self.dialect.placeholders(self.cells.len() / width, width);
        let sql = format!("INSERT INTO {} ({}) VALUES {values}", self.table, self.columns.join(", "));
        let mut query = sqlx::query(AssertSqlSafe(sql));
        for cell in self.cells.drain(..) {
            query = cell.bind_to(query);
        }
        self.bytes = 0;
        query.execute(target).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_copy_leaves_out_no_table_but_the_search_index() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = SqliteCommitter::open(&folder.path().join("store.db")).await.unwrap();
        let query = sqlx::query_scalar(
            "SELECT name FROM sqlite_schema WHERE type = 'table'
             AND name NOT LIKE 'search_terms%'
             AND name NOT IN ('erased_search_entries', 'sqlite_sequence', '_sqlx_migrations') ORDER BY name",
        );
        let found: Vec<String> = query.fetch_all(&mut store.connection).await.unwrap();
        let mut listed = TABLES;
        listed.sort_unstable();
        assert_eq!(found, listed);
    }
}
