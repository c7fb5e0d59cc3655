//! The index as a table of FTS5.

use sqlx::AssertSqlSafe;

use super::{
    CandidateQuery, Candidates, ENTRIES, HOLDERS, INDEX_BATCH, More, SIZES, size_of_entry, terms,
    text_to_file,
};
use crate::store::write::{Cell, Statement};
use crate::store::{Dialect, Store, StoreError, Write, in_batches};

/// Filing more terms than this for one entry would hold up the writer, and so everyone's messages.
const MAX_TERMS_BYTES: usize = 768 << 10;
/// Such an entry is filed under this one term, which makes it a candidate in every search. No folded text has
/// its first letter.
const UNINDEXED: &str = "Àll";

pub async fn candidates(store: &Store, sieve: &CandidateQuery<'_>) -> Result<Candidates, StoreError> {
    let (source, number) = match sieve.wanted {
        Some(_) => ("search_terms($5) t CROSS JOIN search_entries n ON n.number = t.rowid", "t.rowid"),
        None => ("search_entries n", "n.number"),
    };
    let sql = format!(
        "SELECT json_group_array(json_array(number, id)) FROM (
             SELECT n.number, c.id FROM {source} CROSS JOIN conversations c
             WHERE {number} < $1 AND c.id IN ({HOLDERS}) AND c.id NOT IN (SELECT value FROM json_each($2))
               AND (c.owner = $3 OR COALESCE(c.parent, c.id) IN (SELECT conversation FROM members WHERE member = $3))
               AND c.is_deleted = 0
             ORDER BY {number} DESC LIMIT $4
         )"
    );
    // Nothing of a term can be read as syntax.
    let quoted = |term: String| format!("\"{term}\"{} ", if term.chars().count() < 3 { "*" } else { "" });
    let query = |wanted| {
        let all_terms: String = terms::wanted(wanted).into_iter().map(quoted).collect();
        format!("({all_terms}) OR {UNINDEXED}")
    };
    sieve.run(store, sql, sieve.wanted.map(query)).await
}

pub async fn file_next(store: &Store, last_filed: &mut Option<i64>) -> Result<More, StoreError> {
    let stored = sqlx::query_scalar("SELECT rowid FROM search_terms ORDER BY rowid DESC LIMIT 1");
    let after = match *last_filed {
        Some(last) => last,
        None => stored.fetch_optional(&store.readers).await?.unwrap_or(0),
    };
    let sql = format!("SELECT {SIZES} FROM {ENTRIES} WHERE e.number > $1 ORDER BY e.number LIMIT $2");
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(after).bind(INDEX_BATCH);
    let unfiled = query.fetch_all(&store.readers).await?;
    for batch in in_batches(&unfiled, size_of_entry) {
        let examine = |entry: &_| Ok(bounded_terms(&text_to_file(entry)));
        let mut filed = Dialect::Sqlite.read_entries(&store.readers, batch, examine).await?;
        // FTS5 writes a new segment whenever a number is lower than the one before.
        filed.sort_by_key(|(number, _)| *number);
        let mut write = Write::default();
        for (number, terms) in filed {
            write = write.with(Statement::SearchTerms, vec![Cell::Number(number), Cell::Text(Some(terms))]);
        }
        store.write(write).await?;
        *last_filed = batch.last().map(|(number, _)| *number);
    }
    Ok(More::after(unfiled.len()))
}

fn bounded_terms(folded: &str) -> String {
    terms::of_text(folded, MAX_TERMS_BYTES).unwrap_or_else(|| UNINDEXED.into())
}
