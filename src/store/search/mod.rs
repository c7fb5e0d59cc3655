//! Finds any part of a conversation's text. This is the one place that speaks SQLite's dialect.
//!
//! A turn's commit adds an entry. The indexer then files entries, in batches, under their runs of
//! three characters. That narrows a search to a few entries, whose stored text has the last word.

mod terms;

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures_util::TryStreamExt;
use indexmap::IndexSet;
use sqlx::AssertSqlSafe;

use super::write::{Cell, Statement, id, json};
use super::{Store, StoreError, Write, parse};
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
            let terms = (!is_short || before != i64::MAX).then(|| terms::query(&wanted));

            let candidates = self.candidates(owner, terms, before, &found).await?;
            found.extend(self.confirm(&candidates, &wanted).await?);
            match candidates.last() {
                Some((oldest, _)) if candidates.len() == WINDOW => before = *oldest,
                _ => break,
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// The newest entries `before` that one which have the `terms`, outside the conversations `found`.
    async fn candidates(
        &self,
        owner: &UserId,
        terms: Option<String>,
        before: i64,
        found: &[ConversationId],
    ) -> Result<Vec<(i64, ConversationId)>, StoreError> {
        let (source, number) = match terms {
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
        let query =
            sqlx::query_scalar(AssertSqlSafe(sql)).bind(before).bind(json(found)).bind(owner.as_str());
        let mut candidates: Vec<(i64, _)> =
            self.records(query.bind(WINDOW as i64).bind(terms)).await?.pop().unwrap_or_default();
        candidates.sort_by_key(|(number, _)| Reverse(*number));
        Ok(candidates)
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

            let sql = format!("{TEXTS} WHERE e.number IN (SELECT value FROM json_each($1))");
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
        let mut indexed = None;
        while !self.readers.is_closed() {
            match self.index_batch(indexed).await {
                Ok((last, more)) => {
                    indexed = Some(last);
                    if !more {
                        self.written.notified().await;
                        tokio::time::sleep(INDEX_INTERVAL).await;
                    }
                }
                Err(error) => {
                    tracing::debug!(%error, "indexing failed, and will be tried again");
                    tokio::time::sleep(INDEX_INTERVAL * 4).await;
                }
            }
        }
    }

    /// Returns the last entry that is now indexed, and whether more are waiting.
    async fn index_batch(&self, indexed: Option<i64>) -> Result<(i64, bool), StoreError> {
        let last_filed = sqlx::query_scalar("SELECT rowid FROM search_terms ORDER BY rowid DESC LIMIT 1");
        let indexed = match indexed {
            Some(indexed) => indexed,
            None => last_filed.fetch_optional(&self.readers).await?.unwrap_or(0),
        };
        let mut rows = sqlx::query_as::<_, Entry>(AssertSqlSafe(format!(
            "{TEXTS} WHERE e.number > $1 ORDER BY e.number LIMIT $2"
        )))
        .bind(indexed)
        .bind(INDEX_BATCH)
        .fetch(&self.readers);
        let (mut entries, mut bytes) = (Vec::<Entry>::new(), 0);
        while bytes < INDEX_BATCH_BYTES
            && let Some(entry) = rows.try_next().await?
        {
            bytes += entry.2.len() + entry.3.as_ref().map_or(0, String::len);
            entries.push(entry);
        }
        drop(rows);
        let Some(&(last, ..)) = entries.last() else { return Ok((indexed, false)) };
        let more = entries.len() as i64 == INDEX_BATCH || bytes >= INDEX_BATCH_BYTES;
        let file = |write: Write, entry: &Entry| {
            // A record that cannot be read must not hold up all that follow it.
            let terms = terms::of_text(&folded_text(entry).unwrap_or_default());
            write.with(Statement::SearchTerms, vec![Cell::Number(entry.0), Cell::Text(Some(terms))])
        };
        let write = tokio::task::spawn_blocking(move || entries.iter().fold(Write::default(), file)).await;
        self.write(write.map_err(|_| StoreError::Closed)?).await?;
        Ok((last, more))
    }
}
