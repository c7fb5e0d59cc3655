//! The one writer: turns whatever has queued into multi-row statements and a single commit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, Connection};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::StoreError;
use super::write::{Cell, Row, Statement, Write};

const MOST_JOBS: usize = 1024;
/// Longer statements come in multiples of this many rows, so that few kinds are prepared.
const ROW_STEP: usize = 16;
const MOST_ROWS: usize = 64;
/// A commit costs as much as dozens of rows. While writes come in crowds, commits keep this far apart.
const CROWDED_SPACING: Duration = Duration::from_millis(3);

pub struct Job {
    pub write: Write,
    pub done: oneshot::Sender<Result<(), StoreError>>,
}

pub async fn run(
    connection: AnyConnection,
    mut queue: mpsc::UnboundedReceiver<Job>,
    readers: AnyPool,
    written: Arc<Notify>,
) {
    let mut writer = Writer { connection, sql: HashMap::new() };
    let mut jobs = Vec::new();
    let mut closing = readers.close_event();
    while let Ok(1..) = closing.do_until(queue.recv_many(&mut jobs, MOST_JOBS)).await {
        let began = Instant::now();
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for (statement, row) in jobs.iter_mut().flat_map(|job| job.write.rows.drain(..)) {
            rows.entry(statement).or_default().push(row);
        }
        let is_searchable = rows.contains_key(&Statement::SearchEntry);
        let result = writer.commit(rows).await.map_err(StoreError::from);
        if is_searchable {
            written.notify_one();
        }
        if let Err(error) = &result {
            tracing::error!(%error, writes = jobs.len(), "a commit failed");
        }
        let crowded = jobs.len() + queue.len() > 1 && queue.len() < MOST_JOBS;
        for job in jobs.drain(..) {
            let _ = job.done.send(result.clone());
        }
        if crowded {
            sleep_until(began + CROWDED_SPACING).await;
        }
    }
    // The last connection to close folds SQLite's log into the database file.
    readers.close().await;
    if let Err(error) = writer.connection.close().await {
        tracing::warn!(%error, "the store did not close cleanly");
    }
}

struct Writer {
    connection: AnyConnection,
    /// The SQL of each statement for each number of rows.
    sql: HashMap<(Statement, usize), Arc<str>>,
}

impl Writer {
    async fn commit(&mut self, rows: BTreeMap<Statement, Vec<Row>>) -> sqlx::Result<()> {
        let statements: usize = rows.values().map(|rows| rows.len().div_ceil(ROW_STEP)).sum();
        // One statement is a transaction by itself, and saves two trips to the database's thread.
        if statements <= 1 {
            return execute(&mut self.connection, &mut self.sql, rows).await;
        }
        let mut transaction = self.connection.begin().await?;
        execute(&mut transaction, &mut self.sql, rows).await?;
        transaction.commit().await
    }
}

async fn execute(
    connection: &mut AnyConnection,
    cache: &mut HashMap<(Statement, usize), Arc<str>>,
    rows: BTreeMap<Statement, Vec<Row>>,
) -> sqlx::Result<()> {
    for (statement, mut rows) in rows {
        while let Some(width) = rows.first().map(Vec::len) {
            let count = if rows.len() < ROW_STEP {
                rows.len()
            } else {
                rows.len().min(MOST_ROWS) / ROW_STEP * ROW_STEP
            };
            let sql = cache.entry((statement, count)).or_insert_with(|| sql(statement, count, width));
            let mut query = sqlx::query(AssertSqlSafe(sql.clone()));
            for cell in rows.drain(..count).flatten() {
                query = match cell {
                    Cell::Text(text) => query.bind(text),
                    Cell::Number(number) => query.bind(number),
                };
            }
            query.execute(&mut *connection).await?;
        }
    }
    Ok(())
}

/// SQLite looks each `$n` up by name, which takes longer the more there are.
fn sql(statement: Statement, rows: usize, width: usize) -> Arc<str> {
    let (before, after) = statement.sql();
    format!("{before}({}){after}", vec![vec!["?"; width].join(","); rows].join("),(")).into()
}
