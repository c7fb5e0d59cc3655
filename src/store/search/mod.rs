//! Finds any part of a conversation's text.
//!
//! A turn's commit adds an entry. The indexer then files entries, in batches, under their runs of
//! three characters. That narrows a search to a few entries, whose stored text has the last word.

mod postgres;
mod sqlite;
mod terms;

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use indexmap::IndexSet;
use sqlx::AssertSqlSafe;
use tokio::time::{sleep, timeout};

use super::write::{Cell, Statement, id, json};
use super::{Dialect, Store, StoreError, Write, parse};
use crate::model::{Conversation, ConversationId, Message, MessageId, UserId};

const INDEX_INTERVAL: Duration = Duration::from_millis(500);
const INDEX_BATCH: i64 = 500;
const INDEX_BATCH_BYTES: usize = 4 << 20;
/// How many candidates a search takes at a time.
const WINDOW: usize = 1000;

/// What a search can find in an entry: its turn, or else its conversation's title.
const TEXTS: &str = "SELECT e.number, e.conversation, COALESCE(a.body, c.body), q.body FROM search_entries e
    JOIN conversations c ON c.id = e.conversation
    LEFT JOIN messages a ON a.conversation = e.conversation AND a.id = e.answer
    LEFT JOIN messages q ON q.conversation = e.conversation AND q.id = a.parent";

type Entry = (i64, String, String, Option<String>);

fn folded_text((_, _, body, question): &Entry) -> Result<String, StoreError> {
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
            let sieve = Sieve { owner, wanted: narrowed, before, found: &found };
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
        candidates
            .iter()
            .for_each(|(number, conversation)| unread.entry(*conversation).or_default().push_back(*number));
        // A conversation's newest candidate usually settles it, so at first only that is read.
        let (mut matches, mut each) = (Vec::new(), 1);
        while !unread.is_empty() {
            let numbers: Vec<_> =
                unread.values_mut().flat_map(|numbers| numbers.drain(..each.min(numbers.len()))).collect();

            let listed = if self.dialect() == Dialect::Sqlite { sqlite::LISTED } else { postgres::LISTED };
            let sql = format!("{TEXTS} WHERE e.number {listed}");
            let mut entries =
                sqlx::query_as::<_, Entry>(AssertSqlSafe(sql)).bind(json(&numbers)).fetch(&self.readers);
            while let Some(entry) = entries.try_next().await? {
                if folded_text(&entry)?.contains(wanted)
                    && let Ok(conversation) = entry.1.parse::<ConversationId>()
                {
                    matches.push((entry.0, conversation));
                    unread.remove(&conversation);
                }
            }
            unread.retain(|_, numbers| !numbers.is_empty());
            each *= 4;
        }
        matches.sort_by_key(|(number, _)| Reverse(*number));
        Ok(matches
            .into_iter()
            .map(|(_, conversation)| conversation)
            .collect::<IndexSet<_>>()
            .into_iter()
            .collect())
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
struct Sieve<'a> {
    owner: &'a UserId,
    wanted: Option<&'a str>,
    before: i64,
    found: &'a [ConversationId],
}

/// Newest first, with the next `before` if there may be more.
type Candidates = (Vec<(i64, ConversationId)>, Option<i64>);

impl Sieve<'_> {
    /// `sql` takes `before`, `found`, `owner`, the most rows, and `terms`.
    async fn run(&self, store: &Store, sql: String, terms: Option<String>) -> Result<Candidates, StoreError> {
        let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(self.before).bind(json(self.found));
        let query = query.bind(self.owner.as_str()).bind(WINDOW as i64).bind(terms);
        let mut candidates: Vec<(i64, _)> = store.records(query).await?.pop().unwrap_or_default();
        candidates.sort_by_key(|(number, _)| Reverse(*number));
        let next = candidates.get(WINDOW - 1).map(|(oldest, _)| *oldest);
        Ok((candidates, next))
    }
}

enum More {
    Waiting,
    None,
}

/// Reads a batch of `entries`, and gives each one's number with the `terms` of its text.
async fn read_batch(
    mut entries: BoxStream<'_, sqlx::Result<Entry>>,
    terms: fn(&str) -> String,
) -> Result<(Vec<(i64, String)>, More), StoreError> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < INDEX_BATCH_BYTES
        && let Some(entry) = entries.try_next().await?
    {
        bytes += entry.2.len() + entry.3.as_ref().map_or(0, String::len);
        batch.push(entry);
    }
    drop(entries);
    let is_full = batch.len() as i64 == INDEX_BATCH || bytes >= INDEX_BATCH_BYTES;
    if batch.is_empty() {
        return Ok((Vec::new(), More::None));
    }
    // A record that cannot be read must not hold up all that follow it.
    let read =
        move || batch.iter().map(|entry| (entry.0, terms(&folded_text(entry).unwrap_or_default()))).collect();
    let filed = tokio::task::spawn_blocking(read).await.map_err(|_| StoreError::Closed)?;
    Ok((filed, if is_full { More::Waiting } else { More::None }))
}
