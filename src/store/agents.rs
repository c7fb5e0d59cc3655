//! Pending requests, decisions, grants and title stamps.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::write::{Cell, Statement, id, json};
use super::{Store, StoreError, Write};
use crate::model::{
    Act, AuditEntry, CardSubject, ConversationId, Decision, Grant, GrantId, Pending, PendingId, UserId,
};

/// One session of one provider, in one conversation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SessionKey {
    pub conversation: ConversationId,
    pub provider: Arc<str>,
    pub session: String,
}

impl SessionKey {
    fn column(&self) -> String {
        json(&(&self.provider, &self.session))
    }
}

impl Write {
    pub fn open_request(self, pending: &Pending) -> Self {
        self.with(Statement::OpenRequest, vec![id(pending.id), id(pending.conversation), Cell::json(pending)])
    }

    /// Its decision is final, and so goes in the audit log.
    pub fn close_request(self, decision: &Decision) -> Self {
        let write = AuditEntry::of_decision(decision).iter().fold(self.decide(decision), Self::audit);
        write.with(Statement::CloseRequest, vec![id(decision.request.id)])
    }

    /// Does nothing if the request already has a decision.
    pub fn decide(self, decision: &Decision) -> Self {
        let Pending { id: request, owner, .. } = &decision.request;
        self.with(Statement::Decide, vec![id(request), id(owner.as_str()), Cell::json(decision)])
    }

    /// Takes back a decision that never reached the agent.
    pub fn retract(self, request: PendingId) -> Self {
        self.with(Statement::Retract, vec![id(request)])
    }

    /// Does nothing if an equal grant exists.
    pub fn grant(self, grant: &Grant) -> Self {
        let Grant { user, author, provider, conversation, tool, command, folder, .. } = grant;
        let digest = digest(*conversation, author, [provider, tool, command], folder.as_deref());
        let conversation = Cell::Text(conversation.map(|id| id.to_string()));
        self.with(
            Statement::Grant,
            vec![id(grant.id), id(digest), id(user.as_str()), conversation, Cell::json(grant)],
        )
    }

    pub fn revoke(self, grant: GrantId) -> Self {
        self.with(Statement::Revoke, vec![id(grant)])
    }

    pub fn stamp(self, key: &SessionKey) -> Self {
        self.with(Statement::Stamp, vec![id(key.conversation), id(key.column())])
    }
}

impl Store {
    /// Oldest first.
    pub async fn pending(
        &self,
        conversation: Option<ConversationId>,
    ) -> Result<Vec<Arc<Pending>>, StoreError> {
        self.records(match conversation {
            Some(id) => sqlx::query_scalar("SELECT body FROM pending WHERE conversation = $1 ORDER BY id")
                .bind(id.to_string()),
            None => sqlx::query_scalar(
                "SELECT p.body FROM pending p JOIN conversations c ON c.id = p.conversation
                 WHERE c.is_deleted = 0 ORDER BY p.id",
            ),
        })
        .await
    }

    /// Whether it waits or has been settled.
    pub async fn request(&self, request: PendingId) -> Result<Option<Pending>, StoreError> {
        let query = sqlx::query_scalar("SELECT body FROM pending WHERE id = $1");
        match self.records(query.bind(request.to_string())).await?.pop() {
            Some(waiting) => Ok(Some(waiting)),
            None => Ok(self.decision(request).await?.map(|decision| decision.request)),
        }
    }

    pub async fn decision(&self, request: PendingId) -> Result<Option<Decision>, StoreError> {
        let query = sqlx::query_scalar("SELECT body FROM decisions WHERE request = $1");
        Ok(self.records(query.bind(request.to_string())).await?.pop())
    }

    /// The latest request first, starting at `from`.
    pub async fn decisions(
        &self,
        owner: &UserId,
        from: Option<PendingId>,
        limit: u32,
    ) -> Result<Vec<Decision>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT body FROM decisions WHERE owner = $1 AND request <= $2 ORDER BY request DESC LIMIT $3",
        );
        let from = from.map_or_else(|| ulid::Ulid::max().to_string(), |id| id.to_string());
        self.records(query.bind(owner.as_str()).bind(from).bind(i64::from(limit))).await
    }

    /// Oldest first.
    pub async fn grants(&self, user: &UserId) -> Result<Vec<Grant>, StoreError> {
        self.records(
            sqlx::query_scalar("SELECT body FROM grants WHERE grantor = $1 ORDER BY id").bind(user.as_str()),
        )
        .await
    }

    /// The grants for exactly this command, folder and author.
    pub async fn grants_for(&self, pending: &Pending) -> Result<Vec<Grant>, StoreError> {
        let CardSubject::Approval { tool, command: Some(command), folder, .. } = &pending.ask.subject else {
            return Ok(Vec::new());
        };
        let what = [&*pending.provider, tool, &command.to_string()];
        let digest = |conversation| digest(conversation, &pending.author, what, folder.as_deref());
        let query = sqlx::query_scalar("SELECT body FROM grants WHERE digest IN ($1, $2)");
        self.records(query.bind(digest(Some(pending.conversation))).bind(digest(None))).await
    }

    /// The latest audit entry from `since` onwards about a step that `provider` took without asking.
    pub async fn last_unasked(&self, provider: &str, since: u64) -> Result<Option<AuditEntry>, StoreError> {
        // Quotes inside a value are escaped, so no entry's detail can imitate these two fields.
        let fields = format!(r#"%"act":{},"subject":{}%"#, json(&Act::Unasked), json(&provider));
        let query = sqlx::query_scalar(
            "SELECT body FROM audit WHERE id >= $1 AND body LIKE $2 ESCAPE '!' ORDER BY id DESC LIMIT 1",
        );
        let query = query.bind(ulid::Ulid::from_parts(since, 0).to_string()).bind(fields.replace('_', "!_"));
        Ok(self.records(query).await?.pop())
    }

    pub async fn is_stamped(&self, key: &SessionKey) -> Result<bool, StoreError> {
        let query = sqlx::query("SELECT 1 FROM titled_sessions WHERE conversation = $1 AND session = $2");
        Ok(query
            .bind(key.conversation.to_string())
            .bind(key.column())
            .fetch_optional(&self.readers)
            .await?
            .is_some())
    }
}

/// A grant covers one author's messages, in one conversation or in all.
fn digest(
    conversation: Option<ConversationId>,
    author: &UserId,
    what: [&str; 3],
    folder: Option<&str>,
) -> String {
    let what: Vec<_> = what.into_iter().chain(folder).collect();
    hex::encode(Sha256::digest(json(&(conversation, author, what))))
}
