//! The index as an array of hashes on each entry. It needs no extension, and no locale plays a part.

use std::collections::BTreeSet;

use sqlx::AssertSqlSafe;

use super::{
    CandidateQuery, Candidates, ENTRIES, HOLDERS, INDEX_BATCH, More, SIZES, WINDOW, size_of_entry, terms,
    text_to_file,
};
use crate::store::readers::within;
use crate::store::write::json;
use crate::store::{Dialect, Store, StoreError, in_batches};

/// In one transaction. A deletion waits for the entries that it has locked.
const MAX_BATCHES: usize = 2;
/// Terms are common if this many of a window's entries have them.
const COMMON: usize = WINDOW / 100;

/// The index gives all matches or none, which is slow for common terms. So the newest entries are tried first.
pub async fn candidates(store: &Store, sieve: &CandidateQuery<'_>) -> Result<Candidates, StoreError> {
    let among = |entries: &str| {
        format!(
            "SELECT COALESCE(json_agg(json_build_array(number, id)), '[]')::text FROM (
                 SELECT n.number, c.id FROM {entries} n
                 CROSS JOIN LATERAL ({HOLDERS}) AS holder JOIN conversations c ON c.id = holder.id
                 WHERE n.number < $1 AND NOT $2::jsonb ? c.id AND n.terms @> (SELECT $5::smallint[])
                   AND c.is_deleted = 0
                   AND (c.owner = $3 OR COALESCE(c.parent, c.id) IN (SELECT conversation FROM members WHERE member = $3))
                 ORDER BY n.number DESC LIMIT $4
             ) AS newest"
        )
    };
    let terms = sieve.wanted.map(terms::wanted).unwrap_or_default();
    // Hashes are short, so a term of two characters needs the help of each.
    let letters =
        terms.iter().filter(|term| term.chars().count() == 2).flat_map(|term| term.split_inclusive(|_| true));
    let terms = Some(hashes(terms.iter().map(String::as_str).chain(letters)));
    let window = "(SELECT * FROM search_entries WHERE number < $1 ORDER BY number DESC LIMIT $4)";
    match sieve.run(store, among(window), terms.clone()).await? {
        (newest, _) if newest.len() >= COMMON => {
            Ok((newest.clone(), newest.last().map(|(oldest, _)| *oldest)))
        }
        _ => sieve.run(store, among("search_entries"), terms).await,
    }
}

/// Apart from the writer, so that no turn waits for it. Any node files any entry.
pub async fn file_next(store: &Store) -> Result<More, StoreError> {
    within(4 * store.readers.patience, async { Ok(file(store).await) }).await?
}

async fn file(store: &Store) -> Result<More, StoreError> {
    let mut transaction = store.readers.pool.begin().await?;
    let sql = format!(
        "SELECT {SIZES} FROM {ENTRIES} WHERE e.terms IS NULL AND (a.id IS NOT NULL OR c.is_deleted = 0)
         ORDER BY e.number LIMIT $1 FOR UPDATE OF e SKIP LOCKED"
    );
    let unfiled = sqlx::query_as(AssertSqlSafe(sql)).bind(INDEX_BATCH).fetch_all(&mut *transaction).await?;
    let batches = in_batches(&unfiled, size_of_entry);
    for batch in batches.iter().take(MAX_BATCHES) {
        let examine = |entry: &_| Ok(of_text(&text_to_file(entry)));
        let filed = Dialect::Postgres.read_entries(&mut *transaction, batch, examine).await?;
        let update = "UPDATE search_entries SET terms = (filed ->> 1)::smallint[]
                      FROM jsonb_array_elements($1::jsonb) AS filed WHERE number = (filed ->> 0)::bigint";
        sqlx::query(update).bind(json(&filed)).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(if batches.len() > MAX_BATCHES { More::Waiting } else { More::after(unfiled.len()) })
}

/// A hash cannot be matched by its start, so each term's first one and two characters are terms too.
fn of_text(folded: &str) -> String {
    let terms = terms::of_text(folded, usize::MAX).unwrap_or_default();
    hashes(
        terms
            .split_terminator(' ')
            .flat_map(|term| term.char_indices().skip(1).take(2).map(|(end, _)| &term[..end]).chain([term])),
    )
}

/// As an array's text. The hash is FNV-1a folded to 16 bits, and is part of the store's format.
fn hashes<'a>(terms: impl Iterator<Item = &'a str>) -> String {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let full = terms.map(|term| term.bytes().fold(0x811c_9dc5, step));
    let hashes: BTreeSet<_> = full.map(|hash| (hash >> 16 ^ hash) as i16).collect();
    format!("{{{}}}", hashes.iter().map(i16::to_string).collect::<Vec<_>>().join(","))
}
