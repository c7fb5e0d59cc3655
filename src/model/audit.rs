//! The entries of the audit log, in which admins read who changed rights and who allowed which command.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CardSubject, Decision, UserId, now};

/// One line of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// In milliseconds since 1970.
    pub at: u64,
    /// Who acted. Null if no person did, as when a rule decided an approval.
    pub by: Option<UserId>,
    pub act: AuditAction,
    /// The id of the person, conversation or provider that was acted on.
    pub subject: String,
    /// What happened, in words.
    pub detail: String,
}

/// The kind of thing that an audit entry records.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditAction {
    UserAdded,
    UserChanged,
    UserRemoved,
    TokenMade,
    TokenRevoked,
    /// An admin ended all of a person's tokens.
    TokensEnded,
    RecoveryLinkMade,
    /// A person signed in with a recovery link.
    Recovered,
    /// An admin erased the conversations of a person who had been removed.
    Erased,
    // A conversation was shared with a person, or ceased to be.
    Shared,
    Unshared,
    /// An approval was settled.
    Decided,
    /// An agent took a step that the approval policy covers, and did not ask first.
    Unasked,
    /// An admin added or changed a provider through the API.
    ProviderSet,
    ProviderRemoved,
}

impl AuditEntry {
    /// An entry for something that the person `by` has just done.
    pub fn new(by: &UserId, act: AuditAction, subject: impl ToString, detail: impl Into<String>) -> Self {
        Self { at: now(), by: Some(by.clone()), act, subject: subject.to_string(), detail: detail.into() }
    }

    /// The entry for a settled approval. `None` for a question: it permits nothing, and its text is private to its
    /// conversation.
    pub fn of_decision(decision: &Decision) -> Option<Self> {
        // `request` and `ask` are the stored names for a card and for its content.
        let card = &decision.request;
        let content = &card.ask;
        if !matches!(content.subject, CardSubject::Approval { .. }) {
            return None;
        }
        let how = match (&decision.rule, decision.grant) {
            (Some(rule), _) => format!(" by the rule {rule:?}"),
            (None, Some(_)) => " by a grant".to_owned(),
            (None, None) => String::new(),
        };
        let outcome = decision.outcome.describe();
        let author = card.author.as_str();
        Some(Self {
            at: decision.at,
            by: decision.by.clone(),
            act: AuditAction::Decided,
            subject: card.conversation.to_string(),
            detail: format!("{outcome}{how}, for {author} on {}: {}", card.provider, content.text),
        })
    }
}
