//! The rows of one commit, grouped so that a few statements can each take many of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sqlx::{AnyConnection, AssertSqlSafe};

use super::sql::SqlDialect;
use super::statement::Statement;
use super::write::{Row, Write};

/// Each number of rows needs a prepared statement of its own. To keep those few, a statement with at least this many
/// rows takes a multiple of this many, and leaves the rest to the next run.
const ROW_COUNT_MULTIPLE: usize = 16;
const MAX_ROWS_PER_STATEMENT: usize = 64;

/// The rows of several writes, by statement. It borrows them, so the writes can be tried again in other groups.
pub struct Batch<'a>(BTreeMap<Statement, Vec<&'a Row>>);

impl<'a> Batch<'a> {
    /// Groups the rows of `writes` by statement. Rows whose unique key another node may insert at the same moment are
    /// sorted by that key, so that two nodes' commits cannot deadlock.
    pub fn of(writes: impl Iterator<Item = &'a Write>) -> Self {
        let mut by_statement = BTreeMap::<Statement, Vec<&Row>>::new();
        for (statement, row) in writes.flat_map(|write| &write.rows) {
            by_statement.entry(*statement).or_default().push(row);
        }
        for (statement, rows) in &mut by_statement {
            if let Some(key_columns) = statement.contested_key() {
                rows.sort_by(|one, other| one[key_columns.clone()].cmp(&other[key_columns.clone()]));
            }
        }
        Self(by_statement)
    }

    pub fn has(&self, statement: Statement) -> bool {
        self.0.contains_key(&statement)
    }

    /// Whether the batch is part of a deletion.
    pub fn frees_space(&self) -> bool {
        self.0.keys().any(|statement| statement.frees_space())
    }

    /// Whether at most one SQL statement runs the whole batch, which is then atomic without a transaction.
    pub fn is_one_statement(&self) -> bool {
        self.0.len() <= 1
            && self.0.iter().all(|(statement, rows)| rows_at_once(*statement, rows.len()) == rows.len())
    }
}

/// How many of the `remaining` rows the next run of `statement` takes.
fn rows_at_once(statement: Statement, remaining: usize) -> usize {
    if statement == Statement::Share {
        // Two writes may share a conversation with the same person, and PostgreSQL lets no statement update a
        // row twice.
        1
    } else if remaining < ROW_COUNT_MULTIPLE {
        remaining
    } else {
        remaining.min(MAX_ROWS_PER_STATEMENT) / ROW_COUNT_MULTIPLE * ROW_COUNT_MULTIPLE
    }
}

/// Runs batches, and keeps the SQL that it has built for them.
pub struct BatchRunner {
    dialect: SqlDialect,
    /// The SQL text for each statement and number of rows.
    sql: HashMap<(Statement, usize), Arc<str>>,
}

impl BatchRunner {
    pub fn new(dialect: SqlDialect) -> Self {
        Self { dialect, sql: HashMap::new() }
    }

    /// Runs the statements of `batch` in their order. The caller provides the transaction.
    pub async fn run(&mut self, connection: &mut AnyConnection, batch: &Batch<'_>) -> sqlx::Result<()> {
        for (&statement, rows) in &batch.0 {
            let mut remaining = &rows[..];
            while !remaining.is_empty() {
                let (these_rows, later_rows) = remaining.split_at(rows_at_once(statement, remaining.len()));
                let mut query = sqlx::query(AssertSqlSafe(self.sql_for(statement, these_rows)));
                for row in these_rows {
                    for cell in *row {
                        query = cell.bind_to(query);
                    }
                }
                query.execute(&mut *connection).await?;
                remaining = later_rows;
            }
        }
        Ok(())
    }

    /// The SQL of `statement`, with placeholders for `rows`, which must not be empty.
    fn sql_for(&mut self, statement: Statement, rows: &[&Row]) -> Arc<str> {
        let sql = self.sql.entry((statement, rows.len())).or_insert_with(|| {
            let (before, after) = statement.sql();
            let values = self.dialect.placeholders(rows.len(), rows[0].len());
            format!("{before}{values}{after}").into()
        });
        sql.clone()
    }
}
