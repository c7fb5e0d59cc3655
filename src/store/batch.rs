//! The rows of one commit, as a few statements that each take many.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sqlx::{AnyConnection, AssertSqlSafe};

use super::Dialect;
use super::write::{Cell, Row, Statement};

/// Longer statements come in multiples of this many rows, so that few kinds are prepared.
const ROW_STEP: usize = 16;
const MAX_ROWS: usize = 64;

#[derive(Clone, Default)]
pub struct Batch(BTreeMap<Statement, Vec<Row>>);

impl Extend<(Statement, Row)> for Batch {
    fn extend<T: IntoIterator<Item = (Statement, Row)>>(&mut self, rows: T) {
        rows.into_iter().for_each(|(statement, row)| self.0.entry(statement).or_default().push(row));
    }
}

impl Batch {
    pub fn has(&self, statement: Statement) -> bool {
        self.0.contains_key(&statement)
    }

    pub fn frees_space(&self) -> bool {
        self.0.keys().any(|statement| statement.frees_space())
    }

    pub fn is_one_statement(&self) -> bool {
        self.0.values().map(|rows| rows.len().div_ceil(ROW_STEP)).sum::<usize>() <= 1
            && !self.has(Statement::Share)
    }

    /// The rows that go with the next commit if this one fails.
    pub fn owed(&self) -> Self {
        let owed = self.0.iter().filter(|(statement, _)| statement.is_owed());
        Self(owed.map(|(statement, rows)| (*statement, rows.clone())).collect())
    }
}

/// The SQL of each statement for each number of rows.
pub struct Statements(Dialect, HashMap<(Statement, usize), Arc<str>>);

impl Statements {
    pub fn new(dialect: Dialect) -> Self {
        Self(dialect, HashMap::new())
    }

    pub async fn run(&mut self, connection: &mut AnyConnection, batch: Batch) -> sqlx::Result<()> {
        for (statement, mut rows) in batch.0 {
            if let Some(key) = statement.contested_key() {
                rows.sort_by(|one, other| one[key.clone()].cmp(&other[key.clone()]));
            }
            while let Some(width) = rows.first().map(Vec::len) {
                let count = match rows.len() {
                    // PostgreSQL lets no statement update a row twice, and nothing keeps two of these apart.
                    _ if statement == Statement::Share => 1,
                    few @ ..ROW_STEP => few,
                    many => many.min(MAX_ROWS) / ROW_STEP * ROW_STEP,
                };
                let sql = self.1.entry((statement, count)).or_insert_with(|| {
                    let (before, after) = statement.sql();
                    format!("{before}{}{after}", self.0.placeholders(count, width)).into()
                });
                execute(connection, sql.clone(), rows.drain(..count).flatten()).await?;
            }
        }
        Ok(())
    }
}

pub async fn execute(
    connection: &mut AnyConnection,
    sql: Arc<str>,
    cells: impl Iterator<Item = Cell>,
) -> sqlx::Result<()> {
    let query = cells.fold(sqlx::query(AssertSqlSafe(sql)), |query, cell| match cell {
        Cell::Text(text) => query.bind(text),
        Cell::Number(number) => query.bind(number),
    });
    query.execute(connection).await.map(drop)
}

impl Dialect {
    pub(super) fn placeholders(self, rows: usize, width: usize) -> String {
        let cell = |number: usize| match self {
            // It looks each `$n` up by name, which takes longer the more there are.
            Self::Sqlite => "?".into(),
            Self::Postgres => format!("${number}"),
        };
        let row = |row| (1..=width).map(|column| cell(row * width + column)).collect::<Vec<_>>().join(",");
        format!("({})", (0..rows).map(row).collect::<Vec<_>>().join("),("))
    }
}
