//! Runs a search: takes windows of candidates from the index, and checks them against their stored text.
//!
//! An *entry* is a numbered row that stands for one finished turn or one title. A *candidate* is an entry that the
//! index says may match, with a conversation that has it. A *window* is the next lot of candidates, newest first.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use indexmap::IndexSet;
use sqlx::AssertSqlSafe;

use super::candidates::{Candidate, CandidateQuery};
use super::entries::{ENTRIES, EntryContent, SIZE_COLUMNS, entry_size, in_number_list, read_entries};
use super::{postgres, sqlite, terms};
use crate::model::{ConversationId, UserId};
use crate::store::error::StoreError;
use crate::store::handle::Store;
use crate::store::sql::{SqlDialect, in_batches};
use crate::store::write::json;

impl Store {
    /// Up to `limit` of the conversations that `user` may see and that contain `text`, the latest match first.
    pub async fn search(
        &self,
        user: &UserId,
        text: &str,
        limit: usize,
    ) -> Result<Vec<ConversationId>, StoreError> {
        // Folding removes case and accents.
        let wanted = terms::fold(text);
        let mut matches = Vec::new();
        // Only entries with lower numbers are still to be searched. Later entries have higher numbers.
        let mut before = i64::MAX;
        // The index holds runs of three characters. A shorter text is the start of many of those, so the index is slow
        // if that text is common. But then the newest entries have it, so its first window is simply those entries.
        let mut uses_index = wanted.chars().count() >= 3;
        while matches.len() < limit && !wanted.is_empty() {
            let query =
                CandidateQuery { user, wanted: uses_index.then_some(&*wanted), before, excluded: &matches };
            let candidates = match self.dialect() {
                SqlDialect::Sqlite => sqlite::candidates(self, &query).await?,
                SqlDialect::Postgres => postgres::candidates(self, &query).await?,
            };
            matches.extend(self.confirm(&candidates.found, &wanted).await?);
            let Some(next) = candidates.next else { break };
            before = next;
            uses_index = true;
        }
        matches.truncate(limit);
        Ok(matches)
    }

    /// The conversations in which a candidate really contains `wanted`, the latest match first.
    async fn confirm(
        &self,
        candidates: &[Candidate],
        wanted: &str,
    ) -> Result<Vec<ConversationId>, StoreError> {
        // For each conversation with no match yet, the numbers of its candidates that are still to be read.
        let mut unread = HashMap::<ConversationId, VecDeque<i64>>::new();
        for (number, conversation) in candidates {
            unread.entry(*conversation).or_default().push_back(*number);
        }
        let wanted = Arc::<str>::from(wanted);
        let mut matching = HashSet::new();
        // A conversation's newest candidate usually matches, so the first round reads only that. Each later round
        // reads four times as many candidates of each conversation that has no match yet.
        let mut per_conversation = 1;
        while !unread.is_empty() {
            let mut round = Vec::new();
            for numbers in unread.values_mut() {
                round.extend(numbers.drain(..per_conversation.min(numbers.len())));
            }
            matching.extend(self.entries_containing(&round, &wanted).await?);
            for (_, conversation) in candidates.iter().filter(|(number, _)| matching.contains(number)) {
                unread.remove(conversation);
            }
            unread.retain(|_, numbers| !numbers.is_empty());
            per_conversation *= 4;
        }
        let confirmed = candidates.iter().filter(|(number, _)| matching.contains(number));
        let conversations: IndexSet<_> = confirmed.map(|(_, conversation)| *conversation).collect();
        Ok(conversations.into_iter().collect())
    }

    /// Those of the entries `numbers` whose text contains `wanted`. They are read a few at a time.
    async fn entries_containing(&self, numbers: &[i64], wanted: &Arc<str>) -> Result<Vec<i64>, StoreError> {
        let dialect = self.dialect();
        // This selects the number and the size in bytes of each entry `e`.
        let sql = format!("SELECT {SIZE_COLUMNS} FROM {ENTRIES} WHERE e.number {}", in_number_list(dialect));
        let entries = sqlx::query_as(AssertSqlSafe(sql)).bind(json(numbers)).fetch_all(&self.readers).await?;
        let mut matching = Vec::new();
        for batch in in_batches(&entries, entry_size) {
            let wanted = wanted.clone();
            let contains = move |entry: &EntryContent| Ok(entry.folded_text()?.contains(&*wanted));
            for (number, is_match) in read_entries(dialect, &self.readers, batch, contains).await? {
                if is_match {
                    matching.push(number);
                }
            }
        }
        Ok(matching)
    }
}
