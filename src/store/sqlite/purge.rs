//! Removes the terms of erased turns from the search index, in steps that are short however much was erased.
//!
//! Deleting a row from FTS5 only marks it. Its terms, from which short texts could be pieced together, stay in the
//! file until a merge rewrites the index. FTS5 can merge in steps, but it limits only the pages that a step
//! writes. If nearly all rows are marked, a step writes almost nothing, and so reads the whole index at once.
//!
//! So an erased entry first waits, unmarked, in `erased_search_entries`. A purge then makes passes, each of which
//! marks some of those entries and merges the index. The entries that a pass leaves for later are spread evenly
//! among those that it marks, so every step has something to write for what it reads.
//!
//! FTS5 is SQLite's full-text index, here the table `search_terms`. An *entry* is its row for one turn or title, and
//! *terms* are the pieces of text under which an entry is indexed. A *step* is one call of [`Purge::step`], between
//! commits. A *pass* is a run of steps, and a *purge* is all the passes until no erased entry is left.

use std::time::Duration;

use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tokio::time::Instant;

/// How many pages one merging step writes.
const PAGES_PER_STEP: i64 = 32;
/// How many erased entries one marking step looks at.
const ENTRIES_PER_STEP: i64 = 1000;
/// A pass may mark this many terms outright, since one step can skip them in milliseconds. It is more than any
/// one entry has, so every pass makes progress, and an ordinary deletion takes a single pass.
const FREELY_MARKED_TERMS: u64 = 500_000;
/// Beyond that, a pass marks this many terms for each term that it leaves.
const MARKED_PER_LEFT_TERM: u64 = 3;
/// The pause after a purge, as a multiple of the time that it took. A large index is thus seldom rewritten.
const PAUSE_FACTOR: u32 = 100;
/// In FTS5's file format, the rows of its data table from this id upwards hold the marks of deleted rows.
const FIRST_MARK_ID: i64 = 1 << 53;

/// The progress of purging. It need not be stored: after a restart, the tables show what is left to do.
pub struct Purge {
    phase: Phase,
    /// The time that the steps of the purge in progress have taken.
    time_worked: Duration,
    paused_until: Instant,
}

#[derive(Clone, Copy)]
enum Phase {
    /// No pass is in progress.
    Idle,
    /// The pass is going through the erased entries, and has come to those with numbers above `after`.
    Marking { after: i64, tally: Tally },
    /// The pass is rewriting the index. A pause follows the last pass of a purge.
    Merging { has_begun: bool, is_last_pass: bool },
}

/// How many terms a pass has marked, and how many it has left for a later pass.
#[derive(Clone, Copy, Default)]
struct Tally {
    marked: u64,
    left: u64,
}

impl Tally {
    /// Counts the next entry, and returns whether this pass marks it.
    fn admit(&mut self, terms: u64) -> bool {
        let is_marked = self.marked + terms <= FREELY_MARKED_TERMS + MARKED_PER_LEFT_TERM * self.left;
        if is_marked {
            self.marked += terms;
        } else {
            self.left += terms;
        }
        is_marked
    }
}

impl Purge {
    pub fn new() -> Self {
        Self { phase: Phase::Idle, time_worked: Duration::ZERO, paused_until: Instant::now() }
    }

    /// Whether the pause after the last purge is still running, so that no new one should start.
    pub fn is_paused(&self) -> bool {
        Instant::now() < self.paused_until
    }

    /// Does one step. Returns whether there was any work to do. A step that fails changes nothing.
    pub async fn step(&mut self, connection: &mut AnyConnection) -> sqlx::Result<bool> {
        let began = Instant::now();
        let next = match self.phase {
            // A restart cut a pass short. Its marks must be merged away, as a purge of their own, before more are added.
            Phase::Idle if has_marks(connection).await? => {
                Phase::Merging { has_begun: false, is_last_pass: true }
            }
            Phase::Idle if has_erased_entries(connection).await? => {
                mark(connection, 0, Tally::default()).await?
            }
            Phase::Idle => return Ok(false),
            Phase::Marking { after, tally } => mark(connection, after, tally).await?,
            Phase::Merging { has_begun: false, is_last_pass } => {
                // There are no marks if all the entries were erased before they were indexed.
                if has_marks(connection).await? {
                    // A negative number of pages begins a merge of the whole index, which positive ones continue.
                    merge(connection, -PAGES_PER_STEP).await?;
                }
                Phase::Merging { has_begun: true, is_last_pass }
            }
            Phase::Merging { has_begun: true, is_last_pass } => {
                if merge(connection, PAGES_PER_STEP).await? {
                    self.phase
                } else {
                    if is_last_pass {
                        self.paused_until =
                            Instant::now() + std::mem::take(&mut self.time_worked) * PAUSE_FACTOR;
                    }
                    Phase::Idle
                }
            }
        };
        self.phase = next;
        self.time_worked += began.elapsed();
        Ok(true)
    }
}

/// Goes through the next erased entries above the number `after`, and marks those that `tally` admits. Returns
/// the phase that follows.
async fn mark(connection: &mut AnyConnection, after: i64, mut tally: Tally) -> sqlx::Result<Phase> {
    // `search_terms_docsize` is FTS5's own table, and `sz` is a row's encoded number of terms. An entry that was never
    // indexed has no row there, and counts as 0.
    let query = sqlx::query_as::<_, (i64, Vec<u8>)>(
        "SELECT e.number, COALESCE(d.sz, x'00') FROM erased_search_entries e
         LEFT JOIN search_terms_docsize d ON d.id = e.number WHERE e.number > $1 ORDER BY e.number LIMIT $2",
    );
    let entries = query.bind(after).bind(ENTRIES_PER_STEP).fetch_all(&mut *connection).await?;
    let mut numbers = Vec::new();
    for (number, size) in &entries {
        if tally.admit(term_count(size)) {
            numbers.push(number.to_string());
        }
    }
    let numbers = numbers.join(",");
    // FTS5 merges a little for each row that is deleted, unless `automerge` is off. Its default is 4. An `INSERT`
    // into the column that has the table's own name is how FTS5 takes a command.
    let sql = format!(
        "INSERT INTO search_terms (search_terms, rank) VALUES ('automerge', 0);
         DELETE FROM search_terms WHERE rowid IN ({numbers});
         INSERT INTO search_terms (search_terms, rank) VALUES ('automerge', 4);
         DELETE FROM erased_search_entries WHERE number IN ({numbers})"
    );
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(match entries.last() {
        Some(&(last, _)) if entries.len() as i64 == ENTRIES_PER_STEP => Phase::Marking { after: last, tally },
        _ => Phase::Merging { has_begun: false, is_last_pass: tally.left == 0 },
    })
}

/// Reads a row's number of terms from FTS5's table of sizes. It is a big-endian integer with 7 bits in each byte.
fn term_count(size: &[u8]) -> u64 {
    size.iter().fold(0, |count, byte| count << 7 | u64::from(byte & 0x7f))
}

/// Merges until about `pages` pages are written. Returns whether there was anything to merge.
async fn merge(connection: &mut AnyConnection, pages: i64) -> sqlx::Result<bool> {
    let changes_before = total_changes(connection).await?;
    let command = sqlx::query("INSERT INTO search_terms (search_terms, rank) VALUES ('merge', $1)");
    command.bind(pages).execute(&mut *connection).await?;
    // The command itself counts as one change.
    Ok(total_changes(connection).await? - changes_before > 1)
}

/// Whether the index has rows that are marked as deleted, and not yet merged away.
async fn has_marks(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM search_terms_data WHERE id >= $1 LIMIT 1").bind(FIRST_MARK_ID);
    Ok(query.fetch_optional(connection).await?.is_some())
}

async fn has_erased_entries(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM erased_search_entries LIMIT 1");
    Ok(query.fetch_optional(connection).await?.is_some())
}

async fn total_changes(connection: &mut AnyConnection) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT total_changes()").fetch_one(connection).await
}
