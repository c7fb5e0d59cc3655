//! What agents leave in the store: open cards, decisions, grants, and which sessions have been given a title.
//!
//! Two stored names are older than the word *card*: the table `pending` has the open cards, and `request` is the card
//! in a `Decision` and the card's id in the table `decisions`. Each `body` column is the whole record as JSON.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use ulid::Ulid;

use super::error::StoreError;
use super::handle::Store;
use super::statement::Statement;
use super::write::{Cell, Write, json};
use crate::model::{
    AuditAction, AuditEntry, CardSubject, ConversationId, Decision, Grant, GrantId, Message, Pending,
    PendingId, UserId,
};

/// Identifies one session of one agent, in one conversation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub conversation: ConversationId,
    pub provider: Arc<str>,
    /// The agent's own id for the session.
    pub session: String,
}

impl SessionKey {
    /// The value of the `session` column of `titled_sessions`.
    fn column(&self) -> String {
        json(&(&self.provider, &self.session))
    }
}

impl Write {
    /// Stores a card that waits for a person.
    pub fn open_card(self, pending: &Pending) -> Self {
        self.with(
            Statement::OpenCard,
            vec![Cell::text(pending.id), Cell::text(pending.conversation), Cell::json(pending)],
        )
    }

    /// Closes a card. Its decision is now final, and so goes in the audit log.
    pub fn close_card(self, decision: &Decision) -> Self {
        let mut write = self.decide(decision);
        // Only the decision on an approval has an audit entry. A reply to a question has none.
        if let Some(entry) = AuditEntry::of_decision(decision) {
            write = write.audit(&entry);
        }
        write.with(Statement::CloseCard, vec![Cell::text(decision.request.id)])
    }

    /// Stores a decision. Does nothing if the card already has one.
    pub fn decide(self, decision: &Decision) -> Self {
        let row = vec![
            Cell::text(decision.request.id),
            // The columns `owner` and `decider`: the conversation's owner, and who decided or whose grant did.
            Cell::text(decision.request.owner.as_str()),
            Cell::optional_text(decision.by.as_ref().map(UserId::as_str)),
            Cell::json(decision),
        ];
        self.with(Statement::Decide, row)
    }

    /// Takes back a decision that never reached the agent.
    pub fn retract(self, card: PendingId) -> Self {
        self.with(Statement::RetractDecision, vec![Cell::text(card)])
    }

    /// Stores a grant. Does nothing if a grant with the same scope exists.
    pub fn grant(self, grant: &Grant) -> Self {
        let scope = GrantScope {
            conversation: grant.conversation,
            author: &grant.author,
            provider: &grant.provider,
            tool: &grant.tool,
            command: &grant.command,
            folder: grant.folder.as_deref(),
        };
        let row = vec![
            Cell::text(grant.id),
            Cell::text(scope.digest()),
            // The column `grantor`: the person who gave the grant.
            Cell::text(grant.user.as_str()),
            Cell::optional_text(grant.conversation),
            Cell::json(grant),
        ];
        self.with(Statement::Grant, row)
    }

    pub fn revoke(self, grant: GrantId) -> Self {
        self.with(Statement::RevokeGrant, vec![Cell::text(grant)])
    }

    /// Records that the agent has replied to a request to title this session, so that it is not asked again.
    pub fn mark_titled(self, key: &SessionKey) -> Self {
        self.with(Statement::MarkTitled, vec![Cell::text(key.conversation), Cell::text(key.column())])
    }
}

impl Store {
    /// The open cards of one conversation, or with `None` of all conversations. Oldest first.
    pub async fn pending(
        &self,
        conversation: Option<ConversationId>,
    ) -> Result<Vec<Arc<Pending>>, StoreError> {
        let query = match conversation {
            Some(id) => sqlx::query_scalar("SELECT body FROM pending WHERE conversation = $1 ORDER BY id")
                .bind(id.to_string()),
            None => sqlx::query_scalar(
                "SELECT p.body FROM pending p JOIN conversations c ON c.id = p.conversation
                 WHERE c.is_deleted = 0 ORDER BY p.id",
            ),
        };
        self.records(query).await
    }

    /// One card, whether it is open or settled.
    pub async fn card(&self, card: PendingId) -> Result<Option<Pending>, StoreError> {
        let query = sqlx::query_scalar("SELECT body FROM pending WHERE id = $1");
        match self.record(query.bind(card.to_string())).await? {
            Some(open) => Ok(Some(open)),
            None => Ok(self.decision(card).await?.map(|decision| decision.request)),
        }
    }

    /// How one card was settled, if it has been.
    pub async fn decision(&self, card: PendingId) -> Result<Option<Decision>, StoreError> {
        let query = sqlx::query_scalar("SELECT body FROM decisions WHERE request = $1");
        self.record(query.bind(card.to_string())).await
    }

    /// The decisions that `user` may read: those in their own conversations, and those that they or their grants
    /// made anywhere. The latest card comes first, starting at `from`.
    pub async fn decisions(
        &self,
        user: &UserId,
        from: Option<PendingId>,
        limit: u32,
    ) -> Result<Vec<Decision>, StoreError> {
        // `owned` and `decided` each read one page from an index of their own, and the outer query merges the two.
        let query = sqlx::query_scalar(
            "SELECT body FROM decisions WHERE request IN (
                 SELECT request FROM (
                     SELECT request FROM decisions WHERE owner = $1 AND request <= $2 ORDER BY request DESC LIMIT $3
                 ) AS owned UNION ALL SELECT request FROM (
                     SELECT request FROM decisions WHERE decider = $1 AND request <= $2 ORDER BY request DESC LIMIT $3
                 ) AS decided
             ) ORDER BY request DESC LIMIT $3",
        );
        let from = from.map_or_else(|| Ulid::max().to_string(), |id| id.to_string());
        self.records(query.bind(user.as_str()).bind(from).bind(i64::from(limit))).await
    }

    /// The decisions on the cards of the turn that wrote `answer`, oldest first. `owner` owns its conversation.
    pub async fn decisions_of_turn(
        &self,
        owner: &UserId,
        answer: &Message,
    ) -> Result<Vec<Decision>, StoreError> {
        /// A margin, in case the clock was set back during the turn.
        const MARGIN_MS: u64 = 60_000;
        // An id is a ULID, which begins with its time, so only the owner's decisions since the turn began are read.
        let since = Ulid::from_parts(answer.id.created_at().saturating_sub(MARGIN_MS), 0);
        let query = sqlx::query_scalar(
            "SELECT body FROM decisions WHERE owner = $1 AND request >= $2 AND body LIKE $3 ORDER BY request",
        );
        // Quotes inside a value are escaped, so no card's text can imitate this field.
        let turn_field = format!(r#"%"turn":{}%"#, json(&answer.turn));
        self.records(query.bind(owner.as_str()).bind(since.to_string()).bind(turn_field)).await
    }

    /// The grants that `user` has given, oldest first.
    pub async fn grants(&self, user: &UserId) -> Result<Vec<Grant>, StoreError> {
        self.records(
            sqlx::query_scalar("SELECT body FROM grants WHERE grantor = $1 ORDER BY id").bind(user.as_str()),
        )
        .await
    }

    /// The grants that cover exactly the command, folder and author of this card.
    pub async fn grants_for(&self, pending: &Pending) -> Result<Vec<Grant>, StoreError> {
        // `ask` is what the agent asks. Only an approval of a command can be covered by a grant.
        let CardSubject::Approval { tool, command: Some(command), folder, .. } = &pending.ask.subject else {
            return Ok(Vec::new());
        };
        let command = command.to_string();
        let everywhere = GrantScope {
            conversation: None,
            author: &pending.author,
            provider: &pending.provider,
            tool,
            command: &command,
            folder: folder.as_deref(),
        };
        let here = GrantScope { conversation: Some(pending.conversation), ..everywhere };
        let query = sqlx::query_scalar("SELECT body FROM grants WHERE digest IN ($1, $2)");
        self.records(query.bind(here.digest()).bind(everywhere.digest())).await
    }

    /// The latest audit entry about a step that `provider` took without asking, from the time `since` onwards, which is
    /// in milliseconds since 1970.
    pub async fn last_unasked(&self, provider: &str, since: u64) -> Result<Option<AuditEntry>, StoreError> {
        // `act` is the stored name of an entry's action. Quotes inside a value are escaped, so no text in an entry can
        // imitate these two fields.
        let fields = format!(r#"%"act":{},"subject":{}%"#, json(&AuditAction::Unasked), json(&provider));
        let query = sqlx::query_scalar(
            "SELECT body FROM audit WHERE id >= $1 AND body LIKE $2 ESCAPE '!' ORDER BY id DESC LIMIT 1",
        );
        // An entry's id begins with its time. In a pattern, an unescaped `_` would match any character.
        let query = query.bind(Ulid::from_parts(since, 0).to_string()).bind(fields.replace('_', "!_"));
        self.record(query).await
    }

    /// Whether the agent has already replied to a request to title this session.
    pub async fn is_titled(&self, key: &SessionKey) -> Result<bool, StoreError> {
        let query = sqlx::query("SELECT 1 FROM titled_sessions WHERE conversation = $1 AND session = $2");
        let query = query.bind(key.conversation.to_string()).bind(key.column());
        Ok(query.fetch_optional(&self.readers).await?.is_some())
    }
}

/// Exactly what a grant covers.
#[derive(Clone, Copy)]
struct GrantScope<'a> {
    /// `None` for all conversations.
    conversation: Option<ConversationId>,
    /// The person whose messages are covered.
    author: &'a UserId,
    provider: &'a str,
    tool: &'a str,
    command: &'a str,
    folder: Option<&'a str>,
}

impl GrantScope<'_> {
    /// The key under which a grant is looked up. What goes into the hash is part of the store's format.
    fn digest(&self) -> String {
        let mut action = vec![self.provider, self.tool, self.command];
        action.extend(self.folder);
        hex::encode(Sha256::digest(json(&(self.conversation, self.author, action))))
    }
}
