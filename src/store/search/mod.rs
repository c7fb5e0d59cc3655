//! Finds any part of a conversation's text.
//!
//! A turn's commit adds an entry. The indexer then files entries, in batches, under their runs of
//! three characters. That narrows a search to a few entries, whose stored text has the last word.
//! A fork has no entries for the turns that it began with: it is found through those of their origin.

mod postgres;
mod sqlite;
mod terms;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use sqlx::{Any, AssertSqlSafe, Executor};
use tokio::time::{sleep, timeout};

use super::write::{Cell, Statement, id, json};
use super::{Dialect, Store, StoreError, Write, in_batches, parse};
use crate::model::{Conversation, ConversationId, Message, MessageId, UserId};

const INDEX_INTERVAL: Duration = Duration::from_millis(500);
const INDEX_BATCH: i64 = 500;
/// How many candidates a search takes at a time.
const WINDOW: usize = 1000;

/// Each entry with what a search can find in it: its turn, or else its conversation's title.
const ENTRIES: &str = "search_entries e
    JOIN conversations c ON c.id = e.conversation
    LEFT JOIN messages a ON a.conversation = e.conversation AND a.id = e.answer
    LEFT JOIN messages q ON q.conversation = e.conversation AND q.id = a.parent";
/// The columns of [`ENTRIES`] that make a [`SizedEntry`].
const SIZES: &str = "e.number,
    CAST(COALESCE(octet_length(a.body) + octet_length(q.body), octet_length(c.body)) AS BIGINT)";
/// The conversations that have the entry `n`: its own, and the forks that refer to its turn.
const HOLDERS: &str = "SELECT n.conversation AS id
    UNION ALL SELECT conversation FROM messages WHERE origin = n.conversation AND id = n.answer";

/// An entry's number, and the bytes that reading it takes.
type SizedEntry = (i64, i64);
/// An entry's number, its answer or conversation, and the user's message if it has an answer.
type SearchEntry = (i64, String, Option<String>);

fn folded_text((_, body, question): &SearchEntry) -> Result<String, StoreError> {
    let Some(question) = question else {
        return Ok(terms::fold(&parse::<Conversation>(body)?.title.unwrap_or_default()));
    };
    let (question, answer): (Message, Message) = (parse(question)?, parse(body)?);
    let titles = question.attached.items.iter().filter(|item| !item.is_image()).map(|item| &*item.title);
    Ok(titles.chain([question.text(), answer.text()]).map(terms::fold).collect::<Vec<_>>().join("\n"))
}

impl Write {
    /// Makes the turn that ended in `answer` searchable; with none, the title.
    pub fn searchable(self, conversation: ConversationId, answer: Option<MessageId>) -> Self {
        self.with(Statement::SearchEntry, vec![id(conversation), Cell::Text(answer.map(|id| id.to_string()))])
    }
}

impl Store {
    /// Up to `limit` of the conversations open to `owner` that hold `text`, the one with the latest match first.
    pub async fn search(
        &self,
        owner: &UserId,
        text: &str,
        limit: usize,
    ) -> Result<Vec<ConversationId>, StoreError> {
        let wanted = terms::fold(text);
        let is_short = wanted.chars().nth(2).is_none();
        let (mut found, mut before) = (Vec::new(), i64::MAX);
        while found.len() < limit && !wanted.is_empty() {
            // One or two characters match many terms, which is slow if they are common. If they are, the
            // newest entries hold them, so those are read first.
            let narrowed = (!is_short || before != i64::MAX).then_some(&*wanted);
            let sieve = CandidateQuery { owner, wanted: narrowed, before, found: &found };
            let (candidates, next) = match self.dialect() {
                Dialect::Sqlite => sqlite::candidates(self, &sieve).await?,
                Dialect::Postgres => postgres::candidates(self, &sieve).await?,
            };
            found.extend(self.confirm(&candidates, &wanted).await?);
            let Some(next) = next else { break };
            before = next;
        }
        found.truncate(limit);
        Ok(found)
    }

    /// The conversations in which a candidate really holds `wanted`, the latest match first.
    async fn confirm(
        &self,
        candidates: &[(i64, ConversationId)],
        wanted: &str,
    ) -> Result<Vec<ConversationId>, StoreError> {
        let mut unread = HashMap::<_, VecDeque<_>>::new();
        for (number, conversation) in candidates {
            unread.entry(*conversation).or_default().push_back(*number);
        }
        // A conversation's newest candidate usually settles it, so at first only that is read.
        let mut each = 1;
        let mut matches = HashSet::new();
        let wanted = Arc::<str>::from(wanted);
        while !unread.is_empty() {
            let numbers: Vec<_> =
                unread.values_mut().flat_map(|numbers| numbers.drain(..each.min(numbers.len()))).collect();
            let sql = format!("SELECT {SIZES} FROM {ENTRIES} WHERE e.number {}", self.dialect().listed());
            let sizes =
                sqlx::query_as(AssertSqlSafe(sql)).bind(json(&numbers)).fetch_all(&self.readers).await?;
            for batch in in_batches(&sizes, size_of_entry) {
                let wanted = wanted.clone();
                let holds = move |entry: &SearchEntry| Ok(folded_text(entry)?.contains(&*wanted));
                let judged = self.dialect().read_entries(&self.readers, batch, holds).await?;
                matches.extend(judged.into_iter().filter(|(_, holds)| *holds).map(|(number, _)| number));
            }
            for (_, conversation) in candidates.iter().filter(|(number, _)| matches.contains(number)) {
                unread.remove(conversation);
            }
            unread.retain(|_, numbers| !numbers.is_empty());
            each *= 4;
        }
        let found = candidates.iter().filter(|(number, _)| matches.contains(number));
        Ok(found.map(|(_, conversation)| *conversation).collect::<IndexSet<_>>().into_iter().collect())
    }

    /// Runs until the store is closed. What it has not reached by then, it reaches after the next start.
    pub(super) async fn keep_indexing(self) {
        let mut last_filed = None;
        while !self.readers.pool.is_closed() {
            let filed = match self.dialect() {
                Dialect::Sqlite => sqlite::file_next(&self, &mut last_filed).await,
                Dialect::Postgres => postgres::file_next(&self).await,
            };
            match filed {
                Ok(More::Waiting) => {}
                Ok(More::None) => {
                    // Another node may have died with entries unfiled.
                    let _ = timeout(INDEX_INTERVAL * 20, self.written.notified()).await;
                    sleep(INDEX_INTERVAL).await;
                }
                Err(error) => {
                    tracing::debug!(%error, "indexing failed, and will be tried again");
                    sleep(INDEX_INTERVAL * 4).await;
                }
            }
        }
    }

    fn dialect(&self) -> Dialect {
        if self.tenancy.is_some() { Dialect::Postgres } else { Dialect::Sqlite }
    }
}

/// Asks for the newest entries `before` that one which may hold `wanted`, outside the conversations `found`.
struct CandidateQuery<'a> {
    owner: &'a UserId,
    wanted: Option<&'a str>,
    before: i64,
    found: &'a [ConversationId],
}

/// Newest first, with the next `before` if there may be more.
type Candidates = (Vec<(i64, ConversationId)>, Option<i64>);

impl CandidateQuery<'_> {
    /// `sql` takes `before`, `found`, `owner`, the most rows, and `terms`.
    async fn run(&self, store: &Store, sql: String, terms: Option<String>) -> Result<Candidates, StoreError> {
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(self.before).bind(json(self.found));
        let query = query.bind(self.owner.as_str()).bind(WINDOW as i64).bind(terms);
        let mut candidates: Vec<(i64, ConversationId)> =
            store.records(query).await?.pop().unwrap_or_default();
        // A fork comes before the conversation that it was made from.
        candidates.sort_by_key(|(number, conversation)| Reverse((*number, conversation.created_at())));
        let next = candidates.get(WINDOW - 1).map(|&(oldest, _)| {
            // The window may have ended among the forks of its oldest entry, so the next one starts with that.
            if oldest < candidates[0].0 { oldest + 1 } else { oldest }
        });
        Ok((candidates, next))
    }
}

enum More {
    Waiting,
    None,
}

impl More {
    fn after(filed: usize) -> Self {
        if filed as i64 == INDEX_BATCH { Self::Waiting } else { Self::None }
    }
}

fn size_of_entry(&(_, size): &SizedEntry) -> usize {
    size as usize
}

/// A record that cannot be read is filed under no terms, so that it does not hold up those that follow it.
fn text_to_file(entry: &SearchEntry) -> String {
    folded_text(entry).unwrap_or_default()
}

impl Dialect {
    /// Tests for membership in `$1`, a JSON array of numbers.
    fn listed(self) -> &'static str {
        match self {
            Self::Sqlite => "IN (SELECT value FROM json_each($1))",
            Self::Postgres => "= ANY (translate($1, '[]', '{}')::bigint[])",
        }
    }

    /// Gives each entry's number with what `examine` makes of it. That runs on the blocking pool, where it
    /// holds up nobody's stream.
    async fn read_entries<T: Send + 'static>(
        self,
        executor: impl Executor<'_, Database = Any>,
        batch: &[SizedEntry],
        examine: impl Fn(&SearchEntry) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<Vec<(i64, T)>, StoreError> {
        let numbers: Vec<_> = batch.iter().map(|(number, _)| number).collect();
        let sql = format!(
            "SELECT e.number, COALESCE(a.body, c.body), q.body FROM {ENTRIES}
             WHERE e.number {} AND (a.id IS NOT NULL OR c.is_deleted = 0)",
            self.listed()
        );
        let entries: Vec<SearchEntry> =
            sqlx::query_as(AssertSqlSafe(sql)).bind(json(&numbers)).fetch_all(executor).await?;
        let examining = move || entries.iter().map(|entry| Ok((entry.0, examine(entry)?))).collect();
        tokio::task::spawn_blocking(examining).await.map_err(|_| StoreError::Closed)?
    }
}
