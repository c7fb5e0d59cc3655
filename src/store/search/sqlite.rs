//! The index as a table of FTS5.

use sqlx::AssertSqlSafe;

use super::{Candidates, INDEX_BATCH, More, Sieve, TEXTS, read_batch, terms};
use crate::store::write::{Cell, Statement};
use crate::store::{Store, StoreError, Write};

pub const LISTED: &str = "IN (SELECT value FROM json_each($1))";

pub async fn candidates(store: &Store, sieve: &Sieve<'_>) -> Result<Candidates, StoreError> {
    let (source, number) = match sieve.wanted {
        Some(_) => ("search_terms($5) t CROSS JOIN search_entries n ON n.number = t.rowid", "t.rowid"),
        None => ("search_entries n", "n.number"),
    };
    let sql = format!(
        "SELECT json_group_array(json_array(number, conversation)) FROM (
             SELECT n.number, n.conversation FROM {source}
             WHERE {number} < $1 AND n.conversation NOT IN (SELECT value FROM json_each($2))
               AND (SELECT owner = $3 OR COALESCE(parent, id) IN (SELECT conversation FROM members WHERE member = $3)
                    FROM conversations WHERE id = n.conversation)
             ORDER BY {number} DESC LIMIT $4
         )"
    );
    // Nothing of a term can be read as syntax.
    let quoted = |term: String| format!("\"{term}\"{} ", if term.chars().count() < 3 { "*" } else { "" });
    sieve
        .run(store, sql, sieve.wanted.map(|wanted| terms::wanted(wanted).into_iter().map(quoted).collect()))
        .await
}

pub async fn file_next(store: &Store, last_filed: &mut Option<i64>) -> Result<More, StoreError> {
    let stored = sqlx::query_scalar("SELECT rowid FROM search_terms ORDER BY rowid DESC LIMIT 1");
    let after = match *last_filed {
        Some(last) => last,
        None => stored.fetch_optional(&store.readers).await?.unwrap_or(0),
    };
    let query =
        sqlx::query_as(AssertSqlSafe(format!("{TEXTS} WHERE e.number > $1 ORDER BY e.number LIMIT $2")));
    let (filed, more) =
        read_batch(query.bind(after).bind(INDEX_BATCH).fetch(&store.readers), terms::of_text).await?;
    let Some(&(last, _)) = filed.last() else { return Ok(more) };
    let file = |write: Write, (number, terms)| {
        write.with(Statement::SearchTerms, vec![Cell::Number(number), Cell::Text(Some(terms))])
    };
    store.write(filed.into_iter().fold(Write::default(), file)).await?;
    *last_filed = Some(last);
    Ok(more)
}
