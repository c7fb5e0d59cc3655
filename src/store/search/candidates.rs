//! What the two databases share of the query for candidates: the entries that may match a search.
//!
//! An *entry* is a numbered row of `search_entries`. It stands for one finished turn, or for a conversation's title.
//! Later entries have higher numbers. A search goes from newest to oldest, one *window* of candidates at a time.
//!
//! An entry's column `answer` is the id of its turn's answer, and is null for a title.

use std::cmp::Reverse;

use sqlx::AssertSqlSafe;

use crate::model::{ConversationId, UserId};
use crate::store::access::Visibility;
use crate::store::error::StoreError;
use crate::store::handle::Store;
use crate::store::write::json;

/// How many candidates a search takes at a time.
pub const WINDOW: usize = 1000;

/// Selects the ids of the conversations that have an entry: the one that it was made for, and the forks that refer to
/// its turn. The enclosing query must call the entry's row `n`.
pub const CONVERSATIONS_OF_ENTRY: &str = "SELECT n.conversation AS id
    UNION ALL SELECT conversation FROM messages WHERE origin = n.conversation AND id = n.answer";

/// An entry's number, and one conversation that has the entry.
pub type Candidate = (i64, ConversationId);

/// One window of candidates.
pub struct Candidates {
    /// Newest first.
    pub found: Vec<Candidate>,
    /// The [`CandidateQuery::before`] that asks for the next window, if there may be more candidates.
    pub next: Option<i64>,
}

/// Asks for the next window of candidates.
pub struct CandidateQuery<'a> {
    /// Only conversations that this person may see are searched.
    pub user: &'a UserId,
    /// The text to look for, without case or accents (see `terms::fold`). With `None` the index is not used, and every
    /// entry is a candidate.
    pub wanted: Option<&'a str>,
    /// Only entries with lower numbers are considered.
    pub before: i64,
    /// The conversations that are already known to match, and so need no more candidates.
    pub excluded: &'a [ConversationId],
}

impl CandidateQuery<'_> {
    /// The condition that the person who searches may see `conversations c`, for the SQL of [`Self::run`].
    pub fn visible() -> String {
        Visibility::to("$3").condition()
    }

    /// Runs `sql`, which selects one JSON array of candidates. Its parameters are `$1` for `before`, `$2` for
    /// `excluded` as JSON, `$3` for `user`, `$4` for the most candidates, and `$5` for `terms`, which is `wanted` in
    /// the form that this database's index takes.
    pub async fn run(
        &self,
        store: &Store,
        sql: String,
        terms: Option<String>,
    ) -> Result<Candidates, StoreError> {
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(self.before).bind(json(self.excluded));
        let query = query.bind(self.user.as_str()).bind(WINDOW as i64).bind(terms);
        let mut found: Vec<Candidate> = store.record(query).await?.unwrap_or_default();
        // Among those with the same entry, a fork comes before the conversation that it was made from.
        found.sort_by_key(|(number, conversation)| Reverse((*number, conversation.created_at())));
        // Only a full window can have more candidates after it.
        let next = found.get(WINDOW - 1).map(|&(oldest, _)| {
            // The window may have ended among the forks of its oldest entry, so the next window includes that
            // entry again. But if that one entry filled this window, the search would never advance, so the
            // next window then starts below it.
            let (newest, _) = found[0];
            if oldest < newest { oldest + 1 } else { oldest }
        });
        Ok(Candidates { found, next })
    }
}
