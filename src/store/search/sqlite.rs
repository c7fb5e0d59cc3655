//! The search index in SQLite: the FTS5 table `search_terms`, whose row ids are the numbers of entries.
//!
//! FTS5 is SQLite's full-text index. An *entry* stands for one finished turn or one title, and its *terms* are mostly
//! its runs of three characters. A *candidate* is an entry that may match a search. A *window* is one lot of them.

use sqlx::AssertSqlSafe;

use super::candidates::{CONVERSATIONS_OF_ENTRY, CandidateQuery, Candidates};
use super::entries::{Backlog, ENTRIES, EntryContent, INDEX_BATCH, SIZE_COLUMNS, entry_size, read_entries};
use super::terms;
use crate::store::error::StoreError;
use crate::store::handle::Store;
use crate::store::sql::{SqlDialect, in_batches};
use crate::store::statement::Statement;
use crate::store::write::{Cell, Write};

/// Indexing more terms than this for one entry would hold up the writer, and so everyone's messages.
const MAX_TERMS_BYTES: usize = 768 << 10;
/// The only term of an entry that has too many. Every search asks for it, so such an entry is always a candidate.
/// No real term equals it, because text loses its capitals and accents before it is indexed.
const MATCH_ALL_TERM: &str = "Àll";

/// Finds the next window of candidates for `query`.
pub async fn candidates(store: &Store, query: &CandidateQuery<'_>) -> Result<Candidates, StoreError> {
    query.run(store, candidates_sql(query), query.wanted.map(match_expression)).await
}

/// The SQL for [`CandidateQuery::run`]. Its parameters are `$1` for the entry number to stay below, `$2` for the
/// conversations to leave out, `$3` for the person, `$4` for the window's size, and `$5` for the FTS5 query.
fn candidates_sql(query: &CandidateQuery<'_>) -> String {
    // Filtering and sorting by FTS5's own row id lets it stop at the end of the window.
    let (source, number) = match query.wanted {
        Some(_) => ("search_terms($5) t CROSS JOIN search_entries n ON n.number = t.rowid", "t.rowid"),
        None => ("search_entries n", "n.number"),
    };
    // `visible` asks that the person may see the conversation `c`. `CONVERSATIONS_OF_ENTRY` selects those that have the
    // entry `n`: the one that it was made for, and its forks.
    let visible = CandidateQuery::visible();
    format!(
        "SELECT json_group_array(json_array(number, id)) FROM (
             SELECT n.number, c.id FROM {source} CROSS JOIN conversations c
             WHERE {number} < $1 AND c.id IN ({CONVERSATIONS_OF_ENTRY})
               AND c.id NOT IN (SELECT value FROM json_each($2)) AND {visible}
             ORDER BY {number} DESC LIMIT $4
         )"
    )
}

/// The FTS5 query for the entries that may contain `wanted`.
fn match_expression(wanted: &str) -> String {
    let mut all_terms = String::new();
    for term in terms::of_query(wanted) {
        // A term has no ASCII punctuation, so nothing in it can be read as syntax. `*` matches a term's start.
        let prefix_mark = if term.chars().count() < 3 { "*" } else { "" };
        all_terms += &format!("\"{term}\"{prefix_mark} ");
    }
    format!("({all_terms}) OR {MATCH_ALL_TERM}")
}

/// Indexes the next batch of entries, in the order of their numbers. `last_indexed` is the number reached so far,
/// which is read from the index if it is not known yet.
pub async fn index_next(store: &Store, last_indexed: &mut Option<i64>) -> Result<Backlog, StoreError> {
    let after = match *last_indexed {
        Some(number) => number,
        None => {
            let query = sqlx::query_scalar("SELECT rowid FROM search_terms ORDER BY rowid DESC LIMIT 1");
            query.fetch_optional(&store.readers).await?.unwrap_or(0)
        }
    };
    // This selects the number and the size in bytes of each entry `e`.
    let sql = format!("SELECT {SIZE_COLUMNS} FROM {ENTRIES} WHERE e.number > $1 ORDER BY e.number LIMIT $2");
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(after).bind(INDEX_BATCH);
    let unindexed = query.fetch_all(&store.readers).await?;
    for batch in in_batches(&unindexed, entry_size) {
        let mut rows =
            read_entries(SqlDialect::Sqlite, &store.readers, batch, |entry| Ok(terms_of(entry))).await?;
        // FTS5 starts a new segment of its index, which it must merge later, whenever a number is lower than the one
        // before.
        rows.sort_by_key(|(number, _)| *number);
        let mut write = Write::default();
        for (number, terms) in rows {
            write = write.with(Statement::SearchTerms, vec![Cell::Number(number), Cell::Text(Some(terms))]);
        }
        store.write(write).await?;
        *last_indexed = batch.last().map(|(number, _)| *number);
    }
    Ok(Backlog::after_batch_of(unindexed.len()))
}

/// The text that FTS5 indexes for an entry: its terms, with spaces between them.
fn terms_of(entry: &EntryContent) -> String {
    terms::of_text(&entry.text_to_index(), MAX_TERMS_BYTES).unwrap_or_else(|| MATCH_ALL_TERM.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::UserId;
    use crate::store::tests::sqlite_plan;

    #[tokio::test]
    async fn a_search_looks_up_the_conversation_of_each_entry_by_its_id() {
        for wanted in [None, Some("text")] {
            let query = CandidateQuery { user: &UserId::owner(), wanted, before: 1, excluded: &[] };
            let plan = sqlite_plan(&candidates_sql(&query)).await;
            assert!(plan.contains("SEARCH c USING INDEX sqlite_autoindex_conversations_1 (id=?)"), "{plan}");
            assert!(!plan.contains("AUTOMATIC"), "{plan}");
        }
    }
}
