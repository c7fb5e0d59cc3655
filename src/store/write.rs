//! [`Write`], a set of changes, and the rows that it is made of. Also the writes of conversations and messages.

use serde::Serialize;
use sqlx::Any;
use sqlx::any::AnyArguments;
use sqlx::query::Query;

use super::statement::Statement;
use crate::model::{Conversation, ConversationId, Message, Part};

/// Changes that are committed together or not at all. Each method adds a change.
#[derive(Default)]
pub struct Write {
    pub(super) rows: Vec<(Statement, Row)>,
}

/// The values for one row of a [`Statement`], in the order of its columns.
pub(super) type Row = Vec<Cell>;

/// One value in a row. Only text can be null.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cell {
    Text(Option<String>),
    Number(i64),
}

impl Cell {
    /// An id, or other text that greenroom made. Text from outside goes through [`Cell::json`], which escapes
    /// the NUL that PostgreSQL cannot store.
    pub(super) fn text(text: impl ToString) -> Self {
        Self::Text(Some(text.to_string()))
    }

    pub(super) fn optional_text(text: Option<impl ToString>) -> Self {
        Self::Text(text.map(|text| text.to_string()))
    }

    pub(super) fn json(record: &(impl Serialize + ?Sized)) -> Self {
        Self::Text(Some(json(record)))
    }

    /// Makes this the next parameter of `query`.
    pub(super) fn bind_to<'q>(&self, query: Query<'q, Any, AnyArguments>) -> Query<'q, Any, AnyArguments> {
        match self {
            Self::Text(text) => query.bind(text.clone()),
            Self::Number(number) => query.bind(*number),
        }
    }

    /// About how many bytes the value takes in the store.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Text(Some(text)) => text.len(),
            Self::Text(None) | Self::Number(_) => size_of::<i64>(),
        }
    }
}

impl Write {
    /// Adds a new conversation. Does nothing if its owner already has a conversation with the same `key`, which is
    /// a client's own name for it.
    pub fn create(self, conversation: &Conversation) -> Self {
        self.with(Statement::CreateConversation, conversation_row(conversation))
    }

    /// Saves a conversation's record, without its messages.
    pub fn conversation(self, conversation: &Conversation) -> Self {
        self.with(Statement::SaveConversation, conversation_row(conversation))
    }

    /// Adds a message, or replaces the one with the same id.
    pub fn message(self, conversation: ConversationId, message: &Message) -> Self {
        let row = vec![
            Cell::text(conversation),
            Cell::text(message.id),
            Cell::optional_text(message.parent),
            // The column `is_open`: 1 while the message is queued or streaming.
            Cell::Number(message.status.is_open().into()),
            Cell::Text(message.idempotency_key.as_ref().map(json)),
            Cell::json(message),
        ];
        self.with(Statement::SaveMessage, row)
    }

    /// Saves checkpoint `number` of the conversation's answer in progress. `parts` is what the answer has gained since
    /// the checkpoint before.
    pub fn checkpoint(self, conversation: ConversationId, number: u32, parts: &[Part]) -> Self {
        let row = vec![Cell::text(conversation), Cell::Number(number.into()), Cell::json(parts)];
        self.with(Statement::AppendCheckpoint, row)
    }

    /// Deletes the checkpoints of an answer, once the whole answer is saved as a message.
    pub fn clear_checkpoints(self, conversation: ConversationId) -> Self {
        self.with(Statement::ClearCheckpoints, vec![Cell::text(conversation)])
    }

    /// About how many bytes this write stores.
    pub fn size(&self) -> usize {
        self.rows.iter().flat_map(|(_, row)| row).map(Cell::size).sum()
    }

    /// Whether this write is part of a deletion.
    pub(super) fn frees_space(&self) -> bool {
        self.rows.iter().any(|(statement, _)| statement.frees_space())
    }

    /// Adds one row for `statement`.
    pub(super) fn with(mut self, statement: Statement, row: Row) -> Self {
        self.rows.push((statement, row));
        self
    }
}

fn conversation_row(conversation: &Conversation) -> Row {
    vec![
        Cell::text(conversation.id),
        Cell::text(conversation.owner.as_str()),
        Cell::Text(conversation.key.as_ref().map(json)),
        // For a thread, the conversation that it belongs to.
        Cell::optional_text(conversation.parent),
        Cell::Number(conversation.updated_at.cast_signed()),
        Cell::json(conversation),
    ]
}

/// A record as the store keeps it.
pub(super) fn json(record: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(record).expect("records hold only what JSON can express")
}
