//! Small helpers for building SQL and for reading its results.

use std::fmt::Display;
use std::str::FromStr;

use super::error::StoreError;

/// How much content is read at once by work that goes through many records.
const BATCH_BYTES: usize = 256 << 10;

/// Which database a store is in.
#[derive(Clone, Copy, PartialEq)]
pub enum SqlDialect {
    Sqlite,
    Postgres,
}

impl SqlDialect {
    /// The parameters for `rows` rows of `width` columns, such as `($1,$2),($3,$4)`.
    pub fn placeholders(self, rows: usize, width: usize) -> String {
        let mut tuples = Vec::new();
        for row in 0..rows {
            let parameters: Vec<_> =
                (1..=width).map(|column| self.placeholder(row * width + column)).collect();
            tuples.push(format!("({})", parameters.join(",")));
        }
        tuples.join(",")
    }

    fn placeholder(self, number: usize) -> String {
        match self {
            // SQLite understands `$n` too, but looks each one up by name, which is slow when there are many.
            Self::Sqlite => "?".into(),
            Self::Postgres => format!("${number}"),
        }
    }

    /// Whether the database refused the data in a row, as opposed to failing as a whole.
    pub fn is_bad_row(self, error: &sqlx::Error) -> bool {
        const SQLITE_TOOBIG: u32 = 18;
        const SQLITE_CONSTRAINT: u32 = 19;
        const SQLITE_MISMATCH: u32 = 20;
        /// The SQLSTATE classes for a row changed twice, invalid data, a broken constraint and a size limit.
        const POSTGRES_CLASSES: [&str; 4] = ["21", "22", "23", "54"];

        let Some(code) = error.as_database_error().and_then(|error| error.code()) else { return false };
        match self {
            Self::Sqlite => {
                // The low byte of an extended result code is its primary code.
                let primary_code = code.parse::<u32>().map(|extended| extended & 0xff);
                matches!(primary_code, Ok(SQLITE_TOOBIG | SQLITE_CONSTRAINT | SQLITE_MISMATCH))
            }
            Self::Postgres => POSTGRES_CLASSES.iter().any(|class| code.starts_with(class)),
        }
    }
}

/// Formats ids as a list for SQL's `IN`. Ids have only letters and digits, so they need no escaping.
pub fn id_list(ids: impl IntoIterator<Item = impl Display>) -> String {
    // SQL has no empty list, so the list begins with the empty string, which is nothing's id.
    let quoted: String = ids.into_iter().map(|id| format!(",'{id}'")).collect();
    format!("(''{quoted})")
}

/// Reads an id, or a date, from a text column.
pub fn parse_id<T: FromStr>(column: &str) -> Result<T, StoreError> {
    column.parse().map_err(|_| StoreError::Corrupt(column.to_owned()))
}

/// Splits `items` into batches of at most [`BATCH_BYTES`], by the bytes that `size` gives for each. A larger item is a
/// batch by itself.
pub fn in_batches<T>(items: &[T], size: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (index, item) in items.iter().enumerate() {
        if index > start && bytes + size(item) > BATCH_BYTES {
            batches.push(&items[start..index]);
            start = index;
            bytes = 0;
        }
        bytes += size(item);
    }
    if start < items.len() {
        batches.push(&items[start..]);
    }
    batches
}
