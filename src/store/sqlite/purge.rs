//! Removes the terms of erased turns from the search index.
//!
//! FTS5 only marks a deleted entry. Its terms, from which short texts could be pieced together, stay in the
//! file until the part of the index that has them is rewritten. So a purge rewrites the index, in short steps.

use std::time::Duration;

use sqlx::AnyConnection;
use tokio::time::Instant;

/// How many pages one step writes.
const STEP_PAGES: i64 = 64;
/// The rest after a purge, as a multiple of the time that it took. A large index is thus seldom rewritten.
const REST_FACTOR: u32 = 100;
/// In FTS5's file format, rows from this id upwards are the marks of deleted entries.
const FIRST_MARK_ID: i64 = 1 << 53;

pub struct Purge {
    /// The time that the steps of the purge in progress have taken.
    worked: Option<Duration>,
    rest_until: Instant,
}

impl Purge {
    pub fn new() -> Self {
        Self { worked: None, rest_until: Instant::now() }
    }

    pub fn is_resting(&self) -> bool {
        Instant::now() < self.rest_until
    }

    /// Returns whether there was any work to do.
    pub async fn step(&mut self, connection: &mut AnyConnection) -> sqlx::Result<bool> {
        let began = Instant::now();
        let pages = match self.worked {
            Some(_) => STEP_PAGES,
            // A negative number begins a merge of the whole index, which positive ones continue.
            None if has_marks(connection).await? => -STEP_PAGES,
            None => return Ok(false),
        };
        let changes_before = total_changes(connection).await?;
        let merge = sqlx::query("INSERT INTO search_terms (search_terms, rank) VALUES ('merge', $1)");
        merge.bind(pages).execute(&mut *connection).await?;
        let worked = self.worked.take().unwrap_or_default() + began.elapsed();
        // The command itself counts as one change.
        let has_merged = total_changes(connection).await? - changes_before > 1;
        if has_merged {
            self.worked = Some(worked);
        } else {
            self.rest_until = Instant::now() + worked * REST_FACTOR;
        }
        Ok(has_merged || pages > 0)
    }
}

async fn has_marks(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM search_terms_data WHERE id >= $1 LIMIT 1").bind(FIRST_MARK_ID);
    Ok(query.fetch_optional(connection).await?.is_some())
}

async fn total_changes(connection: &mut AnyConnection) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT total_changes()").fetch_one(connection).await
}
