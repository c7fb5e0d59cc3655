//! Copies a whole store, as it is at one moment.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Connection, Row as _};
use url::Url;

use super::write::Cell;
use super::{Dialect, Location, OpenError, batch, postgres, sqlite};

/// Each comes after those that it refers to. The search index is rebuilt from its entries, and the other
/// tables describe only running servers.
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
const MAX_ROWS: usize = 256;
const MAX_BYTES: usize = 8 << 20;

/// Into the new SQLite file `copy`. Servers may be using the store.
pub async fn back_up(store: &Location, copy: &Path) -> Result<(), OpenError> {
    let unwritable = |error| OpenError::Copy(copy.into(), error);
    let file = File::options().write(true).create_new(true).mode(0o600).open(copy).map_err(unwritable)?;
    let copied = match store {
        Location::File(path) => vacuum(path, copy).await,
        Location::Postgres(url) => download(url, copy).await,
    };
    if copied.is_err() {
        // Half a backup must not pass for a whole one.
        let _ = std::fs::remove_file(copy);
    }
    copied.and_then(|()| file.sync_all().map_err(unwritable))
}

async fn vacuum(path: &Path, copy: &Path) -> Result<(), OpenError> {
    let (mut source, name) = (sqlite::connect(path).await?, Path::new(".").join(copy));
    let copied =
        sqlx::query("VACUUM INTO $1").bind(name.to_string_lossy().into_owned()).execute(&mut source).await;
    copied.and(source.close().await).map_err(|error| Location::File(path.into()).failed(error))
}

async fn download(url: &Url, copy: &Path) -> Result<(), OpenError> {
    let (store, file) = (Location::Postgres(url.clone()), Location::File(copy.into()));
    let mut source = postgres::connect_to(url).await?;
    sqlite::initialise(copy).await?;
    let mut target = sqlite::connect(copy).await?;
    file.migrate(&mut target).await?;
    let begin =
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0;
                 SET LOCAL tcp_user_timeout = 0";
    let mut snapshot = source.begin_with(begin).await.map_err(|error| store.failed(error))?;
    // Tables that a newer release has added would be left out.
    store.check_format(&mut snapshot).await?;
    let copied = transfer(&mut snapshot, &mut target, Dialect::Sqlite).await;
    copied.and(target.close().await.map(|()| 0)).map(drop).map_err(|error| store.failed(error))
}

/// Copies the SQLite store at `path` into an empty PostgreSQL database, or nothing of it. No server may
/// be using either. Returns the number of rows.
pub async fn import(path: &Path, url: &Url) -> Result<u64, OpenError> {
    let store = Location::Postgres(url.clone());
    let mut source = sqlite::Writer::open(path).await.map_err(|error| match error {
        OpenError::InUse(path) => OpenError::Live(path),
        other => other,
    })?;
    let mut target = postgres::occupy(url, false).await?;
    let importing = async {
        let others = TABLES[1..].iter().map(|table| format!(" OR EXISTS (SELECT 1 FROM {table})"));
        let has_data = format!("SELECT (SELECT COUNT(*) > 1 FROM users){}", others.collect::<String>());
        if sqlx::query_scalar(AssertSqlSafe(has_data)).fetch_one(&mut target).await? {
            return Ok(None);
        }
        sqlx::raw_sql("SET idle_in_transaction_session_timeout = 0").execute(&mut target).await?;
        let rows = transfer(&mut source.connection, &mut target, Dialect::Postgres).await?;
        sqlx::raw_sql("ANALYZE").execute(&mut target).await?;
        source.connection.close().await.map(|()| Some(rows))
    };
    importing
        .await
        .map_err(|error| store.failed(error))?
        .ok_or_else(|| OpenError::NotEmpty(store.to_string()))
}

async fn transfer(
    source: &mut AnyConnection,
    target: &mut AnyConnection,
    dialect: Dialect,
) -> sqlx::Result<u64> {
    let (mut target, mut copied) = (target.begin().await?, 0);
    // A new store has its owner already.
    sqlx::query("DELETE FROM users").execute(&mut *target).await?;
    for table in TABLES {
        let select = match table {
            "search_entries" => "SELECT conversation, answer FROM search_entries ORDER BY number".into(),
            _ => format!("SELECT * FROM {table}"),
        };
        let (mut rows, mut cells, mut bytes) =
            (sqlx::query(AssertSqlSafe(select)).fetch(&mut *source), Vec::new(), 0);
        let mut next = rows.try_next().await?;
        while let Some(row) = std::mem::replace(&mut next, rows.try_next().await?) {
            for column in 0..row.len() {
                if let Cell::Text(Some(text)) = cells.push_mut(cell(&row, column)?) {
                    bytes += text.len();
                }
            }
            let count = cells.len() / row.len();
            if count == MAX_ROWS || bytes > MAX_BYTES || next.is_none() {
                let columns: Vec<_> = row.columns().iter().map(Column::name).collect();
                let values = dialect.placeholders(count, row.len());
                let sql = format!("INSERT INTO {table} ({}) VALUES {values}", columns.join(", "));
                batch::execute(&mut target, sql.into(), cells.drain(..)).await?;
                (copied, bytes) = (copied + count as u64, 0);
            }
        }
    }
    target.commit().await.map(|()| copied)
}

/// Only text is ever null.
fn cell(row: &AnyRow, column: usize) -> sqlx::Result<Cell> {
    row.try_get(column).map(Cell::Text).or_else(|_| row.try_get(column).map(Cell::Number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_copy_leaves_out_no_table_but_the_search_index() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = sqlite::Writer::open(&folder.path().join("store.db")).await.unwrap();
        let query = sqlx::query_scalar(
            "SELECT name FROM sqlite_schema WHERE type = 'table'
             AND name NOT LIKE 'search_terms%' AND name NOT IN ('sqlite_sequence', '_sqlx_migrations') ORDER BY name",
        );
        let (found, mut listed): (Vec<String>, _) =
            (query.fetch_all(&mut store.connection).await.unwrap(), TABLES);
        listed.sort_unstable();
        assert_eq!(found, listed);
    }
}
