//! Deleting a conversation, in two stages.
//!
//! One small commit turns the conversation's row into a tombstone, which no query finds. Its content is then
//! erased in short commits, which delay nobody and need little disk space. Content that a fork refers to stays
//! until the fork is erased. Erasing can be repeated at any time, so the next attempt finishes what a crash cut short.

use std::collections::HashSet;

use sqlx::AssertSqlSafe;

use super::error::{StoreError, parse};
use super::handle::Store;
use super::statement::Statement;
use super::write::{Cell, Row, Write};
use crate::model::{Conversation, ConversationId, ProviderSession, now};

/// The most that one commit erases, unless a single row is larger.
pub const MAX_ERASED_BYTES_PER_COMMIT: usize = 512 << 10;
/// The assumed cost of erasing a row, apart from its content: the pages of its table and indexes.
const ROW_BYTES: usize = 1 << 10;

/// What is left of a deleted conversation.
pub struct Tombstone {
    pub id: ConversationId,
    /// In milliseconds since 1970.
    pub deleted_at: u64,
    /// The agent sessions that have not been deleted from their agents yet.
    pub sessions: Vec<ProviderSession>,
}

impl Write {
    /// Turns a conversation into a tombstone, and ends its shares (other people's roles in it) and grants. The record
    /// of its decisions stays.
    pub fn delete(self, conversation: &Conversation) -> Self {
        let tombstone =
            Tombstone { id: conversation.id, deleted_at: now(), sessions: conversation.all_sessions() };
        let mut write = self.tombstone(&tombstone);
        for statement in [Statement::DeleteShares, Statement::DeleteGrants] {
            write = write.with(statement, vec![Cell::text(conversation.id)]);
        }
        write
    }

    /// Saves which agent sessions are still to be deleted. A tombstone with neither sessions nor content is removed.
    pub fn update_tombstone(self, tombstone: &Tombstone) -> Self {
        self.tombstone(tombstone).with(Statement::EraseTombstone, vec![Cell::text(tombstone.id)])
    }

    /// Stores `tombstone` in the conversation's row: `updated_at` gets its time, and `body` its sessions.
    fn tombstone(self, tombstone: &Tombstone) -> Self {
        let deleted_at = Cell::Number(tombstone.deleted_at.cast_signed());
        self.with(
            Statement::MarkDeleted,
            vec![Cell::text(tombstone.id), deleted_at, Cell::json(&tombstone.sessions)],
        )
    }
}

impl Store {
    /// The conversations that have a tombstone.
    pub async fn deleted_conversations(&self) -> Result<Vec<ConversationId>, StoreError> {
        // `records` parses JSON, so the quotes make each id a JSON string.
        self.records(sqlx::query_scalar(r#"SELECT '"' || id || '"' FROM conversations WHERE is_deleted = 1"#))
            .await
    }

    /// `None` if the conversation is not deleted, or if nothing at all is left of it.
    pub async fn tombstone(&self, conversation: ConversationId) -> Result<Option<Tombstone>, StoreError> {
        let query = sqlx::query_as::<_, (i64, String)>(
            "SELECT updated_at, body FROM conversations WHERE id = $1 AND is_deleted = 1",
        );
        let row = query.bind(conversation.to_string()).fetch_optional(&self.readers).await?;
        let Some((deleted_at, sessions)) = row else { return Ok(None) };
        Ok(Some(Tombstone {
            id: conversation,
            deleted_at: deleted_at.cast_unsigned(),
            sessions: parse(&sessions)?,
        }))
    }

    /// Erases the content of a deleted conversation, except what forks refer to. If the conversation is a fork
    /// itself, returns the conversations whose content it referred to, which may now have more to erase.
    pub async fn erase(&self, tombstone: &Tombstone) -> Result<HashSet<ConversationId>, StoreError> {
        let conversation = tombstone.id;
        let mut erasure = Erasure { store: self, write: Write::default(), bytes: 0 };
        let mut origins = HashSet::new();

        // In these queries, `f` is a fork's row that refers to this conversation's content.
        // A search entry stands for one turn or title in the search index. Its `answer` is the id of the turn's answer.
        let entries = sqlx::query_scalar(
            "SELECT number FROM search_entries e WHERE conversation = $1
             AND NOT EXISTS (SELECT 1 FROM messages f WHERE f.origin = $1 AND f.id = e.answer)",
        );
        for number in entries.bind(conversation.to_string()).fetch_all(&self.readers).await? {
            erasure.add(Statement::EraseSearchEntry, vec![Cell::Number(number)], 0).await?;
        }
        for (table, column, statement) in [
            ("messages", "body", Statement::EraseMessage),
            ("attachments", "content", Statement::DeleteAttachment),
        ] {
            let rows = sqlx::query_as::<_, (String, i64, Option<String>)>(AssertSqlSafe(format!(
                "SELECT id, CAST(octet_length({column}) AS BIGINT), origin FROM {table} t WHERE conversation = $1
                 AND NOT EXISTS (SELECT 1 FROM {table} f WHERE f.origin = $1 AND f.id = t.id)"
            )));
            for (id, size, origin) in rows.bind(conversation.to_string()).fetch_all(&self.readers).await? {
                origins.extend(origin.and_then(|origin| origin.parse::<ConversationId>().ok()));
                erasure.add(statement, vec![Cell::text(conversation), Cell::text(id)], size as usize).await?;
            }
        }
        for statement in [
            Statement::ClearCheckpoints,
            // A share may have been stored just after the tombstone.
            Statement::DeleteShares,
            // The records of which agent sessions have been given a title.
            Statement::DeleteTitleMarks,
            Statement::DeleteCards,
            // This does nothing while any content or agent session is left.
            Statement::EraseTombstone,
        ] {
            erasure.write.rows.push((statement, vec![Cell::text(conversation)]));
        }
        erasure.commit().await?;
        Ok(origins)
    }
}

/// Collects rows to erase, and commits them a few at a time.
struct Erasure<'a> {
    store: &'a Store,
    write: Write,
    /// The cost of the rows in `write`.
    bytes: usize,
}

impl Erasure<'_> {
    /// Adds a row with `size` bytes of content. If it would make the commit too large, the rows that have been
    /// collected are committed first.
    async fn add(&mut self, statement: Statement, row: Row, size: usize) -> Result<(), StoreError> {
        if self.bytes > 0 && self.bytes + size > MAX_ERASED_BYTES_PER_COMMIT {
            self.commit().await?;
        }
        self.write.rows.push((statement, row));
        self.bytes += ROW_BYTES + size;
        Ok(())
    }

    async fn commit(&mut self) -> Result<(), StoreError> {
        let bytes = std::mem::take(&mut self.bytes).min(MAX_ERASED_BYTES_PER_COMMIT);
        // All erasures share this budget, so that together they add little to any one commit.
        let _permits = self.store.erasure_budget.acquire_many(bytes as u32).await;
        self.store.write(std::mem::take(&mut self.write)).await
    }
}
