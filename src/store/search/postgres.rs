//! The search index in PostgreSQL: each entry has an array of the hashes of its terms, with a GIN (inverted) index.
//!
//! This needs no extension, and does not depend on the database's locale.
//!
//! An *entry* stands for one finished turn or one title. Its *terms* are mostly its runs of three characters. A
//! *candidate* is an entry that may match a search, and whose text is still to be checked.

use std::collections::BTreeSet;

use sqlx::AssertSqlSafe;

use super::candidates::{CONVERSATIONS_OF_ENTRY, CandidateQuery, Candidates, WINDOW};
use super::entries::{Backlog, ENTRIES, EntryContent, INDEX_BATCH, SIZE_COLUMNS, entry_size, read_entries};
use super::terms;
use crate::store::error::StoreError;
use crate::store::handle::Store;
use crate::store::readers::with_timeout;
use crate::store::sql::{SqlDialect, in_batches};
use crate::store::write::json;

/// Keeps the indexer's transaction short, because a deletion waits for the entries that it has locked.
const MAX_BATCHES_PER_TRANSACTION: usize = 2;
/// A search's terms count as common if this many of the newest [`WINDOW`] entries have them.
const COMMON_COUNT: usize = WINDOW / 100;

/// Finds the next candidates for `query`, newest first.
///
/// The GIN index cannot stop at the newest matches, so it is slow for common terms. The newest entries are
/// therefore tried first, and the index is used only if few of them match.
pub async fn candidates(store: &Store, query: &CandidateQuery<'_>) -> Result<Candidates, StoreError> {
    const NEWEST_ENTRIES: &str =
        "(SELECT * FROM search_entries WHERE number < $1 ORDER BY number DESC LIMIT $4)";
    let hashes = hashes_of_query(query.wanted);
    let newest = query.run(store, candidates_sql(NEWEST_ENTRIES), Some(hashes.clone())).await?.found;
    if newest.len() >= COMMON_COUNT {
        let next = newest.last().map(|(oldest, _)| *oldest);
        return Ok(Candidates { found: newest, next });
    }
    query.run(store, candidates_sql("search_entries"), Some(hashes)).await
}

/// The SQL for [`CandidateQuery::run`] that looks among `entries`, which is a table or a subquery.
///
/// `NOT $2::jsonb ? c.id` leaves out the excluded conversations, and `@>` asks that the entry have all the hashes `$5`.
fn candidates_sql(entries: &str) -> String {
    // `visible` asks that the person may see the conversation `c`. `CONVERSATIONS_OF_ENTRY` selects those that have the
    // entry `n`: the one that it was made for, and its forks. `$1` is the entry number to stay below, and `$4` is
    // `WINDOW`, the most candidates to take at once.
    let visible = CandidateQuery::visible();
    format!(
        "SELECT COALESCE(json_agg(json_build_array(number, id)), '[]')::text FROM (
             SELECT n.number, c.id FROM {entries} n
             CROSS JOIN LATERAL ({CONVERSATIONS_OF_ENTRY}) AS holder JOIN conversations c ON c.id = holder.id
             WHERE n.number < $1 AND NOT $2::jsonb ? c.id AND n.terms @> (SELECT $5::smallint[]) AND {visible}
             ORDER BY n.number DESC LIMIT $4
         ) AS newest"
    )
}

/// Indexes the next entries that any node has added. It bypasses the writer, so that no turn waits for it.
pub async fn index_next(store: &Store) -> Result<Backlog, StoreError> {
    // `with_timeout` takes only sqlx's errors, so the result is wrapped in `Ok`, and the `?` unwraps it. The
    // transaction runs several queries, and so gets the time of several.
    let indexing = async { Ok(index_in_transaction(store).await) };
    with_timeout(4 * store.readers.timeout, indexing).await?
}

async fn index_in_transaction(store: &Store) -> Result<Backlog, StoreError> {
    // In `ENTRIES`, `e` is an entry, `c` its conversation, and `a` its answer, which is null for a title.
    // `SIZE_COLUMNS` are its number and its bytes. `terms` is null until the entry is indexed.
    let mut transaction = store.readers.pool.begin().await?;
    let sql = format!(
        "SELECT {SIZE_COLUMNS} FROM {ENTRIES} WHERE e.terms IS NULL AND (a.id IS NOT NULL OR c.is_deleted = 0)
         ORDER BY e.number LIMIT $1 FOR UPDATE OF e SKIP LOCKED"
    );
    let unindexed = sqlx::query_as(AssertSqlSafe(sql)).bind(INDEX_BATCH).fetch_all(&mut *transaction).await?;
    let batches = in_batches(&unindexed, entry_size);
    for batch in batches.iter().take(MAX_BATCHES_PER_TRANSACTION) {
        let hashed =
            read_entries(SqlDialect::Postgres, &mut *transaction, batch, |entry| Ok(hashes_of_entry(entry)))
                .await?;
        // `hashed` is sent as a JSON array of pairs: an entry's number, and its hashes.
        let update = "UPDATE search_entries SET terms = (hashed ->> 1)::smallint[]
                      FROM jsonb_array_elements($1::jsonb) AS hashed WHERE number = (hashed ->> 0)::bigint";
        sqlx::query(update).bind(json(&hashed)).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    if batches.len() > MAX_BATCHES_PER_TRANSACTION {
        return Ok(Backlog::More);
    }
    Ok(Backlog::after_batch_of(unindexed.len()))
}

/// The hashes of an entry's terms, as a PostgreSQL array.
///
/// A search for one or two characters must match the start of a term, which its hash does not show. So each term's
/// first character, and its first two characters, are hashed too.
fn hashes_of_entry(entry: &EntryContent) -> String {
    let terms = terms::of_text(&entry.text_to_index(), usize::MAX).unwrap_or_default();
    let mut hashes = BTreeSet::new();
    for term in terms.split_terminator(' ') {
        hashes.insert(hash(term));
        for (end, _) in term.char_indices().skip(1).take(2) {
            hashes.insert(hash(&term[..end]));
        }
    }
    array_literal(&hashes)
}

/// The hashes that every entry which contains `wanted` has. With `None` there are none, so any entry will do.
fn hashes_of_query(wanted: Option<&str>) -> String {
    let mut hashes = BTreeSet::new();
    for term in wanted.map(terms::of_query).unwrap_or_default() {
        hashes.insert(hash(&term));
        // One short hash matches too many entries by chance, so a term of two characters adds the hash of each
        // character.
        if term.chars().count() == 2 {
            hashes.extend(term.chars().map(|character| hash(&character.to_string())));
        }
    }
    array_literal(&hashes)
}

/// The 32-bit FNV-1a hash, with its two halves XORed into 16 bits. These hashes are stored, so this must never change.
fn hash(term: &str) -> i16 {
    const FNV_OFFSET_BASIS: u32 = 0x811c_9dc5;
    const FNV_PRIME: u32 = 0x0100_0193;
    let mut hash = FNV_OFFSET_BASIS;
    for byte in term.bytes() {
        hash = (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
    }
    (hash >> 16 ^ hash) as i16
}

/// Hashes in PostgreSQL's text form of an array, such as `{1,2}`.
fn array_literal(hashes: &BTreeSet<i16>) -> String {
    let numbers: Vec<_> = hashes.iter().map(i16::to_string).collect();
    format!("{{{}}}", numbers.join(","))
}
