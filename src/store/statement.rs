//! The SQL statements that change the store. Each takes a list of rows, so one run serves many writes.
//!
//! Some tables and columns keep older or shorter names than the code uses:
//! - `pending` has the open cards, and `decisions.request` is a card's id.
//! - `members` has the *shares*, each of which gives a person a role in a conversation.
//! - `holds` has the permits for limits that a cluster shares, and its `line` is the name of a permit's queue.
//!   A permit's `weight` is the tokens that it holds of a person's budget.
//! - `conversations.client_key` is the owner's own name for a conversation, such as a browser tab's id.
//! - `grants.digest` is a hash of all that a grant covers.
//! - `bulletins` has the invalidations.
//! - `providers.sealed` is a provider's encrypted settings, and each `body` is a whole record as JSON.

use std::ops::Range;

/// A kind of change. A commit runs its statements in the order of this list, whatever order they were added
/// in, so a row that others refer to must have an earlier statement than they do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Statement {
    SavePerson,
    CreateConversation,
    SaveConversation,
    SaveMessage,
    SaveAttachment,
    /// Adds a fork's row for a message, which refers to the content in its origin.
    ForkMessage,
    ForkAttachment,
    DeleteAttachment,
    /// Adds a search entry: a row that stands for a turn or a title that can be searched.
    SearchEntry,
    /// Adds an entry's text to SQLite's search index.
    SearchTerms,
    /// Replaces a person's own settings, such as their default model.
    SavePreferences,
    AppendCheckpoint,
    ClearCheckpoints,
    OpenCard,
    /// Takes back a decision that never reached the agent.
    RetractDecision,
    /// Stores the decision on a card. `owner` owns the card's conversation, and `decider` is who decided, if anyone.
    Decide,
    CloseCard,
    Grant,
    RevokeGrant,
    /// Records that an agent has replied to a request to title a session.
    MarkTitled,
    SaveToken,
    DeleteToken,
    Share,
    Unshare,
    /// Appends an entry to the audit log.
    Audit,
    /// Records the tokens that a turn used. `estimated` is how many of them the provider did not report.
    Usage,
    /// Links an identity provider's name for a person to their id here.
    Identity,
    SaveProvider,
    DeleteProvider,
    /// This and the next two take the id of a person who is being removed.
    DeleteTokensOf,
    DeleteSharesWith,
    DeleteGrantsBy,
    /// This and the next two take the id of a conversation that is being deleted.
    DeleteShares,
    DeleteGrants,
    /// Deletes what `MarkTitled` recorded.
    DeleteTitleMarks,
    /// Turns a conversation's row into a tombstone.
    MarkDeleted,
    DeleteCards,
    EraseSearchEntry,
    EraseMessage,
    /// Deletes a tombstone, but only if none of its content or agent sessions is left.
    EraseTombstone,
    // From here on, only the nodes of a cluster need them.
    /// Makes this node the host of a new conversation. The column `node` defaults to the node that commits.
    Lease,
    /// Gives up this node's lease on a conversation.
    Release,
    // These come last, because `TakePermit` and `Invalidation` take a lock that other nodes wait for.
    /// Adds a permit to the end of the queue for one limit, such as on a person's turns.
    TakePermit,
    /// Marks a permit's work as ended. Its row stays, because it still counts towards limits on a rate.
    EndPermit,
    /// Removes a permit that was dropped without being ended, so that it counts towards no limit.
    DeletePermit,
    Invalidation,
}

impl Statement {
    /// Whether the writer tries these rows again after a failed commit. Their callers do not retry, and the rows
    /// are still right however late they are stored.
    pub fn is_retried(self) -> bool {
        matches!(self, Self::Usage | Self::EndPermit | Self::DeletePermit)
    }

    /// Whether the statement is part of a deletion, which must succeed on a full disk too.
    pub fn frees_space(self) -> bool {
        matches!(
            self,
            Self::DeleteAttachment
                | Self::MarkDeleted
                | Self::EraseSearchEntry
                | Self::EraseMessage
                | Self::EraseTombstone
        )
    }

    /// The positions, in a row, of the columns of a unique key that two nodes may insert at the same moment. Rows are
    /// sorted by that key, because two transactions that insert the same keys in different orders deadlock.
    pub fn contested_key(self) -> Option<Range<usize>> {
        match self {
            Self::CreateConversation => Some(1..3), // owner, client_key
            Self::Grant => Some(1..2),              // digest
            Self::Share => Some(0..2),              // conversation, member
            _ => None,
        }
    }

    /// Whether the statement only coordinates a cluster, so that a server on its own skips it.
    pub fn is_for_other_nodes(self) -> bool {
        // Variants compare by their order in the list, in which those for a cluster come last.
        self >= Self::Lease
    }

    /// The SQL before and after the list of rows, such as `($1,$2),($3,$4)`. Both databases call the columns of such a
    /// list `column1`, `column2` and so on.
    pub fn sql(self) -> (&'static str, &'static str) {
        const CONVERSATIONS: &str =
            "INSERT INTO conversations (id, owner, client_key, parent, updated_at, body) VALUES ";
        const IF_NEW: &str = " ON CONFLICT DO NOTHING";
        // These rows are numbered as they are inserted. The lock, which lasts until the commit, makes them become
        // visible in the order of their numbers.
        const IN_ORDER: &str = ") AS new, pg_advisory_xact_lock(hashtext('greenroom numbers'))";
        match self {
            Self::CreateConversation => (CONVERSATIONS, IF_NEW),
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
            // SQLite looks a list of pairs up by the primary key only if the list comes from a SELECT.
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
            Self::OpenCard => ("INSERT INTO pending (id, conversation, body) VALUES ", IF_NEW),
            Self::RetractDecision => ("DELETE FROM decisions WHERE request IN (", ")"),
            Self::Decide => ("INSERT INTO decisions (request, owner, decider, body) VALUES ", IF_NEW),
            Self::CloseCard => ("DELETE FROM pending WHERE id IN (", ")"),
            Self::Grant => ("INSERT INTO grants (id, digest, grantor, conversation, body) VALUES ", IF_NEW),
            Self::RevokeGrant => ("DELETE FROM grants WHERE id IN (", ")"),
            Self::MarkTitled => ("INSERT INTO titled_sessions (conversation, session) VALUES ", IF_NEW),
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
            Self::DeleteTitleMarks => ("DELETE FROM titled_sessions WHERE conversation IN (", ")"),
            Self::MarkDeleted => (
                "UPDATE conversations SET is_deleted = 1, client_key = NULL, updated_at = new.column2, \
                 body = new.column3 FROM (VALUES ",
                ") AS new WHERE id = new.column1",
            ),
            Self::DeleteCards => ("DELETE FROM pending WHERE conversation IN (", ")"),
            Self::EraseSearchEntry => ("DELETE FROM search_entries WHERE number IN (", ")"),
            Self::EraseMessage => {
                ("DELETE FROM messages WHERE (conversation, id) IN (SELECT * FROM (VALUES ", ") AS gone)")
            }
            // A tombstone's body lists the agent sessions that are still to be deleted.
            Self::EraseTombstone => (
                "DELETE FROM conversations WHERE id IN (",
                ") AND is_deleted = 1 AND body = '[]' \
                 AND NOT EXISTS (SELECT 1 FROM messages WHERE conversation = conversations.id) \
                 AND NOT EXISTS (SELECT 1 FROM attachments WHERE conversation = conversations.id)",
            ),
            Self::Lease => ("INSERT INTO leases (conversation) VALUES ", IF_NEW),
            // Each commit sets `greenroom.node` to the id of the node that makes it.
            Self::Release => (
                "DELETE FROM leases WHERE node = current_setting('greenroom.node') AND conversation IN (",
                ")",
            ),
            Self::TakePermit => ("INSERT INTO holds (id, line, weight) SELECT new.* FROM (VALUES ", IN_ORDER),
            Self::EndPermit => ("UPDATE holds SET is_open = false, node = NULL WHERE id IN (", ")"),
            Self::DeletePermit => ("DELETE FROM holds WHERE id IN (", ")"),
            Self::Invalidation => ("INSERT INTO bulletins (body) SELECT new.* FROM (VALUES ", IN_ORDER),
        }
    }
}
