//! What can be written, as rows for a few statements that each take many.

use serde::Serialize;

use crate::model::{Conversation, ConversationId, Message, Part};

/// Changes that are committed together or not at all.
#[derive(Default)]
pub struct Write {
    pub(super) rows: Vec<(Statement, Row)>,
}

pub(super) type Row = Vec<Cell>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cell {
    Text(Option<String>),
    Number(i64),
}

impl Cell {
    pub(super) fn json(record: &(impl Serialize + ?Sized)) -> Self {
        Self::Text(Some(json(record)))
    }
}

/// In the order in which a commit runs them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Statement {
    SavePerson,
    Create,
    SaveConversation,
    SaveMessage,
    SaveAttachment,
    ForkMessage,
    ForkAttachment,
    DeleteAttachment,
    SearchEntry,
    SearchTerms,
    SavePreferences,
    AppendCheckpoint,
    ClearCheckpoints,
    OpenRequest,
    Retract,
    Decide,
    CloseRequest,
    Grant,
    Revoke,
    Stamp,
    SaveToken,
    DeleteToken,
    Share,
    Unshare,
    Audit,
    Usage,
    Identity,
    SaveProvider,
    DeleteProvider,
    DeleteTokensOf,
    DeleteSharesWith,
    DeleteGrantsBy,
    DeleteShares,
    DeleteGrants,
    DeleteStamps,
    MarkDeleted,
    DeleteRequests,
    EraseSearchEntry,
    EraseMessage,
    EraseTombstone,
    Lease,
    Release,
    // These come last, because two of them take a lock that other nodes wait for.
    ClusterPermit,
    EndHold,
    DeleteHold,
    Invalidation,
}

impl Statement {
    /// Nobody tries these again, and they are right however late they come.
    pub(super) fn is_owed(self) -> bool {
        matches!(self, Self::Usage | Self::EndHold | Self::DeleteHold)
    }

    /// Whether it is part of a deletion, which must succeed on a full disk too.
    pub(super) fn frees_space(self) -> bool {
        matches!(
            self,
            Self::DeleteAttachment
                | Self::MarkDeleted
                | Self::EraseSearchEntry
                | Self::EraseMessage
                | Self::EraseTombstone
        )
    }

    /// The columns of a key that two nodes may insert at once. In different orders they would deadlock.
    pub(super) fn contested_key(self) -> Option<std::ops::Range<usize>> {
        match self {
            Self::Create => Some(1..3),
            Self::Grant => Some(1..2),
            Self::Share => Some(0..2),
            _ => None,
        }
    }

    pub(super) fn is_for_other_nodes(self) -> bool {
        self >= Self::Lease
    }

    /// The SQL before and after the list of rows.
    pub(super) fn sql(self) -> (&'static str, &'static str) {
        const CONVERSATIONS: &str =
            "INSERT INTO conversations (id, owner, client_key, parent, updated_at, body) VALUES ";
        const IF_NEW: &str = " ON CONFLICT DO NOTHING";
        // With the lock, rows become visible in the order of their numbers.
        const IN_ORDER: &str = ") AS new, pg_advisory_xact_lock(hashtext('greenroom numbers'))";
        match self {
            Self::Create => (CONVERSATIONS, IF_NEW),
            Self::SaveConversation => (
                CONVERSATIONS,
                " ON CONFLICT (id) DO UPDATE SET updated_at = excluded.updated_at, body = excluded.body",
            ),
            Self::SaveMessage => (
                "INSERT INTO messages (conversation, id, parent, is_open, idempotency_key, body) VALUES ",
                " ON CONFLICT (conversation, id) DO UPDATE \
                 SET parent = excluded.parent, is_open = excluded.is_open, body = excluded.body",
            ),
            Self::SaveAttachment => ("INSERT INTO attachments (conversation, id, content) VALUES ", IF_NEW),
            Self::ForkMessage => {
                ("INSERT INTO messages (conversation, id, parent, origin, is_open, body) VALUES ", IF_NEW)
            }
            Self::ForkAttachment => {
                ("INSERT INTO attachments (conversation, id, origin, content) VALUES ", IF_NEW)
            }
            // SQLite uses the key for a list of pairs only if the list comes from a SELECT.
            Self::DeleteAttachment => {
                ("DELETE FROM attachments WHERE (conversation, id) IN (SELECT * FROM (VALUES ", ") AS gone)")
            }
            Self::SearchEntry => ("INSERT INTO search_entries (conversation, answer) VALUES ", ""),
            // An entry may have been deleted since the indexer read it.
            Self::SearchTerms => (
                "INSERT OR REPLACE INTO search_terms (rowid, terms) SELECT * FROM (VALUES ",
                ") WHERE EXISTS (SELECT 1 FROM search_entries WHERE number = column1)",
            ),
            Self::SavePreferences => (
                "UPDATE users SET preferences = new.column2 FROM (VALUES ",
                ") AS new WHERE id = new.column1",
            ),
            Self::AppendCheckpoint => (
                "INSERT INTO checkpoints (conversation, number, body) VALUES ",
                " ON CONFLICT (conversation, number) DO UPDATE SET body = excluded.body",
            ),
            Self::ClearCheckpoints => ("DELETE FROM checkpoints WHERE conversation IN (", ")"),
            Self::OpenRequest => ("INSERT INTO pending (id, conversation, body) VALUES ", IF_NEW),
            Self::Retract => ("DELETE FROM decisions WHERE request IN (", ")"),
            Self::Decide => ("INSERT INTO decisions (request, owner, body) VALUES ", IF_NEW),
            Self::CloseRequest => ("DELETE FROM pending WHERE id IN (", ")"),
            Self::Grant => ("INSERT INTO grants (id, digest, grantor, conversation, body) VALUES ", IF_NEW),
            Self::Revoke => ("DELETE FROM grants WHERE id IN (", ")"),
            Self::Stamp => ("INSERT INTO titled_sessions (conversation, session) VALUES ", IF_NEW),
            Self::SavePerson => (
                "INSERT INTO users (id, body) VALUES ",
                " ON CONFLICT (id) DO UPDATE SET body = excluded.body",
            ),
            Self::SaveToken => ("INSERT INTO tokens (id, holder, body) VALUES ", IF_NEW),
            Self::DeleteToken => ("DELETE FROM tokens WHERE id IN (", ")"),
            Self::Share => (
                "INSERT INTO members (conversation, member, body) VALUES ",
                " ON CONFLICT (conversation, member) DO UPDATE SET body = excluded.body",
            ),
            Self::Unshare => ("DELETE FROM members WHERE (conversation, member) IN (VALUES ", ")"),
            Self::Usage => {
                ("INSERT INTO usage (day, person, provider, model, input, output, estimated) VALUES ", "")
            }
            Self::Identity => ("INSERT INTO identities (identity, person) VALUES ", IF_NEW),
            Self::SaveProvider => (
                "INSERT INTO providers (id, sealed) VALUES ",
                " ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed",
            ),
            Self::DeleteProvider => ("DELETE FROM providers WHERE id IN (", ")"),
            Self::Audit => ("INSERT INTO audit (id, body) VALUES ", IF_NEW),
            Self::DeleteTokensOf => ("DELETE FROM tokens WHERE holder IN (", ")"),
            Self::DeleteSharesWith => ("DELETE FROM members WHERE member IN (", ")"),
            Self::DeleteGrantsBy => ("DELETE FROM grants WHERE grantor IN (", ")"),
            Self::DeleteShares => ("DELETE FROM members WHERE conversation IN (", ")"),
            Self::DeleteGrants => ("DELETE FROM grants WHERE conversation IN (", ")"),
            Self::DeleteStamps => ("DELETE FROM titled_sessions WHERE conversation IN (", ")"),
            Self::MarkDeleted => (
                "UPDATE conversations SET is_deleted = 1, client_key = NULL, updated_at = new.column2, \
                 body = new.column3 FROM (VALUES ",
                ") AS new WHERE id = new.column1",
            ),
            Self::DeleteRequests => ("DELETE FROM pending WHERE conversation IN (", ")"),
            Self::EraseSearchEntry => ("DELETE FROM search_entries WHERE number IN (", ")"),
            Self::EraseMessage => {
                ("DELETE FROM messages WHERE (conversation, id) IN (SELECT * FROM (VALUES ", ") AS gone)")
            }
            Self::EraseTombstone => (
                "DELETE FROM conversations WHERE id IN (",
                ") AND is_deleted = 1 AND body = '[]' \
                 AND NOT EXISTS (SELECT 1 FROM messages WHERE conversation = conversations.id) \
                 AND NOT EXISTS (SELECT 1 FROM attachments WHERE conversation = conversations.id)",
            ),
            Self::Lease => ("INSERT INTO leases (conversation) VALUES ", IF_NEW),
            Self::Release => (
                "DELETE FROM leases WHERE node = current_setting('greenroom.node') AND conversation IN (",
                ")",
            ),
            Self::ClusterPermit => {
                ("INSERT INTO holds (id, line, weight) SELECT new.* FROM (VALUES ", IN_ORDER)
            }
            Self::EndHold => ("UPDATE holds SET is_open = false, node = NULL WHERE id IN (", ")"),
            Self::DeleteHold => ("DELETE FROM holds WHERE id IN (", ")"),
            Self::Invalidation => ("INSERT INTO bulletins (body) SELECT new.* FROM (VALUES ", IN_ORDER),
        }
    }
}

impl Write {
    /// Does nothing if the owner already has a conversation with this key.
    pub fn create(self, conversation: &Conversation) -> Self {
        self.with(Statement::Create, conversation_row(conversation))
    }

    pub fn conversation(self, conversation: &Conversation) -> Self {
        self.with(Statement::SaveConversation, conversation_row(conversation))
    }

    pub fn message(self, conversation: ConversationId, message: &Message) -> Self {
        let row = vec![
            id(conversation),
            id(message.id),
            Cell::Text(message.parent.map(|parent| parent.to_string())),
            Cell::Number(message.status.is_open().into()),
            Cell::Text(message.idempotency_key.as_ref().map(json)),
            Cell::json(message),
        ];
        self.with(Statement::SaveMessage, row)
    }

    /// Appends `parts` to the conversation's answer in progress.
    pub fn checkpoint(self, conversation: ConversationId, number: u32, parts: &[Part]) -> Self {
        let row = vec![id(conversation), Cell::Number(number.into()), Cell::json(parts)];
        self.with(Statement::AppendCheckpoint, row)
    }

    pub fn clear_checkpoints(self, conversation: ConversationId) -> Self {
        self.with(Statement::ClearCheckpoints, vec![id(conversation)])
    }

    /// About how many bytes it stores.
    pub fn size(&self) -> usize {
        let size = |cell: &Cell| match cell {
            Cell::Text(Some(text)) => text.len(),
            _ => size_of::<i64>(),
        };
        self.rows.iter().flat_map(|(_, row)| row).map(size).sum()
    }

    pub(super) fn frees_space(&self) -> bool {
        self.rows.iter().any(|(statement, _)| statement.frees_space())
    }

    pub(super) fn with(mut self, statement: Statement, row: Row) -> Self {
        self.rows.push((statement, row));
        self
    }
}

fn conversation_row(conversation: &Conversation) -> Row {
    vec![
        id(conversation.id),
        id(conversation.owner.as_str()),
        Cell::Text(conversation.key.as_ref().map(json)),
        Cell::Text(conversation.parent.map(|parent| parent.to_string())),
        Cell::Number(conversation.updated_at.cast_signed()),
        Cell::json(conversation),
    ]
}

pub(super) fn id(id: impl ToString) -> Cell {
    Cell::Text(Some(id.to_string()))
}

pub(super) fn json(record: &(impl Serialize + ?Sized)) -> String {
    serde_json::to_string(record).expect("records hold only what JSON can express")
}
