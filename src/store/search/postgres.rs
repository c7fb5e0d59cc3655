//! The index as an array of hashes on each entry. It needs no extension, and no locale plays a part.

use std::collections::BTreeSet;

use sqlx::AssertSqlSafe;

use super::{Candidates, INDEX_BATCH, More, Sieve, TEXTS, WINDOW, read_batch, terms};
use crate::store::readers::within;
use crate::store::write::json;
use crate::store::{Store, StoreError};

pub const LISTED: &str = "= ANY (translate($1, '[]', '{}')::bigint[])";

/// Terms are common if this many of a window's entries have them.
const COMMON: usize = WINDOW / 100;

/// The index gives all matches or none, which is slow for common terms. So the newest entries are tried first.
pub async fn candidates(store: &Store, sieve: &Sieve<'_>) -> Result<Candidates, StoreError> {
    let among = |entries: &str| {
        format!(
            "SELECT COALESCE(json_agg(json_build_array(number, conversation)), '[]')::text FROM (
                 SELECT n.number, n.conversation FROM {entries} n JOIN conversations c ON c.id = n.conversation
                 WHERE n.number < $1 AND NOT $2::jsonb ? n.conversation AND n.terms @> (SELECT $5::smallint[])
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
    let sql = format!("{TEXTS} WHERE e.terms IS NULL ORDER BY e.number LIMIT $1 FOR UPDATE OF e SKIP LOCKED");
    let entries = sqlx::query_as(AssertSqlSafe(sql)).bind(INDEX_BATCH).fetch(&mut *transaction);
    let (filed, more) = read_batch(entries, of_text).await?;
    let update = "UPDATE search_entries SET terms = (filed ->> 1)::smallint[]
                  FROM jsonb_array_elements($1::jsonb) AS filed WHERE number = (filed ->> 0)::bigint";
    if !filed.is_empty() {
        sqlx::query(update).bind(json(&filed)).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(more)
}

/// A hash cannot be matched by its start, so each term's first one and two characters are terms too.
fn of_text(folded: &str) -> String {
    let terms = terms::of_text(folded);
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
